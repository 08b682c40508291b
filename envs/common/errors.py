"""Errors for invalid input, and their messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError


class InputError(ValueError):
    """Bad input. The command line prints its message, without a traceback, and exits with 2."""


class FileAccessError(InputError):
    """A file is missing, unreadable, too large or not regular. The message quotes no content."""


@contextmanager
def add_error_context(location: object) -> Iterator[None]:
    """Prefix any InputError raised inside with `location`, such as a path. Keeps its class."""
    try:
        yield
    except InputError as error:
        error.args = (f"{location}: {error}",)
        raise


def format_validation_error(error: ValidationError, document: Any = None) -> str:
    """One of pydantic's errors, as `location: message`.

    Given the validated `document`, list entries are identified by their `id` or `name`.
    """
    details = error.errors()
    # A misspelt key is also a missing one, and the misspelling is what the user must find.
    detail = next((detail for detail in details if detail["type"] == "extra_forbidden"), details[0])
    # pydantic adds the type of each union member that it tried to the path.
    path = [part for part in detail["loc"] if not _is_type_name(str(part))]
    location = f"{_format_location(path, document)}: " if path else ""
    if detail["type"] == "extra_forbidden":
        return f"{location}unknown key"
    if detail["type"] == "model_type":
        return f"{location}expected keys and values (got {detail['input']!r:.60})"
    if detail["type"] == "value_error":
        return f"{location}{detail['ctx']['error']}"
    actual = "" if detail["type"] == "missing" else f" (got {detail['input']!r:.60})"
    return f"{location}{detail['msg'][0].lower()}{detail['msg'][1:]}{actual}"


def _format_location(path: list[int | str], document: Any) -> str:
    location = ""
    for part in path:
        if isinstance(document, list) and isinstance(part, int) and part < len(document):
            document = document[part]
            name = document.get("id", document.get("name")) if isinstance(document, dict) else None
            location += f"[{part}]" if name is None else f"[{str(name)!r:.60}]"
        else:
            document = document.get(part) if isinstance(document, dict) else None
            location += f".{part}" if str(part).isprintable() else f".{part!r}"
    return location.removeprefix(".")


def _is_type_name(part: str) -> bool:
    return "[" in part or part.startswith("constrained-")
