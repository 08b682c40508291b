"""Size limits of the readers. docs/files.md lists the same numbers."""

from envs.common.errors import InputError

MAX_FILE_BYTES = 64_000_000
MAX_TASKS = 50_000
MAX_DEPENDENCIES = 1_000_000
MAX_FILE_READS = 5_000_000  # of (writer, file, reader) triples in a workflow
MAX_STREAMED_TASKS = 1_000_000  # of all the jobs read from one file
MAX_LINE_LENGTH = 100_000  # in a streamed file
MAX_TRACE_SECONDS = 1_000_000  # of a Mahimahi trace
MAX_NESTING = 64
MAX_YAML_VALUES = 2_000_000  # with every alias expanded
MAX_DEVICES = 1_000
MAX_SERVERS = 64


def check_count(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise InputError(f"it has {count:,} {noun}; the limit is {limit:,}")


def check_nesting(depth: int, line: int | None = None) -> None:
    if depth > MAX_NESTING:
        location = f"line {line}: " if line else ""
        raise InputError(f"{location}it is nested deeper than the limit of {MAX_NESTING} levels")
