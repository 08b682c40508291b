"""Pegasus 5 workflows, in YAML or JSON."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from envs.common.errors import InputError, add_error_context
from envs.readers.limits import MAX_TASKS, check_count
from envs.readers.loaded import LoadedApplication
from envs.readers.pegasus import (
    FileUse,
    Link,
    PegasusJob,
    Properties,
    TransformationCatalog,
    build_pegasus_application,
    find_runtime,
    find_size,
)
from envs.readers.records import CamelCaseRecord, Name, Names, validate_record
from envs.readers.units import UnitSettings


class _Annotated(CamelCaseRecord):
    metadata: dict[Any, Any] | None = None
    profiles: dict[str, dict[Any, Any] | None] | None = None  # by namespace

    def collect_properties(self) -> Properties:
        return (self.metadata or {}) | ((self.profiles or {}).get("pegasus") or {})


class _Replica(CamelCaseRecord):
    lfn: Name
    size: Any = None
    metadata: dict[Any, Any] | None = None

    def find_size(self) -> float | None:
        size = (self.metadata or {}).get("size") if self.size is None else self.size
        return find_size(self.lfn, {"size": size})


class _Use(_Replica):
    type: Link


class _Job(_Annotated):
    id: Name
    type: str = "job"
    name: Any = None
    namespace: Any = None
    version: Any = None
    uses: list[_Use] | None = None


class _Transformation(_Annotated):
    name: Name
    namespace: Any = None
    version: Any = None
    sites: list[_Annotated] = Field(default_factory=list)


class _Dependency(CamelCaseRecord):
    id: Name
    children: Names


class _ReplicaCatalog(CamelCaseRecord):
    replicas: list[_Replica] = Field(default_factory=list)


class _TransformationCatalog(CamelCaseRecord):
    transformations: list[_Transformation] = Field(default_factory=list)


class _Workflow(_Annotated):
    jobs: list[_Job]
    job_dependencies: list[_Dependency] | None = None
    replica_catalog: _ReplicaCatalog = Field(default_factory=_ReplicaCatalog)
    transformation_catalog: _TransformationCatalog = Field(default_factory=_TransformationCatalog)


def read_pegasus_yaml(
    document: Mapping[str, Any], name: str, units: UnitSettings
) -> LoadedApplication:
    if isinstance(document["jobs"], list):
        check_count(len(document["jobs"]), MAX_TASKS, "tasks")
    workflow = validate_record(_Workflow, document)
    catalog = TransformationCatalog()
    for entry in workflow.transformation_catalog.transformations:
        for scope in (entry, *entry.sites):
            catalog.add_entry(
                entry.namespace, entry.name, entry.version, scope.collect_properties()
            )
    workflow_profiles = (workflow.profiles or {}).get("pegasus") or {}
    jobs = []
    for job in workflow.jobs:
        with add_error_context(f"job {job.id!r}"):
            if job.type != "job":
                raise InputError(f"its type is {job.type!r}, not 'job'; flatten a sub-workflow")
            inherited = catalog.get_properties(job.namespace, job.name, job.version)
            runtime_s = find_runtime(job.collect_properties(), inherited, workflow_profiles)
            uses = [FileUse(use.lfn, use.type, use.find_size()) for use in job.uses or ()]
        jobs.append(PegasusJob(job.id, runtime_s, uses))
    dependencies = [
        (parent.id, child)
        for parent in workflow.job_dependencies or ()
        for child in parent.children
    ]
    sizes = {replica.lfn: replica.find_size() for replica in workflow.replica_catalog.replicas}
    return build_pegasus_application(name, "pegasus", jobs, dependencies, sizes, units)
