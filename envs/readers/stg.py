"""The Standard Task Graph Set's text format, with or without communication costs."""

import io
import math
import re
from collections.abc import Iterator

from envs.common.errors import InputError, add_error_context
from envs.readers.assembly import Edge
from envs.readers.limits import MAX_DEPENDENCIES, MAX_TASKS, check_count
from envs.readers.loaded import LoadedApplication
from envs.readers.unitless import build_unitless_application
from envs.readers.units import UnitSettings

# The number of tasks, and then the entry task: its id, its cost and no predecessors.
STG_START = re.compile(r"(?>\s+|#.*)*+\d++(?>\s+|#.*)++[01][^\S\n]+[\d.]+[^\S\n]+0\s")

type Row = tuple[int, list[str]]  # a line number and its fields


def looks_like_stg(text: str) -> bool:
    return STG_START.match(text) is not None


def read_stg(text: str, name: str, units: UnitSettings) -> LoadedApplication:
    """A task is `id cost count predecessor...`, or `id cost count` and `predecessor size` pairs."""
    rows = _iterate_rows(text)
    line, fields = next(rows, (1, []))
    with add_error_context(f"line {line}"):
        stated_count = _parse_integer(" ".join(fields), "the number of tasks")
    check_count(stated_count, MAX_TASKS, "tasks")
    costs, edges = [], []
    for line, fields in rows:
        with add_error_context(f"line {line}"):
            if len(fields) < 3:
                raise InputError("expected a task's id, cost and number of predecessors")
            task = str(_parse_integer(fields[0], "a task id"))
            costs.append((task, _parse_cost(fields[1])))
            edges += _read_edges(task, fields[2:], rows)
        check_count(len(edges), MAX_DEPENDENCIES, "dependencies")
        if len(costs) > stated_count + 2:
            raise InputError(
                f"line {line}: more tasks than the stated {stated_count} and 2 dummies"
            )
    # Some generators count the dummy entry and exit, or write none.
    ends_with_dummy = bool(costs) and (costs[-1][1] == 0 or costs[0][0] != "0" or costs[0][1] > 0)
    if len(costs) != stated_count + 2 and not (len(costs) == stated_count and ends_with_dummy):
        raise InputError(
            f"it has {len(costs)} tasks, but states {stated_count} and 2 dummies; "
            "is the file truncated?"
        )
    return build_unitless_application(name, "stg", costs, edges, units)


def _iterate_rows(text: str) -> Iterator[Row]:
    for line, content in enumerate(io.StringIO(text), 1):
        if fields := content.partition("#")[0].split():
            yield line, fields


def _read_edges(task: str, fields: list[str], rows: Iterator[Row]) -> list[Edge]:
    count, values = _parse_integer(fields[0], "the number of predecessors"), fields[1:]
    if len(values) == count:
        return [Edge(str(_parse_integer(value, "a task id")), task) for value in values]
    if not values:  # a line per predecessor follows
        while len(values) < 2 * count and len(pair := next(rows, (0, []))[1]) == 2:
            values += pair
    if len(values) != 2 * count:
        raise InputError(f"task {task} does not have the {count} predecessors that it states")
    return [
        Edge(str(_parse_integer(source, "a task id")), task, _parse_cost(size))
        for source, size in zip(values[::2], values[1::2], strict=True)
    ]


def _parse_integer(field: str, expected: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", field):
        raise InputError(f"expected {expected} (got {field!r:.40})")
    return int(field)


def _parse_cost(field: str) -> float:
    try:
        cost = float(field)
    except ValueError:
        cost = math.nan
    if not 0 <= cost < math.inf:
        raise InputError(f"expected a finite, non-negative cost (got {field!r:.40})")
    return cost
