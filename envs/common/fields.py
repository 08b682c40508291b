"""Validated value types, shared by settings and file formats."""

from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from envs.common.errors import InputError, format_validation_error

Value = TypeVar("Value")


def _coerce_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _coerce_range(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _check_ascending(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError(f"the range {list(pair)} must be [lowest, highest]")
    return pair


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number (got {value})")
    return value


Number = Annotated[float, BeforeValidator(_reject_boolean)]
NonNegativeInt = Annotated[int, BeforeValidator(_reject_boolean), Field(ge=0)]
PositiveInt = Annotated[NonNegativeInt, Field(gt=0)]
PositiveFloat = Annotated[Number, Field(gt=0)]
NonNegativeFloat = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
OneOrMore = Annotated[list[Value], BeforeValidator(_coerce_list)]
# A value per device or server. A shorter list repeats.
PerUnit = Annotated[OneOrMore[PositiveFloat], Field(min_length=1)]
Range = Annotated[
    tuple[Value, Value], BeforeValidator(_coerce_range), AfterValidator(_check_ascending)
]


class Settings(BaseModel):
    """Rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def declare_omittable(default: Any) -> Any:
    """A field that is not serialised at its default, so that adding it changes no fingerprint."""
    return Field(default, exclude_if=lambda value: value == default)


def validate_model[Model: BaseModel](model: type[Model], values: Any) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None
