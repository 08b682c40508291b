"""WfCommons WfFormat: 1.5 and later keep structure and runtimes apart; before, one flat list."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from envs.common.errors import InputError, add_error_context
from envs.common.fields import NonNegativeFloat
from envs.readers.file_flow import Job, assemble_file_flow
from envs.readers.limits import MAX_DEPENDENCIES, MAX_TASKS, check_count
from envs.readers.loaded import LoadedApplication
from envs.readers.records import CamelCaseRecord, Name, Names, format_names, validate_record
from envs.readers.units import UnitSettings


class _Cpu(CamelCaseRecord):
    speed_in_mhz: NonNegativeFloat | None = Field(None, alias="speedInMHz")
    speed: NonNegativeFloat | None = None  # MHz, before 1.5


class _Machine(CamelCaseRecord):
    node_name: Name
    cpu: _Cpu | None = None


class _Task(CamelCaseRecord):
    id: Name
    parents: Names = Field(default_factory=list)
    children: Names = Field(default_factory=list)
    input_files: Names = Field(default_factory=list)
    output_files: Names = Field(default_factory=list)


class _File(CamelCaseRecord):
    id: Name
    size_in_bytes: NonNegativeFloat


class _Run(CamelCaseRecord):
    id: Name
    runtime_in_seconds: NonNegativeFloat
    machines: Names = Field(default_factory=list)
    machine: Name | None = None


class _Specification(CamelCaseRecord):
    tasks: list[_Task]
    files: list[_File] = Field(default_factory=list)


class _Execution(CamelCaseRecord):
    tasks: list[_Run]
    machines: list[_Machine] = Field(default_factory=list)


class _Workflow(CamelCaseRecord):
    specification: _Specification
    execution: _Execution = Field(default_factory=lambda: _Execution(tasks=[]))


class _FlatFile(CamelCaseRecord):
    name: Name
    path: str | None = None
    link: Literal["input", "output", "INPUT", "OUTPUT"]
    size_in_bytes: NonNegativeFloat | None = None
    size: NonNegativeFloat | None = None  # before 1.4


class _FlatTask(CamelCaseRecord):
    name: Name
    id: Name | None = None
    runtime_in_seconds: NonNegativeFloat | None = None
    runtime: NonNegativeFloat | None = None  # before 1.4
    parents: Names = Field(default_factory=list)
    children: Names = Field(default_factory=list)
    files: list[_FlatFile] = Field(default_factory=list)
    machine: Name | None = None
    machines: Names = Field(default_factory=list)


class _FlatWorkflow(CamelCaseRecord):
    tasks: list[_FlatTask] = Field(default_factory=list)
    jobs: list[_FlatTask] = Field(default_factory=list)  # before 1.3
    machines: list[_Machine] | None = None


def read_wfformat(document: Mapping[str, Any], name: str, units: UnitSettings) -> LoadedApplication:
    workflow = document["workflow"]
    flat = isinstance(workflow, Mapping) and workflow.keys() & {"tasks", "jobs"}
    with add_error_context("workflow"):
        jobs, notes = (_read_flat_jobs if flat else _read_jobs)(workflow, units)
    application, file_notes = assemble_file_flow(name, jobs, units)
    return LoadedApplication(application, "wfformat", (*notes, *file_notes))


def _read_jobs(document: Any, units: UnitSettings) -> tuple[list[Job], list[str]]:
    workflow = validate_record(_Workflow, document)
    tasks, files = workflow.specification.tasks, workflow.specification.files
    check_count(len(tasks), MAX_TASKS, "tasks")
    parents = _merge_dependencies([(task.id, task.parents, task.children) for task in tasks])
    runs = _index_by_id([(run.id, run) for run in workflow.execution.tasks], "the run of task")
    sizes = _index_by_id([(file.id, file.size_in_bytes) for file in files], "file")
    if unknown := [name for name in runs if name not in parents]:
        raise InputError(f"execution.tasks names unknown task {format_names(unknown)}")
    speeds = _Speeds(workflow.execution.machines, units)
    jobs, used = [], set()
    for task in tasks:
        names = task.input_files + task.output_files
        if unknown := [file for file in names if file not in sizes]:
            raise InputError(f"task {task.id!r} names unknown file {format_names(unknown)}")
        used.update(names)
        run = runs.get(task.id)
        cycles = run.runtime_in_seconds * speeds.get_speed_hz(run) if run else None
        reads = {file: sizes[file] for file in task.input_files}
        writes = {file: sizes[file] for file in task.output_files}
        jobs.append(Job(task.id, cycles, parents[task.id], reads, writes))
    notes = speeds.build_notes()
    if unused := [file for file in sizes if file not in used]:
        notes.append(f"A file that no task reads or writes is left out: {format_names(unused)}.")
    return jobs, notes


def _read_flat_jobs(document: Any, units: UnitSettings) -> tuple[list[Job], list[str]]:
    workflow = validate_record(_FlatWorkflow, document)
    tasks = workflow.tasks + workflow.jobs
    check_count(len(tasks), MAX_TASKS, "tasks")
    files = _resolve_flat_files(tasks)
    outputs = {name for each in files for name in each["output"]}
    has_file_flow = any(name in outputs for each in files for name in each["input"])
    parents, notes = _resolve_flat_parents(tasks, has_file_flow)
    speeds = _Speeds(workflow.machines or [], units)
    jobs = []
    for name, task, task_files in zip(parents, tasks, files, strict=True):
        runtime_s = task.runtime if task.runtime_in_seconds is None else task.runtime_in_seconds
        cycles = None if runtime_s is None else runtime_s * speeds.get_speed_hz(task)
        jobs.append(Job(name, cycles, parents[name], task_files["input"], task_files["output"]))
    if any(file.size_in_bytes is None for task in tasks for file in task.files):
        notes.append("A file's `size` is taken as bytes; some older instances mean kilobytes.")
    return jobs, speeds.build_notes() + notes


def _resolve_flat_files(tasks: Sequence[_FlatTask]) -> list[dict[str, dict[str, float]]]:
    """Per task and link, bytes by path and name. A file without a path has its name's only one."""
    paths: dict[str, set[str]] = {}
    for task in tasks:
        for file in task.files:
            if file.path:
                paths.setdefault(file.name, set()).add(file.path.rstrip("/"))
    resolved = []
    for task in tasks:
        by_link: dict[str, dict[str, float]] = {"input": {}, "output": {}}
        for file in task.files:
            size = file.size if file.size_in_bytes is None else file.size_in_bytes
            if size is None:
                raise InputError(f"file {file.name!r} of task {task.name!r} has no size")
            candidates = {file.path.rstrip("/")} if file.path else paths.get(file.name, set())
            name = f"{min(candidates)}/{file.name}" if len(candidates) == 1 else file.name
            by_link[file.link.lower()][name] = size
        resolved.append(by_link)
    return resolved


