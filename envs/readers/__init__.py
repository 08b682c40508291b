"""Readers of users' files: applications, scenarios and link traces. See docs/files.md."""

from envs.readers.applications import (
    list_application_files,
    load_applications,
    parse_application,
    read_application,
)
from envs.readers.finding import find_files
from envs.readers.native import to_native, write_application
from envs.readers.networkx_graphs import from_networkx, to_networkx

__all__ = [
    "find_files",
    "from_networkx",
    "list_application_files",
    "load_applications",
    "parse_application",
    "read_application",
    "to_native",
    "to_networkx",
    "write_application",
]
