"""The comparisons that a study consists of, and the arguments that it stores for `--resume`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from clients.storage.files import write_atomically
from envs.common.fields import validate_model
from envs.readers.documents import read_document
from fedora_flwr.experiments.comparison import (
    Comparison,
    prepare_comparison,
    read_stored_design,
    resolve_trials,
)
from fedora_flwr.experiments.studies import StudyRequest

ARGUMENTS_FILE = ".study.json"


class StoredArguments(BaseModel):
    """A bare --resume starts a missing comparison with the original arguments."""

    preset: str | None = None
    overrides: list[str] = []
    seeds: int = 1


class ComparisonSpec(NamedTuple):
    methods: Sequence[str]
    preset: str | None
    config: Path | None = None
    vary: Sequence[str] = ()


def merge_stored_arguments(request: StudyRequest, default_seed_count: int) -> StoredArguments:
    path = request.output_directory / ARGUMENTS_FILE
    stored = StoredArguments(seeds=default_seed_count)
    if request.resume and path.exists():
        stored = validate_model(StoredArguments, read_document(path))
    return StoredArguments(
        preset=request.preset or stored.preset,
        overrides=[*stored.overrides, *request.overrides],
        seeds=request.seed_count or stored.seeds,
    )


def prepare_comparisons(
    request: StudyRequest, arguments: StoredArguments, specs: Mapping[str, ComparisonSpec]
) -> list[Comparison]:
    """`specs` is by directory name. All comparisons are validated before any is written."""
    resolved = []
    for name, (methods, preset, config, vary) in specs.items():
        directory = request.output_directory / name
        design = read_stored_design(directory, request.resume)
        seed_count, overrides = request.seed_count, request.overrides
        if not design.methods:
            seed_count, overrides = arguments.seeds, arguments.overrides
        elif not request.preset:
            preset, config = None, None
        design = design.merge_arguments(methods, seed_count, vary, preset, config, overrides)
        has_new_settings = bool(preset or config or overrides)
        trials = resolve_trials(design, directory, has_new_settings, request.trust_code)
        resolved.append((design, trials, directory))
    request.output_directory.mkdir(parents=True, exist_ok=True)
    write_atomically(
        request.output_directory / ARGUMENTS_FILE, arguments.model_dump_json().encode()
    )
    return [prepare_comparison(*each) for each in resolved]
