"""YAML with the scalars of version 1.2: `1e9` is a number, and `no`, `on` and `007` are text."""

import re
from typing import Any

import yaml

from envs.common.errors import InputError
from envs.readers.limits import MAX_YAML_VALUES, check_nesting

TAG = "tag:yaml.org,2002:"
PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,299})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?[0-9]+[eE][-+]?[0-9]+"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}
INVISIBLE_CHARACTERS = {
    "\N{NO-BREAK SPACE}": "a no-break space",
    "\N{NARROW NO-BREAK SPACE}": "a narrow no-break space",
    "\t": "a tab",
}
NO_BREAK_SPACE = re.compile("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]")
# As indentation, or after `-` or `key:`. Capitalised prose such as `Note:` is not a key.
MISPLACED_SPACE = re.compile(rf"(-|[a-z_][\w.]*:)?{NO_BREAK_SPACE.pattern}")
RESOLVERS: dict[str | None, list[tuple[str, re.Pattern[str]]]] = {
    None: [(TAG + kind, re.compile(rf"({form})\Z")) for kind, form in PLAIN_SCALARS.items()]
}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = RESOLVERS


class _Dumper(yaml.CSafeDumper):
    """Also quotes a name such as `1e9`, which only `_Loader` takes for a number."""

    yaml_implicit_resolvers = yaml.CSafeDumper.yaml_implicit_resolvers | RESOLVERS


def format_yaml(document: Any) -> str:
    return yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None
    )


def describe_invisible_character(text: str, line: int) -> str:
    """A suffix for a syntax error, if `text` has a character that an editor shows as a space."""
    for character, name in INVISIBLE_CHARACTERS.items():
        if character in text:
            return f"; line {line} has {name}: replace it with spaces"
    return ""


def parse_yaml(text: str) -> Any:
    try:
        _check_structure(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        location = hint = ""
        if mark := error.problem_mark:
            content = "".join(text.split("\n")[mark.line : mark.line + 1])
            location = f"line {mark.line + 1}, column {mark.column + 1}, in {content[:40]!r}: "
            hint = describe_invisible_character(content, mark.line + 1)
        if not hint and (space := NO_BREAK_SPACE.search(text)):
            hint = describe_invisible_character(space[0], text.count("\n", 0, space.start()) + 1)
        message = ", ".join(part for part in (error.context, error.problem) if part)
        raise InputError(f"{location}not valid YAML: {message}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(f"line {line}: not valid YAML: {error.reason}") from None


def _check_separators(event: Any, line: int) -> None:
    """YAML reads a no-break space as text, which silently changes the document's structure."""
    if not isinstance(event, yaml.ScalarEvent) or event.style:
        return
    if match := MISPLACED_SPACE.match(event.value):
        raise InputError(f"not valid YAML{describe_invisible_character(match[0], line)}")


class _OpenCollection:
    """A list or mapping whose end has not been read yet."""

    def __init__(self, anchor: str | None, is_mapping: bool, values_before: int) -> None:
        self.anchor = anchor
        self.is_mapping = is_mapping
        self.values_before = values_before
        self.child_count = 0
        self.height = 1
        self.keys: set[str] = set()

    def add_child(self, event: Any, line: int) -> None:
        if self.is_mapping and self.child_count % 2 == 0 and isinstance(event, yaml.ScalarEvent):
            if event.value in self.keys:
                raise InputError(f"line {line}: key {event.value!r} is given twice")
            self.keys.add(event.value)
        self.child_count += 1


def _check_structure(text: str) -> None:
    """Reject duplicate keys, tags and excessive alias expansion, before anything is built."""
    stack = [_OpenCollection(None, False, 0)]
    anchors: dict[str | None, tuple[int, int]] = {}  # the values and the height of each
    values = 0
    for event in yaml.parse(text, _Loader):
        line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            anchors[closed.anchor] = (values - closed.values_before, closed.height)
            stack[-1].height = max(stack[-1].height, closed.height + 1)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"line {line}: alias *{event.anchor} has no finished anchor")
            stack[-1].add_child(event, line)
            size, height = anchors[event.anchor]
            values += size
            stack[-1].height = max(stack[-1].height, height + 1)
            check_nesting(len(stack) - 1 + height, line)
        elif isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            if event.tag not in (None, TAG + "str"):
                raise InputError(f"line {line}: YAML tags such as {event.tag!r} are not read")
            _check_separators(event, line)
            stack[-1].add_child(event, line)
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = (1, 0)
            else:
                check_nesting(len(stack), line)
                stack.append(
                    _OpenCollection(event.anchor, isinstance(event, yaml.MappingStartEvent), values)
                )
            values += 1
        if values > MAX_YAML_VALUES:
            raise InputError(
                f"line {line}: with aliases expanded it exceeds the limit of "
                f"{MAX_YAML_VALUES:,} values"
            )
