"""`@compiled`: Numba with a cache that is keyed by the source, not by where the source lies.

Numba's own cache misses whenever Flower unpacks the app to a new directory, and stays stale when
only a function that is called from another file has changed.
"""

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import InTreeCacheLocator

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # it would be one more inlined copy of each function to compile
    "_nrt": False,
}
# Compiled code never calls a reader, so a change there does not invalidate it.
_IMPORT = re.compile(rb"^from (envs(?!\.readers)[\w.]*) import", re.MULTILINE)
_ROOT = Path(__file__).parents[2]


@cache
def hash_sources(path: Path, root: Path = _ROOT) -> str:
    """Hash `path` and every module of `envs` that it imports, directly or transitively."""
    sources: dict[Path, bytes] = {}
    pending = [path]
    while pending:
        if (file := pending.pop()) in sources:
            continue
        sources[file] = file.read_bytes()
        for name in _IMPORT.findall(sources[file]):
            module = root.joinpath(*name.decode().split("."))
            pending.append(module / "__init__.py" if module.is_dir() else module.with_suffix(".py"))
    return hashlib.sha256(b"".join(sources.values())).hexdigest()[:16]


class SourceLocator(InTreeCacheLocator):
    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._cache_path = str(home / "fedora-flwr" / hash_sources(Path(file)))


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that works in place on the arrays that it is given.

    It cannot allocate: leaving out reference counts (`_nrt`) and inlining make passing a batch
    of a dozen arrays between small functions free.
    """
    return _compile_function(function, forceinline=True)


def compiled_out_of_line[Function: Callable[..., Any]](function: Function) -> Function:
    """`compiled` without forced inlining, for large code that would slow every caller's compile."""
    return _compile_function(function, forceinline=False)


def _compile_function[Function: Callable[..., Any]](
    function: Function, forceinline: bool
) -> Function:
    config: Any = numba.config  # its settings are made at run time, unseen by mypy
    users_choice = config.CACHE_LOCATOR_CLASSES
    config.CACHE_LOCATOR_CLASSES = f"{__name__}.SourceLocator,InTreeCacheLocator"
    try:
        return cast(Function, numba.njit(**_OPTIONS, forceinline=forceinline)(function))
    finally:
        config.CACHE_LOCATOR_CLASSES = users_choice
