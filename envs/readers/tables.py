"""Selected columns and rows of a delimited text file or a JSON file."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envs.common.errors import InputError
from envs.readers.cells import MISSING, NUMBER, are_cells_equal, is_number, parse_number
from envs.readers.documents import looks_like_json, parse_json_sequence, read_text
from envs.readers.records import format_names

# The comma comes last, so that a single column with decimal commas stays one column.
DELIMITERS = "\t;|,"
WHITESPACE = " "  # the delimiter that stands for any run of spaces and tabs
MAX_HEADER_LINE = 50
COMMENT = re.compile(r"%|#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #DIV/0! is a cell
SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


class TableQuery(NamedTuple):
    names: list[str]  # without a header, positions from 1
    numeric_names: list[str]  # those of `names` that hold numbers
    where: Mapping[str, str]
    has_header: bool
    decimal: str  # "auto", "." or ","


@dataclass
class Table:
    """The rows that match a query."""

    query: TableQuery
    delimiter: str | None  # None for JSON
    locations: list[str] = field(default_factory=list)  # "line 3" or "sample 3"
    row_indices: list[int] = field(default_factory=list)  # among all rows, matching or not
    columns: dict[str, list[str]] = field(default_factory=dict)
    total_row_count: int = 0

    def __post_init__(self) -> None:
        self.columns = {name: [] for name in self.query.names}

    def add_row(self, location: str, cells: Mapping[str, str], error: str = "") -> None:
        """Raises `error` only if `where` does not exclude the row."""
        self.total_row_count += 1
        mark = self.query.decimal.replace("auto", "," if self.delimiter == ";" else ".")
        for name, value in self.query.where.items():
            if name in cells and not are_cells_equal(cells[name], value, mark):
                return
        if error:
            raise InputError(f"{location}: {error}")
        self.locations.append(location)
        self.row_indices.append(self.total_row_count - 1)
        for name, column in self.columns.items():
            column.append(cells[name])

    def detect_decimal_mark(self, names: list[str]) -> str:
        """The mark that the cells prove. `1,234` alone is ambiguous, and is rejected."""
        ambiguous = None
        for name in names:
            for location, cell in zip(self.locations, self.columns[name], strict=True):
                if "." not in cell and "," not in cell:
                    continue
                marks = [mark for mark in NUMBER if parse_number(cell, mark) is not None]
                if len(marks) == 1:
                    return marks[0]
                if marks and ambiguous is None and ("," in cell or self.delimiter == ";"):
                    ambiguous = f"{location}, column {name!r}: {cell!r}"
        if ambiguous:
            raise InputError(
                f"{ambiguous} may be a fraction or thousands; set `decimal` to '.' or ','"
            )
        return "."

    def parse_numbers(self, name: str, mark: str) -> np.ndarray:
        """A column, with NaN where the value is missing."""
        values = np.full(len(self.locations), np.nan)
        for row, cell in enumerate(self.columns[name]):
            if cell.casefold() not in MISSING:
                value = parse_number(cell, mark)
                values[row] = math.inf if value is None else value
        message = f"is not a finite number (the decimal mark is {mark!r})"
        self.reject_cells(name, np.isinf(values), message)
        return values

    def reject_cells(self, name: str, invalid: np.ndarray, message: str) -> None:
        """Raises InputError for the first row in which `invalid` is true."""
        if invalid.any():
            row = int(invalid.argmax())
            cell = self.columns[name][row]
            raise InputError(f"{self.locations[row]}, column {name!r}: {cell!r:.40} {message}")


class _Layout(NamedTuple):
    delimiter: str
    header_line: int  # without a header, the line before the first row
    header: list[str]


def read_table(path: Path, query: TableQuery) -> Table:
    text = read_text(path)
    if not text.strip():
        raise InputError("the file is empty")
    if looks_like_json(text) or path.suffix.lower() == ".json":
        return _read_json_table(parse_json_sequence(text), query)
    lines = list(islice(io.StringIO(text), 2 * MAX_HEADER_LINE))
    layout = _find_header(lines, query.names) if query.has_header else _find_columns(text, query)
    return _read_delimited_table(text, layout, query)


def split_line(line: str, delimiter: str) -> list[str]:
    try:
        return next(_iterate_rows(line, delimiter), (0, []))[1]
    except InputError:  # a title with an unbalanced quote
        return [cell.strip() for cell in line.split(delimiter)]


def _read_json_table(documents: list[tuple[int, Any]], query: TableQuery) -> Table:
    samples = [(f"line {line}", document) for line, document in documents]
    if len(documents) == 1:
        extracted = enumerate(_extract_samples(documents[0][1], query.names), 1)
        samples = [(f"sample {position}", sample) for position, sample in extracted]
    rows = []
    for location, sample in samples:
        if isinstance(sample, list) and not query.has_header:
            sample = {str(position): value for position, value in enumerate(sample, 1)}
        if not isinstance(sample, Mapping):
            raise InputError(f"{location}: expected keys and values (got {sample!r:.40})")
        rows.append((location, dict(_flatten_sample(sample))))
    keys = list(dict.fromkeys(key for _, row in rows for key in row))
    if not set(query.names) <= set(keys):
        raise _build_missing_column_error(query.names, keys)
    table = Table(query, None)
    for location, row in rows:
        table.add_row(location, {name: str(row.get(name)).strip() for name in query.names})
    return table


def _extract_samples(document: Any, names: list[str]) -> list[Any]:
    """From a list of samples, an object of columns, an object with one list, or one sample."""
    if not isinstance(document, Mapping):
        if not isinstance(document, list):
            raise InputError("expected a list of samples")
        return document
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if all(name in lists for name in names):
        if len({len(lists[name]) for name in names}) > 1:
            raise InputError(f"the columns {format_names(names, max_count=8)} differ in length")
        rows = zip(*(lists[name] for name in names), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]
    if len(lists) > 1:
        raise _build_missing_column_error(names, list(lists))
    return next(iter(lists.values()), [document])


def _flatten_sample(sample: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in sample.items():
        if isinstance(value, Mapping):
            yield from _flatten_sample(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _read_delimited_table(text: str, layout: _Layout, query: TableQuery) -> Table:
    delimiter, header_line, header = layout
    folded = [cell.casefold() for cell in header]
    for name in query.names:
        if folded.count(name.casefold()) > 1:
            raise InputError(f"line {header_line}: there are two columns called {name!r}")
    indices = {name: folded.index(name.casefold()) for name in query.names}
    width = max(position for position, cell in enumerate(header, 1) if cell)
    table = Table(query, delimiter)
    for line, row in _iterate_rows(text, delimiter, header_line):
        if not any(row) or (query.has_header and row == header) or COMMENT.match(row[0]):
            continue
        error = ""
        if SUMMARY.fullmatch(row[0]):
            error = f"{row[0]!r} is a summary, not a sample; remove the row"
        elif len(row) < width or any(row[len(header) :]):
            reference = "header" if query.has_header else "first row"
            error = f"it has {len(row)} cells, and the {reference} has {width}"
        cells = {name: row[index] for name, index in indices.items() if index < len(row)}
        table.add_row(f"line {line}", cells, error)
    return table


def _find_header(lines: Sequence[str], names: list[str]) -> _Layout:
    """The first line with every name, and preferably as many cells as the next row."""
    expected = {name.casefold() for name in names}
    layouts = list(_iterate_header_candidates(lines))
    matches = [each for each in layouts if expected <= {cell.casefold() for cell in each.header}]
    for layout in matches:
        following = (split_line(line, layout.delimiter) for line in lines[layout.header_line :])
        row = next((row for row in following if any(row) and not COMMENT.match(row[0])), [])
        if len(row) == len(layout.header) and any(is_number(cell) for cell in row):
            return layout
    if matches:
        return matches[0]
    # A title has many words, so a header split at whitespace is reported only without another.
    delimited = [each for each in layouts if each.delimiter != WHITESPACE and len(each.header) > 1]
    first_line = [each for each in layouts if each.header_line == 1]
    best = max(delimited or first_line, key=lambda each: len(each.header))
    hint = "; for a file without a header, set `header: false`" * all(map(is_number, best.header))
    raise InputError(f"{_build_missing_column_error(names, best.header)}{hint}")


def _iterate_header_candidates(lines: Sequence[str]) -> Iterator[_Layout]:
    for delimiters in (DELIMITERS, WHITESPACE):
        for line, content in enumerate(lines[:MAX_HEADER_LINE], 1):
            for variant in dict.fromkeys([content, content.lstrip().lstrip("#%").lstrip()]):
                for delimiter in delimiters:
                    yield _Layout(delimiter, line, split_line(variant, delimiter))


def _find_columns(text: str, query: TableQuery) -> _Layout:
    """Without a header: the delimiter under which the first row's rate columns are numbers."""
    rows = (
        (index, line.rstrip("\n "))
        for index, line in enumerate(io.StringIO(text))
        if re.search(r"(?<![^\s,;|\"])[-+.]?\d", line) and not COMMENT.match(line.lstrip())
    )
    title_line_count, first_row = next(rows, (0, ""))  # a title has no word that is a number
    if re.fullmatch(r"\d+,\d+", first_row) and query.names == ["1"] and query.decimal == "auto":
        raise InputError(f"{first_row!r:.40} may be one number or two; set `decimal` to '.' or ','")
    delimiters = [each for each in DELIMITERS if each in first_row and each != query.decimal]
    candidates = [(each, split_line(first_row, each)) for each in (*delimiters, WHITESPACE)]

    def count_numbers(candidate: tuple[str, list[str]]) -> float:
        cells = {str(position): cell for position, cell in enumerate(candidate[1], 1)}
        selected = [cells[name] for name in query.numeric_names if name in cells]
        return sum(is_number(cell) + 0.5 * (cell.casefold() in MISSING) for cell in selected)

    delimiter, cells = max(candidates, key=count_numbers)
    header = [str(position) for position in range(1, len(cells) + 1)]
    if not set(query.names) <= set(header):
        raise _build_missing_column_error(query.names, header)
    return _Layout(delimiter, title_line_count, header)


def _iterate_rows(
    text: str, delimiter: str, skipped_count: int = 0
) -> Iterator[tuple[int, list[str]]]:
    lines: Iterator[str] = islice(io.StringIO(text), skipped_count, None)
    if delimiter == WHITESPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield skipped_count + reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(
            f"line {skipped_count + reader.line_num}: not valid CSV: {error}"
        ) from None


def _build_missing_column_error(names: list[str], actual: list[str]) -> InputError:
    missing = [name for name in names if name not in actual] or names
    present = (
        f"its columns are {format_names(actual, max_count=30)}" if actual else "it has no columns"
    )
    return InputError(f"no column {format_names(missing)}; {present}")
