"""An application's `allowed_on` as an array."""

from collections.abc import Sequence

import numpy as np

from envs.common.errors import InputError
from envs.model.application import LOCAL, Application


def build_placement_rules(app: Application, servers: Sequence[str]) -> np.ndarray:
    """`allowed_on` as [tasks, placements]; the row of a task without it has nothing set."""
    columns = {name: column for column, name in enumerate([LOCAL, *servers])}
    rules = np.zeros((len(app.tasks), len(columns)), np.bool_)
    for row, task in enumerate(app.tasks):
        if task.allowed_on is None:
            continue
        if not task.allowed_on or not set(task.allowed_on) <= columns.keys():
            raise InputError(
                f"{app.name}: task {task.name!r} is allowed on {list(task.allowed_on)}, "
                f"but the placements here are {list(columns)}"
            )
        rules[row, [columns[name] for name in task.allowed_on]] = True
    return rules
