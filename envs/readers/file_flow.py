"""Formats whose jobs read and write named files: each (writer, file) becomes an item."""

from collections.abc import Sequence
from functools import cached_property, partial
from graphlib import TopologicalSorter
from typing import NamedTuple

from envs.model.application import Application, Item
from envs.readers.assembly import TaskSpec, assemble_application
from envs.readers.limits import MAX_FILE_READS, check_count
from envs.readers.records import format_names
from envs.readers.units import UnitSettings


class Job(NamedTuple):
    name: str
    cycles: float | None
    parents: Sequence[str]
    reads: dict[str, float]  # bytes by file name
    writes: dict[str, float]


def assemble_file_flow(
    name: str, jobs: Sequence[Job], units: UnitSettings
) -> tuple[Application, list[str]]:
    """The application, and notes."""
    tasks = [TaskSpec(job.name, job.cycles, job.parents) for job in jobs]
    assemble = partial(assemble_application, name, tasks, default_cycles=units.default_task_cycles)
    stated, notes = assemble()  # rejects unknown parents and cycles before they are traversed
    writers = _Writers(jobs)
    sizes: dict[tuple[str | None, str], float] = {
        (job.name, file): size for job in jobs for file, size in job.writes.items()
    }
    readers: dict[tuple[str | None, str], list[str]] = {}
    resized, unexplained, read_count = {}, {}, 0
    for job in jobs:
        for file, size in job.reads.items():
            producers = writers.find_producers(job, file) or [None]
            read_count += len(producers)
            check_count(read_count, MAX_FILE_READS, "or more reads of files")
            for producer in producers:
                key = (producer, file)
                readers.setdefault(key, []).append(job.name)
                if sizes.setdefault(key, size) != size:
                    resized[file] = True
                if producer is None:
                    sizes[key] = max(sizes[key], size)
                    if file in writers.by_file:
                        unexplained[file] = True
    items = []
    for (producer, file), size in sizes.items():
        consumers = tuple(readers.get((producer, file), ()))
        items.append(Item(file, size, producer, consumers, result=not consumers))
    application, _ = assemble(items=items)

    input_count = sum(item.producer is None for item in items)
    result_count = sum(item.result for item in items)
    notes += [
        f"Files that no earlier task writes ({input_count:,}) start on the device, and files "
        f"that no task reads ({result_count:,}) are results that end there."
    ]
    if shared := [file for file, names in writers.by_file.items() if len(names) > 1]:
        notes.append(f"A file with several writers is one item per writer: {format_names(shared)}.")
    if resized:
        notes.append(
            "A file listed at several sizes has its writer's size or, as an input, its largest: "
            f"{format_names(list(resized))}."
        )
    if unexplained:
        notes.append(
            "A file whose writers do not come before its reader is also an input: "
            f"{format_names(list(unexplained))}."
        )
    if implied_count := len(application.dependencies) - len(stated.dependencies):
        notes.append(
            f"The dependencies include those that only a file implies ({implied_count:,})."
        )
    return application, notes


class _Writers:
    """Finds whose copy of a file a job reads."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.parents = {job.name: dict.fromkeys(job.parents) for job in jobs}
        self.indices = {job.name: index for index, job in enumerate(jobs)}
        self.names = list(self.indices)
        self._writer_masks: dict[str, int] = {}
        self.by_file: dict[str, dict[str, None]] = {}
        for job in jobs:
            for file in job.writes:
                self.by_file.setdefault(file, {})[job.name] = None

    def find_producers(self, job: Job, file: str) -> Sequence[str | None]:
        """Its parents that write it; else its ancestors that do; else the only writer."""
        writers = self.by_file.get(file, {})
        fewer, more = sorted((writers, self.parents[job.name]), key=len)
        if parents := [name for name in fewer if name in more]:
            return parents
        if len(writers) > 1:
            return self._list_ancestor_writers(job.name, file)
        return [name for name in writers if name != job.name and not self._precedes(job.name, name)]

    def _list_ancestor_writers(self, reader: str, file: str) -> list[str]:
        """By bit masks, since testing each writer is quadratic when every job rewrites a file."""
        if file not in self._writer_masks:
            self._writer_masks[file] = sum(1 << self.indices[name] for name in self.by_file[file])
        mask, names = self._ancestors[reader] & self._writer_masks[file], []
        while mask:
            names.append(self.names[mask.bit_length() - 1])
            mask ^= 1 << mask.bit_length() - 1
        return names[::-1]

    def _precedes(self, ancestor: str, descendant: str) -> bool:
        return bool(self._ancestors[descendant] >> self.indices[ancestor] & 1)

    @cached_property
    def _ancestors(self) -> dict[str, int]:
        """One bit per job, so that 10,000 jobs need megabytes and not gigabytes."""
        ancestors: dict[str, int] = {}
        for name in TopologicalSorter(self.parents).static_order():
            ancestors[name] = 0
            for parent in self.parents[name]:
                ancestors[name] |= ancestors[parent] | 1 << self.indices[parent]
        return ancestors
