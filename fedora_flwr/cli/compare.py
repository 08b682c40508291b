from typing import Annotated

import typer

from fedora_flwr.cli.options import (
    ConfigFile,
    OutputDirectory,
    Preset,
    Resume,
    TrustCode,
    split_settings,
)


def compare(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="METHOD... [KEY=VALUE]...")
    ] = None,
    seed_count: Annotated[
        int | None, typer.Option("--seeds", metavar="N", help="Default: 3.")
    ] = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=a,b,c", help="Compare at each value.")
    ] = None,
    preset: Preset = None,
    config: ConfigFile = None,
    output_directory: OutputDirectory = None,
    resume: Resume = False,
    trust_code: TrustCode = False,
) -> None:
    """Train methods with the same seeds, episodes and budget, and compare them."""
    from fedora_flwr.experiments import comparison

    methods, overrides = split_settings(arguments)
    comparison.compare(
        methods,
        overrides,
        seed_count=seed_count,
        vary=vary or [],
        preset=preset,
        config=config,
        output_directory=output_directory,
        resume=resume,
        trust_code=trust_code,
    )
