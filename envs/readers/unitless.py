"""Graphs whose task costs and edge sizes have no unit."""

from collections.abc import Sequence

from envs.readers.assembly import Edge, TaskSpec, assemble_application, describe_data_flow
from envs.readers.loaded import LoadedApplication
from envs.readers.units import UnitSettings


def build_unitless_application(
    name: str,
    format_name: str,
    costs: Sequence[tuple[str, float]],
    edges: Sequence[Edge],
    units: UnitSettings,
    notes: Sequence[str] = (),
) -> LoadedApplication:
    """Applies `cycles_per_cost` and `bytes_per_size`, and marks what they leave without a unit."""
    per_cost, per_size = units.cycles_per_cost, units.bytes_per_size
    application, assembly_notes = assemble_application(
        name,
        [TaskSpec(task, cost * (per_cost or 1)) for task, cost in costs],
        [Edge(source, target, size and size * (per_size or 1)) for source, target, size in edges],
    )
    notes = [*describe_data_flow(application), *assembly_notes, *notes]
    notes.append(
        f"A cost of 1 is {per_cost:g} cycles (cycles_per_cost)."
        if per_cost
        else "Costs have no unit, and cycles_per_cost is not set."
    )
    if application.items:
        notes.append(
            f"A size of 1 is {per_size:g} bytes (bytes_per_size)."
            if per_size
            else "Sizes have no unit, and bytes_per_size is not set."
        )
    bytes_known = per_size is not None or not application.items
    return LoadedApplication(
        application, format_name, tuple(notes), per_cost is not None, bytes_known
    )
