"""Options of a session and of a run. Most only tune ONNX Runtime, and are kept but never read."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from . import errors


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# Entries that would change a result or write a file, unless they are off.
_REFUSED_ENTRIES = (
    "ep.context_enable",
    "mlas.qnbit.force_fp32",
    "session.collect_node_memory_stats_to_file",
    "session.compile_only",
    "session.debug_layout_transformation",
    "session.enable_profiling",
    "session.gqa_value_layout",
    "session.model_external_initializers_file_folder_path",
    "session.moe_expert_counter_state_file",
    "session.optimized_model_filepath",
)


def _refuse(option: str, instead: str = "leave it out") -> NoReturn:
    raise errors.NotImplemented(f"{option}: crosskern does not support it; {instead}")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]


@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    intra_op_num_threads: int = 0  # 0 is all cores
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """The dimension stays free, which costs nothing here."""

    def add_initializer(self, *_: Any) -> None:
        _refuse("add_initializer", "feed an initializer that is among the graph's inputs, or edit the model")

    def add_external_initializers(self, *_: Any) -> None:
        _refuse("add_external_initializers", "put the data beside the model, and load that by its path")

    add_external_initializers_from_files_in_memory = add_external_initializers

    def register_custom_ops_library(self, *_: Any) -> None:
        _refuse(
            "register_custom_ops_library", "write the operators in Python, for crosskern.load's custom_ops"
        )


def require_supported(options: SessionOptions) -> None:
    if options.enable_profiling:
        _refuse("enable_profiling", "run `crosskern profile` on the model")
    if options.optimized_model_filepath:
        _refuse("optimized_model_filepath", "leave it out, since crosskern caches its plans by itself")
    for key in _REFUSED_ENTRIES:
        if options._entries.get(key, "") not in ("", "0"):
            _refuse(key)


def threads_of(options: SessionOptions) -> int | None:
    entry = options._entries.get("session.intra_op_num_threads", "")
    count = int(entry) if entry.isdecimal() else options.intra_op_num_threads
    return count if count > 0 else None


@dataclass(slots=True, eq=False, kw_only=True)
class RunOptions:
    terminate: bool = False  # refuses the runs that have yet to start
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, *_: Any) -> None:
        _refuse("add_active_adapter", "feed the adapter's weights as inputs")
