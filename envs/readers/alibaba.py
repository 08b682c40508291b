"""`batch_task.csv` of Alibaba's 2018 cluster trace, streamed. Each job is an application."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from envs.common.errors import InputError
from envs.model.application import Application
from envs.readers.assembly import TaskSpec, assemble_application
from envs.readers.documents import iterate_lines
from envs.readers.limits import MAX_STREAMED_TASKS, MAX_TASKS, check_count
from envs.readers.loaded import LoadedApplication
from envs.readers.records import format_names
from envs.readers.tables import DELIMITERS, MAX_HEADER_LINE, split_line
from envs.readers.units import UnitSettings

COLUMNS = (
    *("task_name", "instance_num", "job_name", "task_type", "status"),
    *("start_time", "end_time", "plan_cpu", "plan_mem"),
)
REQUIRED_COLUMNS = ("task_name", "job_name", "start_time", "end_time")
STATUSES = {"terminated", "running", "failed", "waiting", "ready", "cancelled", "interrupted"}
TASK_NAME = re.compile(r"[A-Za-z]++(\d++)(_.*)?")  # R5_3_4 is task 5, after tasks 3 and 4
LOOKAHEAD_ROWS = 100_000  # read past the last row of the selected jobs, in case more follow
SECONDS_PER_DAY = 86_400


class Layout(NamedTuple):
    delimiter: str
    columns: list[str]
    skipped_line_count: int  # the header, and any title above it


class _Row(NamedTuple):
    task_name: str
    duration_s: float | None  # None: the task did not finish within the trace


def find_layout(head: str) -> Layout | None:
    """From the start of a file. The published trace has no header, and many extracts have one."""
    title_line_count = 0
    for line, content in enumerate(head.split("\n")[:MAX_HEADER_LINE], 1):
        max_cell_count = 0
        for delimiter in filter(content.__contains__, DELIMITERS):
            cells = split_line(content.lstrip("# "), delimiter)
            cells = [cell.casefold().replace(" ", "_") for cell in cells]
            if set(REQUIRED_COLUMNS) <= set(cells):
                return Layout(delimiter, cells, line)
            if len(cells) >= len(COLUMNS) and not any(cells[len(COLUMNS) :]):
                row = dict(zip(COLUMNS, cells, strict=False))
                if row["status"] in STATUSES and row["start_time"][:1].isdigit():
                    return Layout(delimiter, list(COLUMNS), title_line_count)
            max_cell_count = max(max_cell_count, sum(map(bool, cells)))
        # A line with more cells is a damaged row, which must be reported.
        title_line_count += title_line_count == line - 1 and max_cell_count <= 2
    return None


def read_alibaba(path: Path, layout: Layout, units: UnitSettings) -> list[LoadedApplication]:
    """The valid jobs among the first `max_jobs`. The notes describe the whole file."""
    jobs, has_more = _collect_jobs(path, layout, units.max_jobs)
    applications, errors = [], {}
    for job_name, rows in jobs.items():
        try:
            applications.append(_build_job(job_name, rows, units))
        except InputError as error:
            errors[job_name] = error
    if not jobs:
        raise InputError("it has no jobs")
    first_error = next((f"job {name!r}: {error}" for name, error in errors.items()), "")
    if not applications:
        raise InputError(first_error)
    notes = [
        f"A task's work is end_time - start_time on one core at {units.reference_cpu_hz / 1e9:g} "
        "GHz (reference_cpu_hz); instance_num and plan_cpu are not used.",
        "The trace has no data sizes, so edges carry no data and entry tasks run on the device.",
    ]
    if errors:
        notes.append(
            f"Unfinished or invalid jobs ({len(errors):,}) are skipped, first {first_error}."
        )
    if has_more:
        notes.append(f"Only the first {units.max_jobs:,} jobs are read (max_jobs).")
    shared_notes = tuple(notes)
    return [LoadedApplication(each, "alibaba", shared_notes) for each in applications]


def _collect_jobs(path: Path, layout: Layout, max_jobs: int) -> tuple[dict[str, list[_Row]], bool]:
    jobs: dict[str, list[_Row]] = {}
    task_count = last_selected_line = 0
    has_more = False
    job_index = layout.columns.index("job_name")
    for line, cells in _iterate_rows(path, layout):
        job_name = cells[job_index].strip()
        if job_name not in jobs and len(jobs) == max_jobs:
            has_more = True
            if line - last_selected_line > LOOKAHEAD_ROWS:
                break
            continue
        row = dict(zip(layout.columns, map(str.strip, cells), strict=False))
        rows = jobs.setdefault(job_name, [])
        rows.append(_parse_row(row, line))
        last_selected_line, task_count = line, task_count + 1
        check_count(len(rows), MAX_TASKS, "or more tasks in one job")
        check_count(task_count, MAX_STREAMED_TASKS, "or more tasks in its first max_jobs jobs")
    return jobs, has_more


def _iterate_rows(path: Path, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    lines = islice(iterate_lines(path), layout.skipped_line_count, None)
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    width = max(position for position, name in enumerate(layout.columns, 1) if name)
    task_index = layout.columns.index("task_name")
    try:
        for cells in reader:
            line = layout.skipped_line_count + reader.line_num
            if not "".join(cells).strip() or cells[0].startswith("#"):
                continue
            if len(cells) < width or "".join(cells[len(layout.columns) :]).strip():
                raise InputError(
                    f"line {line}: it has {len(cells)} cells, but {width} are expected"
                )
            if cells[task_index] != "task_name":  # concatenated extracts repeat the header
                yield line, cells
    except csv.Error as error:
        line = layout.skipped_line_count + reader.line_num
        raise InputError(f"line {line}: not valid CSV: {error}") from None


def _parse_row(row: dict[str, str], line: int) -> _Row:
    if not (row["task_name"] and row["job_name"]):
        raise InputError(f"line {line}: task_name and job_name must not be empty")
    start_s, end_s = (_parse_time(row, column, line) for column in ("start_time", "end_time"))
    # The trace writes 0 for a time outside its span.
    has_start = start_s > 0 or end_s < SECONDS_PER_DAY
    terminated = row.get("status", "terminated").casefold() == "terminated"
    finished = terminated and has_start and end_s >= start_s
    return _Row(row["task_name"], end_s - start_s if finished else None)


def _parse_time(row: dict[str, str], column: str, line: int) -> float:
    """NaN if the cell is empty."""
    try:
        return float(row[column]) if row[column] else math.nan
    except ValueError:
        raise InputError(
            f"line {line}, column {column!r}: {row[column]!r:.40} is not a number of seconds"
        ) from None


def _build_job(job_name: str, rows: list[_Row], units: UnitSettings) -> Application:
    """A task whose name has no number, such as `task_Nzg3` or `MergeTask`, is independent."""
    if unfinished := [row.task_name for row in rows if row.duration_s is None]:
        raise InputError(f"task {format_names(unfinished)} did not terminate within the trace")
    matches = [TASK_NAME.fullmatch(row.task_name) for row in rows]
    numbers = [match and match[1].lstrip("0") for match in matches]
    names = {number: row.task_name for number, row in zip(numbers, rows, strict=True)}
    number_counts = Counter(numbers)
    tasks = []
    for row, match in zip(rows, matches, strict=True):
        # Suffixes such as `_Stg2` are not task numbers.
        parents = list(filter(str.isdigit, (match[2] or "").split("_"))) if match else []
        for parent in parents:
            if (count := number_counts[parent.lstrip("0")]) != 1:
                raise InputError(
                    f"task {row.task_name!r} needs one task {parent}, but there are {count}"
                )
        after = [names[parent.lstrip("0")] for parent in parents]
        tasks.append(TaskSpec(row.task_name, (row.duration_s or 0) * units.reference_cpu_hz, after))
    return assemble_application(job_name, tasks)[0]
