"""From files, directories and globs to a list of files."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from envs.common.errors import InputError

DOCUMENTATION_NAME = re.compile(
    r"(licen[cs]e|copying|notice|readme|changelog|authors|citation)([-_.].*)?", re.IGNORECASE
)
DATA_SUFFIXES = {".json", ".yaml", ".yml", ".xml", ".dax", ".dot", ".gv", ".csv", ".tsv"}
DATA_SUFFIXES |= {".graphml", ".gml", ".stg", ".jsonl"}
DOCUMENTATION_SUFFIXES = {".md", ".rst", ".pdf", ".png", ".jpg", ".jpeg", ".svg", ".html"}


def find_files(patterns: str | Path | Iterable[str | Path]) -> list[Path]:
    """Every file once, sorted. Directories are searched to any depth."""
    if isinstance(patterns, str | Path):
        patterns = [patterns]
    files = {file.resolve(): file for pattern in patterns for file in _expand_pattern(str(pattern))}
    return sorted(files.values())


def _expand_pattern(pattern: str) -> list[Path]:
    if not pattern.strip():
        raise InputError("a file name is empty")
    path = Path(pattern).expanduser()
    if path.exists() and not path.is_dir():
        return [path]
    # Path.glob takes no absolute pattern.
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = [
        file
        for match in matches
        for file in (_list_visible_files(match) if match.is_dir() else [match])
        if not _is_documentation(file)
    ]
    if not files:
        message = "the directory has no data files" if path.is_dir() else "no file matches"
        raise InputError(f"{pattern}: {message}")
    return files


def _list_visible_files(directory: Path) -> list[Path]:
    return [
        path
        for path in directory.rglob("*")
        if not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]


def _is_documentation(path: Path) -> bool:
    """A file with a data suffix never is: license_plate.json is an application."""
    suffix = path.suffix.lower()
    if suffix in DATA_SUFFIXES:
        return False
    return suffix in DOCUMENTATION_SUFFIXES or DOCUMENTATION_NAME.fullmatch(path.name) is not None
