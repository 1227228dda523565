"""The benchmark's command line."""

import gc
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import crosskern as ck
from bench import machine, report, resident
from bench.jobs import Job, cpu_jobs, matches, opencl_jobs, webgpu_jobs
from bench.networks.speech import PATH_VARIABLE
from bench.results import Results
from crosskern.tools.benchmark.timing import cores

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


class Backend(StrEnum):
    webgpu = "webgpu"
    opencl = "opencl"
    cpu = "cpu"


@app.command()
def main(
    only: Annotated[
        list[str] | None,
        typer.Option(
            help="Run the cases whose name contains this; may be repeated. A name begins with a backend and "
            "a section: models, wider, untuned, more models, decoding, 4-bit prompt, 4-bit decoding, own "
            "kernels, start, cold start, memory, new lengths, planning or eager; on webgpu also latency, "
            "bandwidth or matmul; on opencl also latency and float16; on cpu also int8, applications, loops, "
            "4-bit start, eager pooling, eager movement, eager tiny, random lengths or growth. "
            "llama.cpp is timed if llama-cpp-python and gguf are installed, and the applications' "
            "models if the extra 'applications' is. The wider and untuned sets need torch, torchvision "
            "and transformers. On webgpu, eager calls on host arrays run only when they are asked for. "
            "DINOv2 and distilgpt2 need torch and transformers. The Piper voice is downloaded, unless "
            f"the variable {PATH_VARIABLE} names its file."
        ),
    ] = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(help="Leave out the engines whose name contains this, such as ORT; may be repeated."),
    ] = None,
    backend: Annotated[list[Backend] | None, typer.Option(help="Time only this; may be repeated.")] = None,
    batch: Annotated[
        list[int] | None,
        typer.Option(
            min=1, show_default="1, and 8 on cpu or 32 on a GPU", help="The models' batch; may be repeated."
        ),
    ] = None,
    threads: Annotated[
        list[int] | None,
        typer.Option(
            min=1,
            show_default="all cores",
            help="CPU threads for the models; may be repeated. Their other sections take the largest.",
        ),
    ] = None,
    software: Annotated[
        bool, typer.Option("--software", help="Time a GPU backend even if the CPU emulates it.")
    ] = False,
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write the results here.")] = None,
    chart: Annotated[Path | None, typer.Option(dir_okay=False, help="Also draw them here, as SVG.")] = None,
    from_json: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Show these results; time nothing.")
    ] = None,
) -> None:
    """Time crosskern against ONNX Runtime, OpenVINO and PyTorch. Exits with 1 if it is wrong or fails."""
    for path in json, chart:
        if path and not path.parent.is_dir():
            raise typer.BadParameter(f"there is no folder {path.parent}")

    if from_json:
        results = Results.from_json(from_json.read_text())
    else:
        threads = list(dict.fromkeys(threads or [cores()]))
        results = Results(machine.describe() | {"threads for models": ", ".join(map(str, threads))})
        jobs = _jobs(backend or list(Backend), batch, threads, software, only or [], results.setting)
        _run(_choose(jobs, only), skip or [], results, json)

    console = Console()
    if not console.is_terminal:
        console.width = 130  # a log would get 80, which cuts the widest table
    report.show(results, console)
    if json:
        json.write_text(results.to_json())
    if chart:
        from crosskern.tools.benchmark.chart import draw  # nothing else needs matplotlib

        draw(chart, "Speed over the fastest rival's; the line is level", list(results.panels()))
    ours = [outcome for _, engine, outcome in results.untimed() if engine.startswith(tuple(Backend))]
    if any(outcome.status != "absent" for outcome in ours):
        raise typer.Exit(1)


def _jobs(
    backends: list[Backend],
    batches: list[int] | None,
    threads: list[int],
    time_software: bool,
    only: list[str],
    setting: dict[str, str],
) -> list[Job]:
    """Those of the backends that are here. `setting` is told of the others."""
    jobs: list[Job] = []
    found = {info.name: info for info in ck.backends()}
    for name in dict.fromkeys(backends):
        info = found[name]
        if not info.available:
            setting[f"{name} is absent"] = info.reason or "unavailable"
        elif info.software and not time_software:
            setting[f"{name} is absent"] = "its adapter is a CPU emulating a GPU; --software times it anyway"
        elif name == Backend.cpu:
            jobs += cpu_jobs(batches or [1, 8], threads)
        elif name == Backend.opencl:
            jobs += opencl_jobs(batches or ([1] if info.software else [1, 32]), max(threads))
        else:
            setting["tensors for bandwidth"] = "x".join(map(str, resident.fitting_images()))
            eager = any("eager" in part.lower() for part in only)
            jobs += webgpu_jobs(
                batches or ([1] if info.software else [1, 32]), max(threads), with_eager=eager
            )
    return jobs


def _choose(jobs: list[Job], only: list[str] | None) -> list[Job]:
    chosen = [job for job in jobs if not only or matches(job.name, only)]
    if jobs and not chosen:
        names = "; ".join(job.name for job in jobs)
        raise typer.BadParameter(f"no case matches; on this machine they are: {names}", param_hint="--only")
    return chosen


def _run(jobs: list[Job], skipped: list[str], results: Results, json: Path | None) -> None:
    # Lines, not a spinner, whose thread would be timed too.
    progress = Console(stderr=True, highlight=False, markup=False, soft_wrap=True, style="dim")
    start = time.perf_counter()
    for number, job in enumerate(jobs, start=1):
        progress.print(f"{number}/{len(jobs)} at {time.perf_counter() - start:.0f} s, {job.name}", end=": ")
        results.record(job.section, job.case, row := job.run(skipped))
        progress.print(report.one_line(row))
        if json:
            json.write_text(results.to_json())  # after each case, as a driver can abort the process
        gc.collect()  # frees this case's device memory now, and not in the next one's turns


if __name__ == "__main__":
    app()
