"""Validation of the records of a file against pydantic models."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from envs.common.errors import InputError, format_validation_error


def _coerce_name(value: Any) -> Any:
    if isinstance(value, bool | float):  # 1.10 and 1.1 would become the same name
        raise ValueError(f"the name {value} must be in quotes")
    return str(value) if isinstance(value, int) else value


def _coerce_names(value: Any) -> Any:
    if value is None:
        return []
    return [value] if isinstance(value, str | int) else value


Name = Annotated[str, Field(min_length=1), BeforeValidator(_coerce_name)]
Names = Annotated[list[Name], BeforeValidator(_coerce_names)]


class Record(BaseModel):
    """Part of one of our own formats: an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class ForeignRecord(BaseModel):
    """Part of another tool's format, which has more keys than a schedule needs."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_misspellings(cls, record: Any) -> Any:
        if isinstance(record, Mapping):
            for key in record:
                intended = _find_intended_key(cls, str(key))
                if intended is not None and intended not in record:
                    raise ValueError(f"unknown key {key!r}; did you mean {intended!r}?")
        return record


class CamelCaseRecord(ForeignRecord):
    model_config = ConfigDict(alias_generator=to_camel)


@lru_cache(maxsize=1024)
def _find_intended_key(model: type[BaseModel], key: str) -> str | None:
    known = [field.alias or name for name, field in model.model_fields.items()]
    if key in known:
        return None
    by_lower_case = {name.lower(): name for name in known}
    matches = get_close_matches(key[:100].lower(), by_lower_case, n=1, cutoff=0.75)
    return by_lower_case[matches[0]] if matches else None


def validate_record[Model: BaseModel](model: type[Model], record: Any) -> Model:
    try:
        return model.model_validate(record)
    except ValidationError as error:
        raise InputError(format_validation_error(error, record)) from None


def format_names(names: list[str], max_count: int = 3) -> str:
    """The first few of many names, for a message."""
    shown = ", ".join(repr(name) for name in names[:max_count])
    return shown if len(names) <= max_count else f"{shown} and {len(names) - max_count:,} more"
