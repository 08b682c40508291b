"""The name and unit of an observation's column."""

from typing import NamedTuple


class Feature(NamedTuple):
    """`unit` is what the quantity is divided by, before any constant factor or range compression.

    - `flag`: one of two values. `count`, `ratio`: dimensionless.
    - `mean_task_time`: the application's mean task, run on its device at full speed.
    - `task_time`: the task being decided, likewise.
    - `remaining_time`: the forecast duration of the application's remaining work.
    - Any other unit is physical, such as `s` or `1e8 cycles`.
    """

    name: str
    unit: str


def define_features(**units: str) -> tuple[Feature, ...]:
    """Return one feature for each `name=unit` argument, in the order given."""
    return tuple(Feature(name, unit) for name, unit in units.items())
