import time
from pathlib import Path
from typing import Annotated

import typer

from fedora_flwr.cli.options import ConfigFile, OutputDirectory, Preset, Resume, TrustCode


def train(
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    preset: Preset = None,
    config: ConfigFile = None,
    output_directory: OutputDirectory = None,
    resume: Resume = False,
    federation: Annotated[
        Path | None,
        typer.Option(metavar="SERVER_BUNDLE", help="Train on this deployed federation's sites."),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Train a federation on Flower: in simulation, or on real sites."""
    start_time = time.time()
    from fedora_flwr.runtime import launcher

    launcher.train(
        overrides or [],
        preset=preset,
        config=config,
        out=output_directory,
        resume=resume,
        federation=federation,
        trust_code=trust_code,
        began=start_time,
    )
