"""The project's own application format, in JSON or YAML."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from envs.common.fields import NonNegativeFloat
from envs.model.application import Application, Item
from envs.readers.assembly import TaskSpec, assemble_application
from envs.readers.limits import MAX_TASKS, check_count
from envs.readers.loaded import LoadedApplication
from envs.readers.records import Name, Names, Record, validate_record
from envs.readers.units import UnitSettings
from envs.readers.yaml_loader import format_yaml

NATIVE_NOTE = "Work is in cycles and data in bytes, as written."


class _Task(Record):
    name: Name
    cycles: NonNegativeFloat
    input_bytes: NonNegativeFloat | None = None
    output_bytes: NonNegativeFloat | None = None
    after: Names = Field(default_factory=list)
    allowed_on: Annotated[Names, Field(min_length=1)] | None = None


class ItemRecord(Record):
    name: Name
    size_bytes: NonNegativeFloat
    producer: Name | None = None
    consumers: Names = Field(default_factory=list)
    result: bool | None = None  # None: it is a result if a task produces it and none reads it

    def build_item(self) -> Item:
        is_result = (
            bool(self.producer and not self.consumers) if self.result is None else self.result
        )
        consumers = tuple(dict.fromkeys(self.consumers))
        return Item(self.name, self.size_bytes, self.producer, consumers, is_result)


class _Application(Record):
    name: Name | None = None
    description: str | None = None
    tasks: list[_Task]
    items: list[ItemRecord] = Field(default_factory=list)


def read_native(document: Mapping[str, Any], name: str, units: UnitSettings) -> LoadedApplication:
    if isinstance(tasks := document.get("tasks"), list):
        check_count(len(tasks), MAX_TASKS, "tasks")
    record = validate_record(_Application, document)
    application, _ = assemble_application(
        record.name or name,
        [TaskSpec(**dict(task)) for task in record.tasks],
        items=[item.build_item() for item in record.items],
    )
    return LoadedApplication(application, "native", (NATIVE_NOTE,))


def to_native(application: Application) -> dict[str, Any]:
    """A native document that reads back as an equal application."""
    tasks = []
    for task in application.tasks:
        record: dict[str, Any] = {"name": task.name, "cycles": float(task.cycles)}
        if task.after:
            record["after"] = list(task.after)
        if task.allowed_on is not None:
            record["allowed_on"] = list(task.allowed_on)
        tasks.append(record)
    items = [
        {
            "name": item.name,
            "size_bytes": float(item.size_bytes),
            "producer": item.producer,
            "consumers": list(item.consumers),
            "result": item.result,
        }
        for item in application.items
    ]
    return {"name": application.name, "tasks": tasks, "items": items}


def write_application(application: Application, path: str | Path) -> None:
    """Writes JSON if the name ends in .json, and YAML otherwise."""
    document = to_native(application)
    if Path(path).suffix.lower() == ".json":
        text = json.dumps(document, indent=1, ensure_ascii=False) + "\n"
    else:
        text = format_yaml(document)
    Path(path).write_text(text, encoding="utf-8")
