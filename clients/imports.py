"""Users' own code, named as `module:attribute`."""

import pkgutil
from typing import Any

from envs.common.errors import InputError


def import_object(path: str, setting: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"{setting}: cannot import {path!r}: {error}") from None
