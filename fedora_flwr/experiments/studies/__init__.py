"""A module per study, each with a function `run_study(request)`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from clients.storage.files import write_atomically
from fedora_flwr.experiments.charts import Chart, save_charts
from fedora_flwr.reporting.html import Section, render_page
from fedora_flwr.runtime.job import Log, log_to_stderr


class StudyRequest(NamedTuple):
    """The arguments of `reproduce`."""

    output_directory: Path
    preset: str | None = None
    overrides: Sequence[str] = ()
    seed_count: int | None = None
    resume: bool = False
    trust_code: bool = False
    log: Log = log_to_stderr


def write_study_report(
    output_directory: Path,
    title: str,
    subtitle: str,
    sections: Sequence[Section],
    charts: Sequence[Chart],
    log: Log,
) -> None:
    figure_directory, page = output_directory / "figures", output_directory / "report.html"
    save_charts(charts, figure_directory, ["pdf", "svg"])
    subtitle += " Bands are 95% intervals over seeds."
    write_atomically(page, render_page(title, subtitle, sections).encode())
    log(f"\nFigures: {figure_directory}\nReport: {page}")
