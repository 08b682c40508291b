"""Validates the arguments of the scheduler's operations, once for Python, JSON lines and HTTP."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NamedTuple, cast

from pydantic import Field, create_model

from envs.common.fields import NonNegativeFloat, Settings, validate_model

Id = Annotated[str, Field(max_length=1000)]
Amount = Annotated[NonNegativeFloat, Field(le=1e21)]  # of cycles or bytes


class Operation(NamedTuple):
    request_model: type[Settings]
    description: str


OPERATIONS: dict[str, Operation] = {}


def register_operation[Method: Callable[..., Any]](method: Method) -> Method:
    """Add a method to `OPERATIONS`, and check its arguments against its annotations."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    fields: dict[str, Any] = {
        each.name: (each.annotation, ... if each.default is each.empty else each.default)
        for each in parameters
    }
    model = create_model(f"{method.__name__}_request", __base__=Settings, **fields)
    OPERATIONS[method.__name__] = Operation(model, inspect.getdoc(method) or "")
    positional_names = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]

    @wraps(method)
    def call_validated(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > len(positional_names):
            raise TypeError(f"{method.__name__} takes {len(positional_names)} positional arguments")
        values = dict(**dict(zip(positional_names, args, strict=False)), **kwargs)
        return method(self, **vars(validate_model(model, values)))

    return cast(Method, call_validated)
