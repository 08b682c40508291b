"""Graphviz DOT text as nodes and edges with attributes, through pygraphviz."""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from envs.common.errors import InputError
from envs.readers.attributes import AttributeGraph
from envs.readers.limits import MAX_DEPENDENCIES, MAX_TASKS, check_count, check_nesting

COMMENT = r"//[^\n]*|\#[^\n]*|/\*.*?(?:\*/|\Z)"
DOT_START = re.compile(
    rf"(?>\s+|{COMMENT})*+(strict\s+)?(di)?graph(?=[\s{{\"/])", re.DOTALL | re.IGNORECASE
)
TOKEN = re.compile(rf'"(?:[^"\\]|\\.?)*+"?|{COMMENT}|[{{}}<]', re.DOTALL)
ANGLE_BRACKET = re.compile("[<>]")
GRAPHVIZ_LOCK = threading.Lock()  # its parser and its messages are global


def looks_like_dot(text: str) -> bool:
    return DOT_START.match(text) is not None


def parse_dot(text: str, name: str) -> AttributeGraph:
    """Unlike `networkx.nx_agraph.from_agraph`, applies `node [...]` and `edge [...]` defaults."""
    graph = _run_graphviz_parser(text)
    if not graph.is_directed():
        raise InputError("the graph is undirected; a task graph is a `digraph`")
    check_count(graph.number_of_nodes(), MAX_TASKS, "tasks")
    check_count(graph.number_of_edges(), MAX_DEPENDENCIES, "dependencies")
    node_keys, edge_keys = list(graph.node_attr), list(graph.edge_attr)
    try:
        nodes = [(str(node), _get_attributes(node, node_keys)) for node in graph.nodes()]
    except TypeError:  # how pygraphviz fails on a node that Graphviz treats as anonymous
        raise InputError("a node has an empty name, or one that starts with %") from None
    edges = [(str(e[0]), str(e[1]), _get_attributes(e, edge_keys)) for e in graph.edges()]
    return AttributeGraph(name, "dot", nodes, edges, dict(graph.graph_attr).get("items"))


def _get_attributes(element: Any, keys: list[str]) -> dict[str, str]:
    return {key: value for key in keys if (value := element.attr[key])}


def _run_graphviz_parser(text: str) -> Any:
    import pygraphviz  # loads the Graphviz libraries, which only this format needs

    _check_braces(text)
    graph = pygraphviz.AGraph()
    with GRAPHVIZ_LOCK, tempfile.TemporaryFile() as messages:
        try:
            with _redirect_standard_error(messages):
                graph.from_string(text)
            failed = False
        except pygraphviz.DotError:
            failed = True
        messages.seek(0)
        message = messages.readline().decode(errors="replace").strip()
    # A warning is an error too: Graphviz reads an unquoted 1e9 as two tokens and continues.
    if failed or message:
        hint = "; put the number in quotes" if "badly delimited" in message else ""
        message = message.removeprefix("Error: ").removeprefix("Warning: ") or "syntax error"
        raise InputError(f"not valid DOT: {message}{hint}")
    return graph


def _check_braces(text: str) -> None:
    """Graphviz stops at the first graph's closing brace and would silently drop the rest."""
    depth = position = 0
    while token := TOKEN.search(text, position):
        position = _skip_html_string(text, token.start()) if token[0] == "<" else token.end()
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        check_nesting(depth)
        if token[0] == "}" and depth <= 0:
            if re.sub(COMMENT, "", text[position:], flags=re.DOTALL).strip("; \t\r\n"):
                line = text.count("\n", 0, position) + 1
                raise InputError(f"line {line}: the graph ends here, but more text follows")
            return
    last_line = text.rstrip().count("\n") + 1
    raise InputError(
        f"line {last_line}: not valid DOT: a brace or quote is not closed; is the file truncated?"
    )


def _skip_html_string(text: str, start: int) -> int:
    """The index after the `<...>` string at `start`, inside which braces and quotes are text."""
    depth = 0
    for bracket in ANGLE_BRACKET.finditer(text, start):
        depth += 1 if bracket[0] == "<" else -1
        if not depth:
            return bracket.end()
    return len(text)


@contextmanager
def _redirect_standard_error(file: IO[bytes]) -> Iterator[None]:
    """Graphviz gives the line of a syntax error only on the C library's standard error."""
    sys.stderr.flush()
    original = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
