"""Tables as CSV and LaTeX. Users' names stay plain text in both."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from envs.common.labels import escape_control_characters
from fedora_flwr.reporting.metrics import Rows

LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def format_csv(records: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    keys = list(dict.fromkeys(key for record in records for key in record))
    rows: list[list[Any]] = [keys, *([record.get(key) for key in keys] for record in records)]
    csv.writer(text, lineterminator="\n").writerows([map(_escape_formula, row) for row in rows])
    return text.getvalue()


def format_latex(rows: Rows, comment: str = "") -> str:
    """A booktabs table. The braces keep a leading [ or * from being parsed as an option."""
    header, *body = [
        " & ".join(
            f"{{{escape_control_characters(cell).translate(LATEX_ESCAPES)}}}" for cell in row
        )
        + r" \\"
        for row in rows
    ]
    lines = [f"% {escape_control_characters(comment)}"] if comment else []
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", header]
    return "\n".join([*lines, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _escape_formula(cell: Any) -> Any:
    """A spreadsheet would evaluate text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + escape_control_characters(cell)