def _resolve_flat_parents(
    tasks: Sequence[_FlatTask], has_file_flow: bool
) -> tuple[dict[str, list[str]], list[str]]:
    """Parents by unique task name, in the order of `tasks`, and notes.

    Nextflow names a task after its process, and then `parents` and `children` name processes too.
    """
    name_counts = Counter(task.name for task in tasks)
    references = {other for task in tasks for other in task.parents + task.children}
    by_id = references <= {task.id for task in tasks}
    if len(name_counts) < len(tasks):
        names = [f"{task.name}_{task.id}" if task.id else task.name for task in tasks]
    else:
        by_id &= not references <= name_counts.keys()
        names = [(task.id if by_id else None) or task.name for task in tasks]
    matches: dict[str | None, list[str]] = {}
    for name, task in zip(names, tasks, strict=True):
        matches.setdefault(task.id if by_id else task.name, []).append(name)
    matches = {task.id: [name] for name, task in zip(names, tasks, strict=True)} | matches
    links, ambiguous, link_count = [], False, 0
    for name, task in zip(names, tasks, strict=True):
        relatives: tuple[list[str], list[str]] = ([], [])
        for resolved, stated in zip(relatives, (task.parents, task.children), strict=True):
            for reference in stated:
                others = matches.get(reference, [reference])
                is_process = not by_id and max(name_counts[reference], name_counts[task.name]) > 1
                is_process &= reference in name_counts
                ambiguous |= is_process
                resolved += [] if is_process and has_file_flow else others
            link_count += len(resolved)
            check_count(link_count, 2 * MAX_DEPENDENCIES, "or more parents and children")
        links.append((name, *relatives))
    outcome = "the files decide which of its tasks" if has_file_flow else "all of its tasks"
    note = f"A parent or child names a process with several tasks: {outcome} are meant."
    return _merge_dependencies(links), [note] if ambiguous else []


class _Speeds:
    """The clock of the machine that each task ran on."""

    def __init__(self, machines: list[_Machine], units: UnitSettings) -> None:
        self.reference_hz = units.reference_cpu_hz
        self.hz = {
            machine.node_name: mhz * 1e6
            for machine in machines
            if machine.cpu and (mhz := machine.cpu.speed_in_mhz or machine.cpu.speed)
        }
        self.mean_hz = [sum(self.hz.values()) / len(self.hz)] if self.hz else []
        self.measured_count = self.assumed_count = 0

    def get_speed_hz(self, run: _Run | _FlatTask) -> float:
        """A task that names no machine gets the mean of them all."""
        machines = run.machines or ([run.machine] if run.machine else [])
        speeds = (
            [self.hz[name] for name in machines if name in self.hz] if machines else self.mean_hz
        )
        if not speeds:
            self.assumed_count += 1
            return self.reference_hz
        self.measured_count += 1
        return sum(speeds) / len(speeds)

    def build_notes(self) -> list[str]:
        notes = ["Runtimes are seconds on one core, and sizes are bytes."]
        if self.measured_count:
            speeds = sorted({min(self.hz.values()), max(self.hz.values())})
            span = " to ".join(f"{hz / 1e9:g}" for hz in speeds)
            notes.append(
                f"The file's CPU speed, {span} GHz, is used for {self.measured_count:,} tasks."
            )
        if self.assumed_count:
            notes.append(
                f"The file has no CPU speed for {self.assumed_count:,} tasks; they get "
                f"{self.reference_hz / 1e9:g} GHz (reference_cpu_hz)."
            )
        return notes


def _merge_dependencies(tasks: Sequence[tuple[str, list[str], list[str]]]) -> dict[str, list[str]]:
    """A dependency holds if either endpoint states it."""
    parents: dict[str, list[str]] = {}
    for name, stated, _ in tasks:
        if name in parents:
            raise InputError(f"task {name!r} is defined twice")
        parents[name] = list(stated)
    for name, _, children in tasks:
        for child in children:
            if child not in parents:
                raise InputError(f"task {name!r} has unknown child {child!r}")
            parents[child].append(name)
    return parents


def _index_by_id[Value](pairs: Sequence[tuple[str, Value]], kind: str) -> dict[str, Value]:
    indexed: dict[str, Value] = {}
    for name, value in pairs:
        if indexed.setdefault(name, value) != value:
            raise InputError(f"{kind} {name!r} is defined twice, with different values")
    return indexed
