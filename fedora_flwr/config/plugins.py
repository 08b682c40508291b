"""A user's own modules are copied into the run directory, and workers import them there."""

import ast
import hashlib
import os
import pkgutil
import re
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import gymnasium

from envs.common.errors import InputError
from envs.readers.documents import read_document
from fedora_flwr.config.loading import list_config_names
from fedora_flwr.config.schema import Config
from fedora_flwr.errors import UserCodeError
from fedora_flwr.installation import PACKAGES

RESERVED = {*PACKAGES, *sys.stdlib_module_names}
MAIN_REMEDY = (
    "the workers are other processes, and cannot import what a script or a notebook defines. Move "
    "it to a file such as mine.py in the working directory (%%writefile in a notebook), and name "
    "it as mine:NAME"
)
_inactive_modules: dict[Path, dict[str, ModuleType]] = {}  # by directory, while it is not in use


def copy_modules(config: Config, target: Path, excluded: Path | None = None) -> None:
    """Copy the local modules that the configuration names, and the local ones that they import.

    An existing `target` is left as it is: a resumed run continues with the code that it began with.
    Nothing is taken from the directory `excluded`.
    """
    if target.exists() or not (files := _find_local_files(config, excluded)):
        return
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as temporary_directory:
        staged = Path(temporary_directory) / target.name
        for relative, source in files.items():
            (staged / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, staged / relative)
        for package in staged.glob("*/"):
            if package.is_dir():
                (package / "__init__.py").touch()  # `use_modules` looks for it
        staged.rename(target)


