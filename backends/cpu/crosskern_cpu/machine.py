"""What this CPU can do, as far as kernels care."""

import ctypes
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from llvmlite import binding
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

# The best instruction for products of unsigned and signed bytes.
ByteDot: TypeAlias = Literal["vpdpbusd", "pmaddwd", "usdot", "udot", "none"]

# The sum of products of bytes, of which the left are unsigned and the right as `extension` says.
_SUM_OF_PRODUCTS = """
define i32 @probe(<16 x i8> %left, <16 x i8> %right) {{
  %a = zext <16 x i8> %left to <16 x i32>
  %b = {extension} <16 x i8> %right to <16 x i32>
  %products = mul <16 x i32> %a, %b
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}}
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
"""


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Processor(NamedTuple):
    """In LLVM's words."""

    triple: str
    name: str
    features: str


@cache
def processor() -> Processor:
    """This CPU, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if name == "generic" else _features()
    if "+amx-int8" in features and not _may_use_amx():
        features = features.replace("+amx-int8", "-amx-int8")
    return Processor(binding.get_process_triple(), name or binding.get_host_cpu_name(), features)


def _may_use_amx() -> bool:
    """Linux lends those registers only to a process that has asked for them."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return sys.platform != "linux" or not ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data)


def _features() -> str:
    """LLVM misses Arm's dot products on a CPU whose name it does not know. NumPy has asked the system."""
    dot = ",+dotprod" if _multiarray_umath.__cpu_features__.get("ASIMDDP") else ""
    try:
        return f"{binding.get_host_cpu_features().flatten()}{dot}"
    except RuntimeError:  # on a system where LLVM lists none
        return dot.lstrip(",")


@dataclass(frozen=True)
class Host:
    description: str
    vector_bytes: int
    registers: int
    converts_half: bool
    byte_dot: ByteDot
    has_amx: bool = False


def describe(triple: str, name: str, listed: str, assemble: Callable[[str], str]) -> Host:
    """From LLVM's triple, CPU name and list of features. `assemble` compiles LLVM's text for that CPU."""
    if triple.startswith(("aarch64", "arm64")):
        dot = _arm_byte_dot(assemble)
        return Host(f"{name} (NEON{'' if dot == 'none' else f' with {dot}'})", 16, 32, True, dot)
    features = {feature[1:] for feature in listed.split(",") if feature.startswith("+")}
    if {"avx512f", "avx512bw", "avx512vl", "avx512dq"} <= features:
        dot, has_amx = "vpdpbusd" if "avx512vnni" in features else "pmaddwd", "amx-int8" in features
        return Host(f"{name} (AVX-512{' with AMX' * has_amx})", 64, 32, True, dot, has_amx)
    if "avx2" in features:
        dot = "vpdpbusd" if "avxvnni" in features else "pmaddwd"
        return Host(f"{name} (AVX2)", 32, 16, "f16c" in features, dot)
    return Host(
        f"{name} (128-bit vectors)", 16, 16, False, "pmaddwd" if triple.startswith("x86_64") else "none"
    )


def _arm_byte_dot(assemble: Callable[[str], str]) -> ByteDot:
    """On Arm, LLVM knows most features from the CPU's name and does not list them. Its code shows them."""
    if "usdot" in assemble(_SUM_OF_PRODUCTS.format(extension="sext")):
        return "usdot"
    return "udot" if "udot" in assemble(_SUM_OF_PRODUCTS.format(extension="zext")) else "none"
