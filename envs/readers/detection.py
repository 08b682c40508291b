"""Recognises an application's format by its content, and selects that format's reader."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from envs.common.errors import InputError
from envs.readers.alibaba import find_layout, read_alibaba
from envs.readers.dagbench import read_dagbench
from envs.readers.dax import read_dax
from envs.readers.documents import parse_document, parse_xml, read_head, read_text
from envs.readers.dot import read_dot
from envs.readers.dot_parser import looks_like_dot
from envs.readers.loaded import LoadedApplication
from envs.readers.native import read_native
from envs.readers.networkx_graphs import looks_like_gml, read_gml, read_graphml, read_node_link
from envs.readers.pegasus_yaml import read_pegasus_yaml
from envs.readers.records import format_names
from envs.readers.stg import looks_like_stg, read_stg
from envs.readers.units import UnitSettings
from envs.readers.wfformat import read_wfformat

FORMATS = (
    "native JSON or YAML, DAGBench or SAGA JSON, WfFormat, Pegasus DAX or YAML, node-link JSON, "
    "GraphML, GML, DOT, Standard Task Graph, or Alibaba's batch_task.csv"
)
GRAPH_SUFFIXES = {".dax", ".dot", ".gv", ".gml", ".graphml", ".stg", ".tgff"}
DOCUMENT_SUFFIXES = {".json", ".yaml", ".yml", ".xml"}
GRAPH_KEYS = ("tasks", "task_graph", "workflow", "nodes", "jobs", "dependencies", "edges")
GRAPH_MARKER = re.compile(rf'\b({"|".join(GRAPH_KEYS[:5])})"?\s*:\s*[-\[{{]|<adag|<graphml')
UNSUPPORTED_FORMATS = {
    r"^NODE_COUNT \d": "this is daggen's plain output; DOT output is needed (daggen --dot)",
    r"^[ \t]*@(HYPERPERIOD\s|\w+[ \t]+\d+[ \t]*\{)": (
        "this is TGFF, which is not supported, since a task's time depends on the processor table "
        "chosen; convert one task graph to the native format"
    ),
}

type Reader = Callable[[UnitSettings], LoadedApplication | list[LoadedApplication]]


class NotAnApplicationError(InputError):
    """The file holds something else, as opposed to a damaged graph."""


def select_file_reader(path: Path) -> Reader:
    """Raises NotAnApplicationError for a side file, and another InputError for a damaged graph."""
    suffix, text = path.suffix.lower(), ""
    is_known_suffix = suffix in GRAPH_SUFFIXES | DOCUMENT_SUFFIXES
    if not is_known_suffix and (layout := find_layout(read_head(path))):
        return partial(read_alibaba, path, layout)
    try:
        text = read_text(path)
        return _select_text_reader(text, path.stem, suffix)
    except NotAnApplicationError as error:
        if suffix in GRAPH_SUFFIXES:
            raise InputError(str(error)) from None
        raise
    except InputError as error:
        may_be_graph = suffix in ("", ".txt") and (not text or GRAPH_MARKER.search(text))
        if is_known_suffix or may_be_graph or _find_unsupported_format(text):
            raise
        # Scripts, logs and binary files fail as YAML or as text, but are not damaged graphs.
        raise NotAnApplicationError(f"{error}; the formats are {FORMATS}") from None


def select_document_reader(document: Any, name: str) -> Callable[[UnitSettings], LoadedApplication]:
    if not isinstance(document, Mapping):
        raise NotAnApplicationError(f"this is not an application; the formats are {FORMATS}")
    # Metadata has keys such as `tasks: 12` and `workflow: montage`.
    keys = {key for key, value in document.items() if not isinstance(value, str | int | float)}
    if "workflow" in keys:
        return partial(read_wfformat, document, name)
    if "task_graph" in keys or _has_costs(document.get("tasks")):
        return partial(read_dagbench, document, name)
    if "tasks" in keys:
        return partial(read_native, document, name)
    if "jobs" in keys and document.keys() & {"pegasus", "x-pegasus", "jobDependencies"}:
        return partial(read_pegasus_yaml, document, name)
    if "nodes" in keys and document.keys() & {"edges", "links", "directed"}:
        return partial(read_node_link, document, name)
    if "devices" in keys:
        raise NotAnApplicationError("this is a scenario, not an application")
    is_damaged = any(_resembles_graph_entry(*entry) for entry in document.items())
    raise (InputError if is_damaged else NotAnApplicationError)(
        f"none of its keys ({format_names([str(key)[:40] for key in document], max_count=8)}) "
        f"holds tasks; the formats are {FORMATS}"
    )


def _select_text_reader(text: str, name: str, suffix: str) -> Reader:
    if not text.strip():
        raise InputError("the file is empty")
    if text.lstrip().startswith("<"):
        root = parse_xml(text)
        if root.tag not in ("adag", "graphml"):
            raise NotAnApplicationError(
                f"the XML starts with <{root.tag}>; a Pegasus DAX starts with <adag>, "
                "and GraphML with <graphml>"
            )
        return partial(read_dax if root.tag == "adag" else read_graphml, root, name)
    if looks_like_gml(text):
        return partial(read_gml, text, name)
    if looks_like_dot(text):
        return partial(read_dot, text, name)
    if looks_like_stg(text) or suffix == ".stg":
        return partial(read_stg, text, name)
    if message := _find_unsupported_format(text):
        raise InputError(message)
    return select_document_reader(parse_document(text, suffix), name)


def _find_unsupported_format(text: str) -> str | None:
    for pattern, message in UNSUPPORTED_FORMATS.items():
        if re.search(pattern, text, re.MULTILINE):
            return message
    return None


def _has_costs(tasks: Any) -> bool:
    if not isinstance(tasks, list):
        return False
    keys = {key for task in tasks if isinstance(task, Mapping) for key in task}
    return "cost" in keys and "cycles" not in keys


def _resembles_graph_entry(key: Any, value: Any) -> bool:
    """A list of records under a graph's key or a misspelling of one, or a mapping that has one."""
    if isinstance(value, Mapping):
        return any(_resembles_graph_entry(*entry) for entry in value.items() if entry[0] == "tasks")
    has_records = isinstance(value, list) and value and isinstance(value[0], Mapping)
    return bool(has_records and get_close_matches(str(key)[:40].lower(), GRAPH_KEYS, cutoff=0.75))
