"""Settings for the units that files do not give, and scaling to the paper's means."""

import math
from dataclasses import replace
from typing import Literal

from envs.common.errors import InputError
from envs.common.fields import PositiveFloat, PositiveInt, Settings, declare_omittable
from envs.model.application import Application
from envs.readers.loaded import LoadedApplication

PAPER_MEAN_CYCLES = 5.05e7
PAPER_MEAN_BYTES = 152_500.0


class UnitSettings(Settings):
    cycles_per_cost: PositiveFloat | None = None  # for formats without units
    bytes_per_size: PositiveFloat | None = None  # for formats without units
    reference_cpu_hz: PositiveFloat = 1e9  # for runtimes, where the file gives no CPU speed
    cycles_per_flop: PositiveFloat = 1.0  # daggen and SimGrid
    cycles_per_byte: PositiveFloat = 1000.0  # MRLCO, per byte of a task's input
    scale: Literal["auto", "paper", "none"] = "auto"  # auto: only what has no unit
    default_task_cycles: PositiveFloat | None = declare_omittable(None)  # for tasks without work
    work_attribute: str | None = declare_omittable(
        None
    )  # of nodes, in DOT, GraphML, GML, node-link
    data_attribute: str | None = declare_omittable(None)  # of edges
    max_jobs: PositiveInt = declare_omittable(10_000)  # read from Alibaba's batch_task.csv


DEFAULT_UNITS = UnitSettings()


def scale_application(loaded: LoadedApplication, units: UnitSettings) -> LoadedApplication:
    """Applies `units.scale` to the work and to the data, and notes what it did."""
    application, notes = loaded.application, list(loaded.notes)
    tasks, items = application.tasks, application.items
    total_bytes = sum(item.size_bytes for item in items)
    if not math.isfinite(application.total_cycles + total_bytes):
        raise InputError("its cycles or bytes add up to more than a number can hold")

    def should_scale(known: bool) -> bool:
        return units.scale == "paper" or (units.scale == "auto" and not known)

    if should_scale(loaded.cycles_known) and application.total_cycles > 0:
        factor = PAPER_MEAN_CYCLES * len(tasks) / application.total_cycles
        tasks = tuple(replace(task, cycles=task.cycles * factor) for task in tasks)
        notes.append(
            f"Work is scaled by {factor:.4g}, so that the mean task has the paper's "
            f"{PAPER_MEAN_CYCLES:,.0f} cycles."
        )
    elif not loaded.cycles_known:
        notes.append("Work is not scaled: a cost of 1 is 1 cycle.")
    if should_scale(loaded.bytes_known) and total_bytes > 0:
        factor = PAPER_MEAN_BYTES * len(items) / total_bytes
        items = tuple(replace(item, size_bytes=item.size_bytes * factor) for item in items)
        notes.append(
            f"Data is scaled by {factor:.4g}, so that the mean item has the paper's "
            f"{PAPER_MEAN_BYTES:,.0f} bytes."
        )
    elif not loaded.bytes_known:
        notes.append("Data is not scaled: a size of 1 is 1 byte.")
    if tasks is not application.tasks or items is not application.items:
        application = Application(application.name, tasks, items)
    return replace(loaded, application=application, notes=tuple(notes))
