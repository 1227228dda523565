"""The command line."""

import dataclasses
import io
import json
import sys
import time
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ..api.model import Model
from ..frontends import load
from ..ir.dtypes import Array, as_numbers
from ..ir.errors import Error, InvalidArgument, Unsupported, blamed_on
from ..runtime.profile import save_traces
from ..runtime.selection import BackendInfo, backends
from . import benchmark, crosscheck
from .benchmark.timing import cores
from .feeds import gather_feeds
from .samples import samples
from .subjects import feeds_for
from .terminal import print_table, progress

app = typer.Typer(add_completion=False, no_args_is_help=True, help="Run ONNX models on a GPU or the CPU.")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(help=".npy, .npz or .pb files, in order or as NAME=FILE. Without any, inputs are random."),
]
File = Annotated[Path, typer.Argument(help="An ONNX file.")]
_NAMES = "auto, cpu, webgpu, webgpu:1, opencl or reference."
BackendName = Annotated[
    list[str] | None, typer.Option(help=_NAMES)
]  # a list, or a second would replace the first
BackendNames = Annotated[list[str] | None, typer.Option(help=f"{_NAMES} May be repeated.")]
Threads = Annotated[int | None, typer.Option(help="For the cpu backend; all cores by default.")]
Dims = Annotated[list[str] | None, typer.Option(help="NAME=SIZE for a free dimension, else 1.")]
Seed = Annotated[int, typer.Option(min=0, help="For random inputs.")]


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"crosskern {version('crosskern')}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # which may not be able to encode a model's names
        sys.stdout.reconfigure(errors="backslashreplace")


@app.command()
def devices(as_json: AsJson = False) -> None:
    """List each backend's device, or why it is unavailable."""
    found = backends()
    if as_json:
        typer.echo(json.dumps([dataclasses.asdict(info) for info in found], indent=2))
        return
    notes = [info.reason or _note(info) for info in found]
    names = [info.device if info.available and info.device else "unavailable" for info in found]
    rows = [[info.name, name, note] for info, name, note in zip(found, names, notes, strict=True)]
    print_table(["backend", "device", ""], rows)


def _note(info: BackendInfo) -> str:
    if info.name.startswith("opencl"):
        return f"{'software; ' * info.software}`auto` never picks opencl: ask for it by name"
    return "software: slow, so `auto` passes it over" if info.software else ""


