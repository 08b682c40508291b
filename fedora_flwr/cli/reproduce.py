import pkgutil
from importlib import import_module
from typing import Annotated

import typer

from fedora_flwr.cli.options import OutputDirectory, Preset, Resume, TrustCode


def reproduce(
    paper: Annotated[str, typer.Argument(metavar="fedora|fdqn|federation")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    seed_count: Annotated[
        int | None, typer.Option("--seeds", metavar="N", min=1, help="Per method.")
    ] = None,
    preset: Preset = None,
    output_directory: OutputDirectory = None,
    resume: Resume = False,
    trust_code: TrustCode = False,
) -> None:
    """Run a paper's study or the control benchmark, and draw its figures."""
    from envs.common.errors import InputError
    from fedora_flwr.experiments import studies
    from fedora_flwr.runs.directory import create_run_directory

    names = [module.name for module in pkgutil.iter_modules(studies.__path__)]
    if paper not in names:
        raise InputError(f"unknown study {paper!r}; the studies are {', '.join(names)}")
    if resume and not output_directory:
        raise InputError("to resume, name the study's directory with --out")
    directory = output_directory or create_run_directory(f"reproduce-{paper}")
    directory = directory.expanduser().resolve()
    if directory.is_file() or (not resume and any(directory.glob("[!.]*"))):
        raise InputError(f"{directory} is not an empty directory; resume it, or choose another")
    request = studies.StudyRequest(
        directory, preset, overrides or [], seed_count, resume, trust_code
    )
    try:
        import_module(f"{studies.__name__}.{paper}").run_study(request)
    finally:
        if not output_directory and not any(directory.iterdir()):
            directory.rmdir()
