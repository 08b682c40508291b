"""Pegasus DAX 2 and 3 (XML)."""

from dataclasses import replace
from xml.etree.ElementTree import Element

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
from envs.readers.records import ForeignRecord, Name, validate_record
from envs.readers.units import UnitSettings

# The schema's other elements say how to run a job, and hold no work, data or order.
TOP_ELEMENTS = {
    *("job", "child", "file", "filename", "executable", "transformation", "invoke", "metadata")
}
JOB_ELEMENTS = {"uses", "argument", "profile", "stdin", "stdout", "stderr", "invoke", "metadata"}


class _Job(ForeignRecord):
    id: Name
    runtime: str | None = None


class _Use(ForeignRecord):
    file: Name
    link: Link = "none"
    size: str | None = None


def read_dax(root: Element, name: str, units: UnitSettings) -> LoadedApplication:
    """`root` has had its namespaces removed."""
    elements = [child for child in _list_children(root, TOP_ELEMENTS) if child.tag == "job"]
    check_count(len(elements), MAX_TASKS, "tasks")
    catalog = TransformationCatalog()
    for element in (*root.findall("executable"), *root.findall("transformation")):
        catalog.add_entry(*_get_transformation_key(element), _collect_properties(element))
    sizes = {
        file.get("name", ""): find_size(file.get("name", ""), _collect_properties(file))
        for file in root.findall("file")
    }
    jobs = []
    for position, element in enumerate(elements, 1):
        with add_error_context(f"job {element.get('id', position)!r}"):
            jobs.append(_read_job(element, catalog))
    dependencies = []
    for child in root.findall("child"):
        with add_error_context(f"<child ref={child.get('ref', '')!r}>"):
            parents = _list_children(child, {"parent"})
        dependencies += [(parent.get("ref", ""), child.get("ref", "")) for parent in parents]
    loaded = build_pegasus_application(name, "dax", jobs, dependencies, sizes, units)
    if root.get("jobCount", str(len(jobs))) == str(len(jobs)):
        return loaded
    note = f"jobCount says {root.get('jobCount')!r}, but the file has {len(jobs)} jobs."
    return replace(loaded, notes=(*loaded.notes, note))


def _read_job(element: Element, catalog: TransformationCatalog) -> PegasusJob:
    job_id = validate_record(_Job, element.attrib).id
    uses = []
    for child in _list_children(element, JOB_ELEMENTS):
        if child.tag == "uses":
            file = child.get("file", child.get("name"))  # DAX 2, DAX 3
            with add_error_context(f"file {file!r}"):
                use = validate_record(_Use, child.attrib | ({"file": file} if file else {}))
            uses.append(
                FileUse(use.file, use.link, find_size(use.file, _collect_properties(child)))
            )
    inherited = catalog.get_properties(*_get_transformation_key(element))
    return PegasusJob(job_id, find_runtime(_collect_properties(element), inherited), uses)


def _get_transformation_key(element: Element) -> tuple[str | None, str | None, str | None]:
    return element.get("namespace"), element.get("name"), element.get("version")


def _collect_properties(element: Element) -> Properties:
    """An attribute overrides a profile, which overrides metadata and a `pfn`'s profile."""
    entries = [entry for pfn in element.findall("pfn") for entry in pfn.findall("profile")]
    entries += [*element.findall("metadata"), *reversed(element.findall("profile"))]
    return {entry.get("key", ""): (entry.text or "").strip() for entry in entries} | element.attrib


def _list_children(element: Element, allowed_tags: set[str]) -> list[Element]:
    for child in element:
        if child.tag in ("dag", "dax"):
            raise InputError(f"<{child.tag}> {child.get('id')!r} is a sub-workflow; flatten it")
        if child.tag not in allowed_tags:
            raise InputError(f"unknown element <{child.tag}> in <{element.tag}>")
    return list(element)