@app.command()
def run(
    model: File,
    inputs: Inputs = None,
    backend: BackendName = None,
    dim: Dims = None,
    seed: Seed = 0,
    threads: Threads = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the outputs as .npz.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a model once, and summarise its outputs."""
    with _reporting_errors():
        if output and output.suffix.lower() != ".npz":
            raise InvalidArgument(f"run: --output is {str(output)!r}; expected a name that ends in .npz")
        name, *others = _asked(backend)
        if others:
            raise InvalidArgument(
                f"run: --backend is given {len(others) + 1} times; expected one, or use check"
            )
        start = time.perf_counter()
        loaded = _load(model, name, threads)
        with progress("compiling and running"):
            results = _flattened(loaded.run(_feeds("run", loaded, inputs, dim, seed)))
        seconds = time.perf_counter() - start
        if output:
            with _writing("run", output):
                _save(output, results)
    summaries = {name: _summary(array) for name, array in results.items()}
    if as_json:
        typer.echo(
            json.dumps({"backend": loaded.backend, "seconds": seconds, "outputs": summaries}, indent=2)
        )
        return
    shown = [[f"{v:.6g}" if isinstance(v, float) else v for v in s.values()] for s in summaries.values()]
    columns = ["output", "shape", "type", "min", "max", "mean", "not finite"]
    print_table(columns, [[name, *cells] for name, cells in zip(summaries, shown, strict=True)])
    typer.echo(f"Loaded, compiled and ran on {loaded.backend} in {seconds:.2f} s.")


@app.command()
def check(
    model: Annotated[
        Path | None, typer.Argument(help="An ONNX file. Without one, built-in networks.")
    ] = None,
    inputs: Inputs = None,
    backend: Annotated[list[str] | None, typer.Option(help="May be repeated. By default, every one.")] = None,
    dim: Dims = None,
    seed: Seed = 0,
    save: Annotated[
        Path | None, typer.Option(help="A new folder for the failing nodes and their inputs.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare each backend with the reference, step by step. Exits with 1 if one is wrong."""
    with _reporting_errors():
        if save and (model is None or save.exists()):
            raise InvalidArgument(f"check: --save is {str(save)!r}; expected a new folder, and a model")
        if model is None:
            reports = {
                name: crosscheck.check(*sample, backends=backend) for name, sample in samples().items()
            }
            as_data = {name: json.loads(report.json()) for name, report in reports.items()}
            lines = [f"{name}: right" if r.ok else f"{name}:\n{r}" for name, r in reports.items()]
            ok = all(report.ok for report in reports.values())
            text = json.dumps({"ok": ok, "networks": as_data}, indent=2) if as_json else "\n".join(lines)
        else:
            loaded = _load(model, "reference")
            feeds = _feeds("check", loaded, inputs, dim, seed)
            report = crosscheck.check(loaded, feeds, backends=backend)
            ok, text = report.ok, report.json() if as_json else str(report)
        typer.echo(text)
        if save and model and not ok:
            _save_reproducer(save, model, feeds, report._culprits, backend)
    raise typer.Exit(0 if ok else 1)


@app.command()
def compare(
    model: File,
    inputs: Inputs = None,
    backend: Annotated[
        list[str] | None, typer.Option(help="May be repeated. By default, every one but reference.")
    ] = None,
    peer: Annotated[
        list[str] | None, typer.Option(help="Also time this: onnxruntime, with its CPU provider.")
    ] = None,
    dim: Dims = None,
    seed: Seed = 0,
    threads: Annotated[int | None, typer.Option(help="For cpu and the peer; all cores by default.")] = None,
    chart: Annotated[Path | None, typer.Option(help="Also draw the speeds here, as .svg or .png.")] = None,
    as_json: AsJson = False,
) -> None:
    """Time each backend and peer in turns, and give each one's error against the reference."""
    with _reporting_errors():
        if unknown := set(peer or ()) - {"onnxruntime"}:
            raise InvalidArgument(f"compare: --peer is {min(unknown)!r}; expected onnxruntime")
        if peer:
            with _needing("onnxruntime", "compare: --peer"):
                from .benchmark import ort
        if chart:
            if chart.suffix.lower() not in (".svg", ".png") or not chart.parent.is_dir():
                raise InvalidArgument(
                    f"compare: --chart is {str(chart)!r}; expected a .svg or .png in a folder that exists"
                )
            with _needing("matplotlib", "compare: --chart"):
                from .benchmark.chart import draw_table
        loaded = _load(model, "reference", threads)
        feeds = feeds_for(loaded, _feeds("compare", loaded, inputs, dim, seed))
        peers = {"onnxruntime": ort.peer(model, list(feeds), threads or cores())} if peer else {}
        table = benchmark.compare(loaded, feeds, backends=backend, peers=peers)
        typer.echo(table.json() if as_json else str(table))
        if chart:
            with _writing("compare", chart):
                draw_table(chart, model.name, table, peers)


@app.command()
def explain(
    model: File,
    inputs: Inputs = None,
    backend: BackendNames = None,
    dim: Dims = None,
    seed: Seed = 0,
    source: Annotated[bool, typer.Option("--source", help="Also show each GPU kernel's source.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the steps after fusion, with their kernels, layouts and memory."""
    found = []
    with _reporting_errors():
        for name in _asked(backend):
            loaded = _load(model, name)
            with progress("compiling"):
                text = loaded.explain(_feeds("explain", loaded, inputs, dim, seed), source=source)
            found.append({"backend": loaded.backend, "text": text})
    _print_each(found if as_json else [each["text"] for each in found])


@app.command()
def profile(
    model: File,
    inputs: Inputs = None,
    backend: BackendNames = None,
    dim: Dims = None,
    seed: Seed = 0,
    threads: Threads = None,
    trace: Annotated[Path | None, typer.Option(help="Also write a trace here, for Perfetto.")] = None,
    as_json: AsJson = False,
) -> None:
    """Time each step."""
    profiles = []
    with _reporting_errors():
        for name in _asked(backend):
            loaded = _load(model, name, threads)
            with progress("compiling and timing"):
                profiles.append(loaded.profile(_feeds("profile", loaded, inputs, dim, seed)))
        _print_each([json.loads(found.json()) if as_json else str(found) for found in profiles])
        if trace:
            save_traces(trace, profiles)


def _asked(names: list[str] | None) -> Sequence[str | None]:
    return names or (None,)


def _print_each(results: Sequence[Any]) -> None:
    """Texts, or data as JSON, which is a list only for several backends."""
    is_text = isinstance(results[0], str)
    typer.echo(
        "\n\n".join(results) if is_text else json.dumps(results if results[1:] else results[0], indent=2)
    )


def _flattened(values: dict[str, Any]) -> dict[str, Array]:
    """With the tensors of a sequence as `name[0]` and so on, and without absent optionals."""
    arrays: dict[str, Array] = {}
    for name, value in values.items():
        if isinstance(value, list):
            arrays |= {f"{name}[{number}]": array for number, array in enumerate(value)}
        elif value is not None:
            arrays[name] = value
    return arrays


def _load(path: Path, backend: str | None, threads: int | None = None) -> Model:
    with progress("loading"):
        return load(path, backend=backend, threads=threads)


def _feeds(
    command: str, model: Model, files: list[str] | None, dims: list[str] | None, seed: int
) -> dict[str, Array]:
    with blamed_on(command):
        return gather_feeds(model, files or [], dims or [], seed)


def _save_reproducer(
    folder: Path, model: Path, feeds: dict[str, Array], nodes: tuple[str, ...], backends: list[str] | None
) -> None:
    from ..frontends.onnx_file import parse_whole  # importing onnx is slow
    from .reproducer import excerpt

    part, inputs = excerpt(parse_whole(model), feeds, nodes)
    with _writing("check", folder):
        folder.mkdir(parents=True)
        (folder / "model.onnx").write_bytes(part.SerializeToString())
        _save(folder / "inputs.npz", _flattened(inputs))
    # The layout of a tensor depends on the nodes before it, and a kernel on the layout.
    is_hidden = crosscheck.check(load(part, backend="reference"), inputs, backends=backends).ok
    outcome = "the fault does not show: it needs the nodes around" if is_hidden else "the fault shows again"
    typer.echo(f"Saved {len(part.graph.node)} of its nodes in {folder}. In them alone, {outcome}.", err=True)


def _summary(array: Array) -> dict[str, Any]:
    finite = as_numbers(array)[np.isfinite(array)]
    statistics = (
        (finite.min().item(), finite.max().item(), finite.mean(dtype=float).item())
        if finite.size
        else [None] * 3
    )
    return {
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        **dict(zip(("min", "max", "mean"), statistics, strict=True)),
        "not_finite": array.size - finite.size,
    }


@contextmanager
def _needing(package: str, option: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Unsupported(f"{option} needs {package} ({error}): pip install {package}") from None


@contextmanager
def _writing(command: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidArgument(f"{command}: cannot write {str(path)!r}: {error.strerror}") from None


def _save(path: Path, results: dict[str, Array]) -> None:
    # np.savez takes names as keywords, so an output called "file" would break it.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, as_numbers(array))  # the format has no coded types
