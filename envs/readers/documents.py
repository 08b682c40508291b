"""Text, JSON, YAML and XML from users' files, within the limits."""

import io
import json
import re
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from envs.common.errors import FileAccessError, InputError, add_error_context
from envs.readers.limits import MAX_FILE_BYTES, MAX_LINE_LENGTH, MAX_NESTING, check_nesting
from envs.readers.yaml_loader import describe_invisible_character, parse_yaml

ENCODING = "utf-8-sig"
HEAD_LENGTH = 16_384
NON_SPACE = re.compile(r"[^ \t\r\n]")


def read_document(path: str | Path) -> Any:
    """The content of a JSON or YAML file; None if it is empty."""
    with add_error_context(path):
        return parse_document(read_text(Path(path)), Path(path).suffix)


def read_text(path: Path) -> str:
    with _open_regular_file(path) as file:
        size = path.stat().st_size
        if size > MAX_FILE_BYTES:
            raise FileAccessError(f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
        content = file.read(size)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding=ENCODING).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: it is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise InputError("it contains NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    return unicodedata.normalize("NFC", text)  # names that look the same are the same


def read_head(path: Path) -> str:
    """The start of a file of any size, to recognise its format."""
    with _open_regular_file(path) as file, io.TextIOWrapper(file, ENCODING, "replace") as text:
        return text.read(HEAD_LENGTH)


def iterate_lines(path: Path) -> Iterator[str]:
    """The lines of a file of any size."""
    with _open_regular_file(path) as file, io.TextIOWrapper(file, encoding=ENCODING) as text:
        try:
            while line := text.readline(MAX_LINE_LENGTH + 1):
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(f"a line is longer than the limit of {MAX_LINE_LENGTH:,}")
                yield line
        except UnicodeDecodeError:
            raise InputError("it is not UTF-8 text; save it as UTF-8") from None


@contextmanager
def _open_regular_file(path: Path) -> Iterator[IO[bytes]]:
    """Opening a pipe blocks until it has a writer, and a device may never end."""
    try:
        is_regular = stat.S_ISREG(path.stat().st_mode)
    except (OSError, ValueError) as error:
        raise FileAccessError(f"cannot read it: {getattr(error, 'strerror', error)}") from None
    if not is_regular:
        raise FileAccessError(
            "cannot read it: it is a directory, pipe or device, not a regular file"
        )
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise FileAccessError(f"cannot read it: {error.strerror}") from None


def looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def parse_document(text: str, suffix: str = "") -> Any:
    if not looks_like_json(text) and suffix.lower() != ".json":
        return parse_yaml(text)
    try:
        document, end = _decode_json(text, _skip_whitespace(text, 0))
        if (end := _skip_whitespace(text, end)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except json.JSONDecodeError as error:
        if suffix.lower() in (".yaml", ".yml"):  # YAML's flow style starts as JSON does
            return parse_yaml(text)
        raise _build_json_error(error) from None
    return document


def parse_json_sequence(text: str) -> list[tuple[int, Any]]:
    """Each value of JSON Lines or of concatenated JSON documents, with its first line."""
    documents, line, start, end = [], 1, 0, 0
    while (next_start := _skip_whitespace(text, end)) < len(text):
        line, start = line + text.count("\n", start, next_start), next_start
        try:
            document, end = _decode_json(text, start)
        except json.JSONDecodeError as error:
            raise _build_json_error(error) from None
        documents.append((line, document))
    return documents


def parse_xml(text: str) -> Element:
    """The root element, with the namespaces removed from all tags, since files often omit them."""
    try:
        root = fromstring(text.lstrip() if text.lstrip().startswith("<?xml") else text)
    except ParseError as error:
        raise InputError(f"not valid XML, or truncated: {error}") from None
    except DefusedXmlException:
        raise InputError("it declares XML entities, which are not expanded") from None
    level, depth = [root], 0
    while level:
        depth += 1
        check_nesting(depth)
        for element in level:
            element.tag = element.tag.rpartition("}")[2]
        level = [child for element in level for child in element]
    return root


def _skip_whitespace(text: str, start: int) -> int:
    match = NON_SPACE.search(text, start)
    return match.start() if match else len(text)


def _build_json_error(error: json.JSONDecodeError) -> InputError:
    is_truncated = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
    message = "it ends too early; is the file truncated?" if is_truncated else error.msg
    hint = describe_invisible_character(error.doc[error.pos : error.pos + 1], error.lineno)
    return InputError(f"line {error.lineno}, column {error.colno}: not valid JSON: {message}{hint}")


def _decode_json(text: str, start: int) -> tuple[Any, int]:
    """The value at `start`, and the index after it."""
    try:
        document, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        check_nesting(MAX_NESTING + 1)
        raise
    level, depth = [document] if isinstance(document, dict | list) else [], 0
    while level:
        depth += 1
        check_nesting(depth)
        level = [
            value
            for container in level
            for value in (container.values() if isinstance(container, dict) else container)
            if isinstance(value, dict | list)
        ]
    return document, end


def _parse_integer(digits: str) -> int | float:
    # Python does not convert thousands of digits; as infinity they are rejected with a location.
    return int(digits) if len(digits) < 300 else float(digits)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        first_key, first_value = pairs[0]
        raise InputError(
            f"key {key!r} is given twice in the object that starts "
            f"{first_key!r}: {first_value!r:.40}"
        )
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_build_object, parse_int=_parse_integer)
