import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedora_flwr.cli.options import Json, split_settings

METAVAR = "FILE... [workload.units.KEY=VALUE | channel.trace.KEY=VALUE]..."


def inspect(
    arguments: Annotated[list[str], typer.Argument(metavar=METAVAR)],
    draw: Annotated[Path | None, typer.Option(metavar="FILE", help="PNG, SVG or PDF.")] = None,
    as_json: Json = False,
) -> None:
    """Describe application files or, with channel.trace settings, a link trace."""
    from envs.common.errors import InputError
    from envs.readers import load_applications
    from fedora_flwr.cli import inspection
    from fedora_flwr.config.loading import load_config

    patterns, overrides = split_settings(arguments)
    is_trace = any(override.startswith("channel.trace") for override in overrides)
    if is_trace:
        if draw:
            raise InputError("--draw draws an application, not a trace")
        # Paths bypass the override syntax, in which brackets and `${` have meanings.
        channel = load_config(
            overrides=[*overrides, *["channel.trace.files=."] * bool(patterns)]
        ).channel
        summary = inspection.summarize_trace(channel, patterns)
        print(json.dumps(summary) if as_json else inspection.format_trace_summary(summary))
        return
    if not patterns:
        raise InputError("name a file")
    files = load_applications(patterns, load_config(overrides=overrides).workload.units)
    if draw:
        if len(files.applications) > 1:
            raise InputError("--draw draws one file, with one application")
        from envs.plotting.graph import draw_application

        draw_application(files.applications[0], draw)
    for path, applications in files.loaded.items():
        for loaded in applications:
            summary = inspection.summarize_application(path, loaded)
            print(
                json.dumps(summary) if as_json else inspection.format_application_summary(summary)
            )
    for note in files.describe_skipped_files():
        print(note, file=sys.stderr if as_json else sys.stdout)