@contextmanager
def use_modules(directory: Path) -> Iterator[None]:
    """The directory's modules take precedence inside this context, and are unloaded afterwards.

    So two runs in one process may each have a module of one name. Ours are never shadowed.
    An exception that passes through one of the modules gets that file and line in its message.
    """
    names = {module.name for module in pkgutil.iter_modules([str(directory)])} - RESERVED
    finder, shadowed = _Finder(directory, names), _unload_modules(names)
    sys.modules.update(_inactive_modules.get(directory, {}))
    sys.meta_path.insert(0, finder)
    sys.path.append(str(directory))  # for packages without __init__.py
    try:
        yield
    except Exception as error:
        location = _locate_error(error, directory)
        if not location or location in str(error):  # contexts may be nested
            raise
        if isinstance(error, InputError):
            raise InputError(f"{location}: {error}") from None
        raise UserCodeError(f"{location}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(directory))
        sys.meta_path.remove(finder)
        _inactive_modules[directory] = _unload_modules(names)
        sys.modules.update(shadowed)


def forget_modules(directory: Path) -> None:
    """The next `use_modules(directory)` imports the directory's files again."""
    _inactive_modules.pop(directory, None)


@contextmanager
def use_local_modules(config: Config, excluded: Path | None = None) -> Iterator[None]:
    """Exactly what a run that started now would be able to import."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy_modules(config, Path(temporary_directory) / "modules", excluded)
        with use_modules(Path(temporary_directory) / "modules"):
            yield


def use_run_modules(
    source: str | Path, config: Config, trust_code: bool = False
) -> AbstractContextManager[None]:
    """The modules for the stored policy `source`: its run's copies, or else the local files."""
    path = Path(source).expanduser().resolve()
    modules = (path if path.is_dir() else path.parent) / "modules"
    if not modules.is_dir():
        # A run's own files are not local ones, even if its configuration points to them.
        is_foreign_run = not trust_code and (modules.parent / "config.yaml").exists()
        return use_local_modules(config, modules.parent if is_foreign_run else None)
    if not trust_code:
        require_trusted_modules(modules, config)
    return use_modules(modules)


def require_trusted_modules(modules: Path, config: Config) -> None:
    """Refuse a run's modules unless this user stored them, or has identical files."""
    files = _list_files(modules)
    if not files or _get_trust_record(files).exists():
        return
    local = _find_local_files(config, excluded=modules.parent)
    if all(
        (path in local and content == local[path].read_bytes())
        or (path.name == "__init__.py" and not content)
        for path, content in files.items()
    ):
        return
    raise InputError(
        f"{modules} holds Python code that this user did not store there. Read it, then pass "
        "--trust-code (trust_code=True in Python) to import it"
    )


def _list_files(modules: Path) -> dict[Path, bytes]:
    """Every file that an import could read. `use_modules` ignores __pycache__."""
    return {
        path.relative_to(modules): path.read_bytes()
        for path in sorted(modules.rglob("*", recurse_symlinks=True))
        if path.is_file() and path.parent.name != "__pycache__"
    }


def _get_trust_record(files: dict[Path, bytes]) -> Path:
    digest = hashlib.sha256(repr([(str(path), data) for path, data in files.items()]).encode())
    home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return home / "fedora-flwr" / "trusted-modules" / digest.hexdigest()


def record_trusted_modules(modules: Path) -> None:
    if files := _list_files(modules):
        record = _get_trust_record(files)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()


def resolve_callables(value: Any) -> Any:
    """Replace each function or class in a mapping of overrides with its `module:name`.

    Keyword arguments are left alone: their recipient would get the text, not the object.
    """
    if isinstance(value, Mapping):
        return {
            key: item if {"kwargs", "options"} & {*str(key).split(".")} else resolve_callables(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [resolve_callables(item) for item in value]
    if not callable(value):
        return value
    name = getattr(value, "__qualname__", "<object>")
    if "<" in name or value.__module__ == "__main__":
        raise InputError(
            f"cannot use {value!r}, which no module defines at its top level: {MAIN_REMEDY}"
        )
    return f"{value.__module__}:{name}"


def _locate_error(error: BaseException | None, directory: Path) -> str | None:
    """The innermost frame in `directory`, of `error` or of an exception that led to it."""
    location = None
    while error and not location:
        for frame in traceback.extract_tb(error.__traceback__):
            if (file := Path(frame.filename)).is_relative_to(directory):
                location = f"{file.relative_to(directory)}, line {frame.lineno}, in {frame.name}"
        error = error.__cause__ or error.__context__
    return location


class _Finder:
    def __init__(self, directory: Path, names: set[str]) -> None:
        self.directory, self.names = directory, names

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in self.names:
            return None
        spec = PathFinder.find_spec(name, path if "." in name else [str(self.directory)])
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _UncachedLoader(name, spec.loader.path)
        return spec


class _UncachedLoader(SourceFileLoader):
    """Ignores __pycache__, whose bytecode need not match the source that the user has read."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _unload_modules(names: set[str]) -> dict[str, ModuleType]:
    if not names:
        return {}
    loaded = [name for name in list(sys.modules) if _get_top_level_name(name) in names]
    return {name: sys.modules.pop(name) for name in loaded}


def _list_named_modules(config: Config) -> list[str]:
    """The top-level modules that the settings name. Refuses code in a script or a notebook."""
    wrappers = [[entry] if isinstance(entry, str) else entry for entry in config.env.wrappers]
    references = [
        ("reward", config.reward),
        ("strategy.rule", config.strategy.rule),
        ("strategy.compression", config.strategy.compression or ""),
        ("agent.kind", config.agent.kind),
        ("agent.network", config.agent.network or ""),
        ("env.id", config.env.id or ""),
        ("hooks", f"{config.hooks}:" if config.hooks else ""),
        *(("env.wrappers", path) for entry in wrappers for path in entry),
    ]
    modules = [(key, _get_top_level_name(path)) for key, path in references if ":" in path]
    if spec := gymnasium.registry.get(config.env.id or ""):
        entry_point = getattr(spec.entry_point, "__module__", None) or str(spec.entry_point)
        if _get_top_level_name(entry_point) == "__main__":
            modules.append(("env.id", "__main__"))
    for key, module in modules:
        if module == "__main__":
            raise InputError(f"{key} is defined in __main__: {MAIN_REMEDY}")
    return [module for _, module in modules]


def _find_local_files(config: Config, excluded: Path | None) -> dict[Path, Path]:
    """Each file, by its relative path among the copies."""
    if not (named := _list_named_modules(config)):
        return {}
    # sys.path[0] is the directory of a script that calls `train`.
    directories = [*_list_method_directories(config.method), Path.cwd(), Path(sys.path[0])]
    if excluded:
        directories = [path for path in directories if not path.resolve().is_relative_to(excluded)]
    for name in RESERVED.intersection(named):
        location = _find_module(name, directories)
        if location and not (location.parent / PACKAGES[0]).is_dir():
            raise InputError(
                f"{location}: Python or fedora-flwr has a module {name!r}; rename yours"
            )

    files, seen, pending = {}, set(RESERVED), named
    while pending:
        name = pending.pop()
        if name not in seen and (location := _find_module(name, directories)):
            for file in sorted(location.rglob("*.py")) if location.is_dir() else [location]:
                files[file.relative_to(location.parent)] = file
                pending += _list_imports(file)
        seen.add(name)
    return files


def _list_method_directories(method: str) -> list[Path]:
    """Of a method file, and of the files that it is based on."""
    if method in list_config_names("methods") or not Path(method).is_file():
        return []
    directory, base = Path(method).parent, str((read_document(Path(method)) or {}).get("base", ""))
    if base in list_config_names("methods"):
        return [directory]
    return [directory, *_list_method_directories(str(directory / base))]


def _find_module(name: str, directories: Sequence[Path]) -> Path | None:
    """As in Python, a directory with no __init__.py, such as wandb/, yields to an installed one."""
    if not name.isidentifier():
        return None
    for directory in directories:
        if (directory / name / "__init__.py").is_file():
            return directory / name
        if (directory / f"{name}.py").is_file():
            return directory / f"{name}.py"
    installed = PathFinder.find_spec(name)
    if name in RESERVED or (installed and installed.origin):
        return None
    return next(
        (directory / name for directory in directories if (directory / name).is_dir()), None
    )


def _list_imports(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return  # importing it reports the line
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (_get_top_level_name(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield _get_top_level_name(node.module)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+:[\w.]+", str(node.value)):
            yield _get_top_level_name(str(node.value))  # such as Gymnasium's entry_point


def _get_top_level_name(path: str) -> str:
    return path.partition(":")[0].partition(".")[0]
