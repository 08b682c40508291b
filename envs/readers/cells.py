"""Numbers in table cells, with either decimal mark."""

import re
from decimal import Decimal

MISSING = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "null", "none"}
OTHER_MARK = {".": ",", ",": "."}
GROUP_SEPARATORS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'"
NUMBER = {
    mark: re.compile(
        rf"[-+]?(\d+|[1-9]\d{{0,2}}([{other}{GROUP_SEPARATORS}]\d{{3}})+|(?=[{mark}]\d))"
        rf"([{mark}]\d*)?([eE][-+]?\d{{1,4}})?"
    )
    for mark, other in OTHER_MARK.items()
}
TO_PYTHON = {
    mark: str.maketrans(mark, ".", other + GROUP_SEPARATORS) for mark, other in OTHER_MARK.items()
}


def parse_number(cell: str, mark: str) -> float | None:
    literal = _normalize_number(cell, mark)
    return None if literal is None else float(literal)


def is_number(cell: str) -> bool:
    return any(_normalize_number(cell, mark) for mark in NUMBER)


def are_cells_equal(cell: str, expected: str, mark: str) -> bool:
    """Equal as text, as booleans or as exact numbers. `mark` decides a cell such as `1,000`."""
    if cell == expected or cell.lower() == expected.lower() in ("true", "false"):
        return True
    actual = _normalize_number(cell, mark) or _normalize_number(cell, OTHER_MARK[mark])
    target = _normalize_number(expected, ".") or _normalize_number(expected, ",")
    return actual is not None and target is not None and Decimal(actual) == Decimal(target)


def _normalize_number(cell: str, mark: str) -> str | None:
    cell = cell.replace("\N{MINUS SIGN}", "-").replace("\N{FULLWIDTH FULL STOP}", ".")
    return cell.translate(TO_PYTHON[mark]) if NUMBER[mark].fullmatch(cell) else None
