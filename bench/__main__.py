"""The benchmark's command line."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import crosskern as ck
from bench import machine
from bench.cases import model_cases, operator_cases
from bench.compare import PEERS, compare
from bench.lengths import first_run_costs
from bench.outcomes import Untimed
from bench.report import NEW_LENGTHS, Report, show


def main(
    only: Annotated[
        list[str] | None, typer.Option(help="Run the cases whose name contains this; may be repeated.")
    ] = None,
    batch: Annotated[int, typer.Option(min=1, help="The models' batch size.")] = 1,
    threads: Annotated[
        int | None, typer.Option(min=1, show_default="all cores", help="CPU threads for the models.")
    ] = None,
    software: Annotated[
        bool, typer.Option("--software", help="Time a WebGPU adapter even if the CPU emulates it.")
    ] = False,
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write the results here.")] = None,
) -> None:
    """Time crosskern's backends against each other and ONNX Runtime. Exits with 1 if crosskern is wrong."""
    cores = machine.cores()
    threads = threads or cores
    # An eager call takes no thread count and uses every core, so its peer does too.
    operators, models = operator_cases(cores), model_cases(batch, threads)
    chosen = _choose([*operators, *models, NEW_LENGTHS], only)
    if json and not json.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {json.parent}", param_hint="--json")

    left_out = _backends_left_out(software)
    report = Report(machine.describe(), batch, operator_threads=cores, model_threads=threads)
    progress = Console(stderr=True, highlight=False, style="dim")
    for number, name in enumerate(chosen, start=1):
        progress.print(f"{number}/{len(chosen)} {name}")  # not a spinner, whose thread would be timed too
        if name in operators:
            report.operators[name] = compare(operators[name](), left_out)
        elif name in models:
            report.models[name] = compare(models[name](), left_out)
        else:
            report.new_lengths = first_run_costs(batch, threads, left_out)

    console = Console()
    if not console.is_terminal:
        console.width = 100  # a log would get 80, which cuts the widest table
    show(report, console)
    if json:
        json.write_text(report.to_json())
    if any(engine in PEERS and outcome.status == "wrong" for _, engine, outcome in report.untimed()):
        raise typer.Exit(1)


def _choose(names: list[str], only: list[str] | None) -> list[str]:
    chosen = [name for name in names if not only or any(part.lower() in name.lower() for part in only)]
    if not chosen:
        raise typer.BadParameter(f"no case matches; the cases are: {'; '.join(names)}", param_hint="--only")
    return chosen


def _backends_left_out(time_software: bool) -> dict[str, Untimed]:
    left_out = {}
    for backend in ck.backends():
        if not backend.available:
            left_out[backend.name] = Untimed("absent", backend.reason or "unavailable")
        elif backend.software and not time_software:
            reason = f"{backend.device} is a CPU emulating a GPU; --software times it anyway"
            left_out[backend.name] = Untimed("absent", reason)
    return left_out


if __name__ == "__main__":
    typer.run(main)
