from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class FigureFormat(StrEnum):
    PDF = "pdf"
    SVG = "svg"


def report(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    figure_format: Annotated[
        FigureFormat | None,
        typer.Option("--figures", help="Also write each figure at column width, with its CSV."),
    ] = None,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="DIR", help="Default: DIR if it is one comparison, else a new one."
        ),
    ] = None,
) -> None:
    """Redraw a comparison, or merge stored runs into one."""
    from envs.common.errors import InputError
    from fedora_flwr.experiments.design import DESIGN_FILE
    from fedora_flwr.experiments.report import write_report
    from fedora_flwr.experiments.runs import load_runs
    from fedora_flwr.runs.directory import create_run_directory

    runs = load_runs(directories)
    if output_directory is None:
        is_in_place = len(directories) == 1 and (directories[0] / DESIGN_FILE).exists()
        output_directory = directories[0] if is_in_place else create_run_directory("report")
    elif output_directory.is_file() or (
        any(output_directory.glob("*")) and not (output_directory / "runs.csv").exists()
    ):
        raise InputError(
            f"{output_directory} is neither empty nor an earlier report; choose another directory"
        )
    print(write_report(runs, output_directory, figure_format))
    print(f"\nReport: {output_directory.resolve() / 'report.html'}")
