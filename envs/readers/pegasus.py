"""What Pegasus's DAX and YAML have in common: runtimes in seconds, and files in bytes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from envs.common.errors import InputError, add_error_context
from envs.common.fields import Number
from envs.readers.file_flow import Job, assemble_file_flow
from envs.readers.loaded import LoadedApplication
from envs.readers.records import Record, format_names, validate_record
from envs.readers.units import UnitSettings

type Link = Literal["input", "output", "inout", "checkpoint", "none"]
type Properties = Mapping[str, Any]  # an element's attributes, profiles and metadata, by key


class FileUse(NamedTuple):
    file: str
    link: Link
    size_bytes: float | None


class PegasusJob(NamedTuple):
    id: str
    runtime_s: float | None
    uses: Sequence[FileUse]


class _Values(Record):
    """Negative values are rejected later, for the whole file, so that a message can count them."""

    runtime: Number | None = None
    size: Number | None = None


def find_runtime(*scopes: Properties) -> float | None:
    """From the narrowest scope with one. Pegasus's own examples keep it in the metadata `time`."""
    for scope in scopes:
        for key in ("runtime", "job.runtime"):
            if scope.get(key) is not None:
                return validate_record(_Values, {"runtime": scope[key]}).runtime
        if re.fullmatch(r"\d{1,15}(\.\d*)?", str(scope.get("time"))):
            return float(scope["time"])
    return None


def find_size(file: str, properties: Properties) -> float | None:
    if properties.get("size") is None:
        return None
    with add_error_context(f"file {file!r}"):
        return validate_record(_Values, {"size": properties["size"]}).size


class TransformationCatalog:
    """The properties of executables, which apply to the jobs that run them."""

    def __init__(self) -> None:
        self._properties: dict[tuple[str, ...], Properties] = {}

    def add_entry(self, namespace: Any, name: Any, version: Any, properties: Properties) -> None:
        key = (str(name), str(namespace or ""), str(version or ""))
        for length in (1, 2, 3):
            self._properties[key[:length]] = {
                **properties,
                **self._properties.get(key[:length], {}),
            }

    def get_properties(self, namespace: Any, name: Any, version: Any) -> Properties:
        """A job that gives no version, or neither version nor namespace, matches any."""
        key = (str(name), str(namespace or ""), str(version or ""))
        lengths = 3 if version else 2 if namespace else 1
        return self._properties.get(key[:lengths]) or self._properties.get((*key[:2], ""), {})


def build_pegasus_application(
    name: str,
    format_name: str,
    jobs: Sequence[PegasusJob],
    dependencies: Sequence[tuple[str, str]],
    catalog_sizes: Mapping[str, float | None],
    units: UnitSettings,
) -> LoadedApplication:
    """A use without a size has the replica catalog's, or else that of another use of the file."""
    if negative := [job for job in jobs if (job.runtime_s or 0) < 0]:
        raise InputError(
            f"negative runtimes in {len(negative)} of its jobs: "
            f"{format_names([job.id for job in negative])} "
            f"(the first is {negative[0].runtime_s:g} s)"
        )
    parents: dict[str, list[str]] = {job.id: [] for job in jobs}
    for parent, child in dependencies:
        for job_id in (parent, child):
            if job_id not in parents:
                raise InputError(f"dependency {parent!r} -> {child!r} names unknown job {job_id!r}")
        parents[child].append(parent)
    all_uses = [use for job in jobs for use in job.uses]
    stated_sizes = [(use.file, use.size_bytes) for use in all_uses] + list(catalog_sizes.items())
    if files := list(dict.fromkeys(file for file, size in stated_sizes if (size or 0) < 0)):
        raise InputError(f"negative sizes in {len(files)} of its files: {format_names(files)}")
    known_sizes = {file: size for file, size in stated_sizes if size is not None}

    def select_files(job: PegasusJob, link: str) -> dict[str, float]:
        return {
            use.file: known_sizes.get(use.file, 0.0) if use.size_bytes is None else use.size_bytes
            for use in job.uses
            if use.link in (link, "inout")
        }

    file_jobs = [
        Job(
            job.id,
            job.runtime_s and job.runtime_s * units.reference_cpu_hz,
            parents[job.id],
            select_files(job, "input"),
            select_files(job, "output"),
        )
        for job in jobs
    ]
    application, notes = assemble_file_flow(name, file_jobs, units)
    if unsized := list(dict.fromkeys(use.file for use in all_uses if use.file not in known_sizes)):
        notes.append(f"A file listed without a size has 0 bytes: {format_names(unsized)}.")
    unit_note = (
        f"Runtimes are seconds on one core at {units.reference_cpu_hz / 1e9:g} GHz "
        "(reference_cpu_hz), and sizes are bytes."
    )
    return LoadedApplication(application, format_name, (unit_note, *notes))
