"""Applications from files, directories and mappings, in any supported format."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from envs.common.errors import InputError, add_error_context
from envs.common.garbage_collection import pause_garbage_collection
from envs.model.application import Application
from envs.readers.detection import (
    NotAnApplicationError,
    Reader,
    select_document_reader,
    select_file_reader,
)
from envs.readers.finding import find_files
from envs.readers.loaded import LoadedApplication
from envs.readers.records import format_names
from envs.readers.units import DEFAULT_UNITS, UnitSettings, scale_application


class ApplicationFiles(NamedTuple):
    loaded: dict[Path, list[LoadedApplication]]
    skipped: list[Path]  # found in a directory or by a glob, and not applications

    @property
    def applications(self) -> list[Application]:
        return [each.application for loaded in self.loaded.values() for each in loaded]

    @property
    def notes(self) -> list[str]:
        """Each file's notes. For a file of many applications, those that all of them share."""
        notes = []
        for path, (first, *others) in self.loaded.items():
            source = path.name if others else first.application.name
            shared = set(first.notes).intersection(*(other.notes for other in others))
            notes += [f"{source}: {note}" for note in first.notes if note in shared]
        return notes + self.describe_skipped_files()

    def describe_skipped_files(self) -> list[str]:
        counts = Counter(path.name for path in self.skipped)
        names = [
            name if count == 1 else f"{name} ({count:,} files)" for name, count in counts.items()
        ]
        return (
            [f"Skipped, as not applications: {format_names(names, max_count=50)}."] if names else []
        )


@pause_garbage_collection()
def load_applications(
    patterns: Sequence[str | Path], units: UnitSettings = DEFAULT_UNITS
) -> ApplicationFiles:
    """Every application in the files, directories and globs. A damaged graph is an error."""
    files = ApplicationFiles({}, [])
    for path, reader in _select_readers(patterns):
        if reader is None:
            files.skipped.append(path)
        else:
            files.loaded[path] = _run_reader(path, reader, units)
    return files


def list_application_files(patterns: Sequence[str | Path]) -> list[Path]:
    """The files that `load_applications` would read, without those that it would skip."""
    return [path for path, reader in _select_readers(patterns) if reader]


@pause_garbage_collection()
def read_application(path: str | Path, units: UnitSettings = DEFAULT_UNITS) -> LoadedApplication:
    """The application in a file that holds exactly one."""
    with add_error_context(path):
        reader = select_file_reader(Path(path))
    first, *others = _run_reader(Path(path), reader, units)
    if others:
        raise InputError(
            f"{path}: it has {len(others) + 1:,} jobs, but one application is needed; "
            "extract a job's rows, or set workload.units.max_jobs=1"
        )
    return first


def parse_application(
    mapping: Mapping[str, Any], units: UnitSettings = DEFAULT_UNITS, name: str = "application"
) -> Application:
    """An inline application, in any of the JSON formats. Its own `name` overrides `name`."""
    return load_document(mapping, units, name).application


@pause_garbage_collection()
def load_document(document: Any, units: UnitSettings, name: str) -> LoadedApplication:
    return scale_application(select_document_reader(document, name)(units), units)


def _run_reader(path: Path, reader: Reader, units: UnitSettings) -> list[LoadedApplication]:
    with add_error_context(path):
        result = reader(units)
        loaded = result if isinstance(result, list) else [result]
        return [scale_application(each, units) for each in loaded]


def _select_readers(patterns: Sequence[str | Path]) -> Iterator[tuple[Path, Reader | None]]:
    """The reader is None for a side file. Each pattern must match at least one application."""
    matches = [{path.resolve() for path in find_files(each)} for each in patterns]
    errors: dict[Path, InputError] = {}
    for path in find_files(patterns):
        try:
            with add_error_context(path):
                reader = select_file_reader(path)
        except NotAnApplicationError as error:
            errors[path.resolve()], reader = error.with_traceback(None), None
        yield path, reader
    for paths in matches:
        if paths <= errors.keys():
            raise errors[min(paths)]
