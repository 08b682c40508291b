"""Arguments that several commands share."""

import re
from pathlib import Path
from textwrap import fill, indent
from typing import Annotated

import typer

from fedora_flwr.config.catalog import DEFAULTS_FILE, PRETRAINED, list_config_names

PRESET_NAMES = ", ".join(list_config_names("presets"))
# After \b, Click does not wrap a paragraph, so no name or path is broken at a hyphen.
SETTINGS_HELP = "\n\n".join(
    f"\b\n{title}\n{indent(fill(text, 76, break_long_words=False, break_on_hyphens=False), '  ')}"
    for title, text in {
        "Methods (method=NAME):": ", ".join(list_config_names("methods")),
        "Presets (--preset NAME):": PRESET_NAMES,
        "Settings (KEY=VALUE) and their defaults:": str(DEFAULTS_FILE),
    }.items()
)

Preset = Annotated[str | None, typer.Option(metavar="NAME", help=f"One of {PRESET_NAMES}.")]
ConfigFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, as YAML.")]
OutputDirectory = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Default: a new directory in runs/.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Continue from the state in --out.")]
PolicyOption = Annotated[
    str, typer.Option(help=f"A run directory, a .safetensors file, a baseline or {PRETRAINED}.")
]
SiteOption = Annotated[
    int, typer.Option(help="The index of the site whose settings and policy apply.")
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Import the Python modules of somebody else's run.")
]
Json = Annotated[bool, typer.Option("--json", help="One JSON object per line.")]


def split_settings(arguments: list[str] | None) -> tuple[list[str], list[str]]:
    """The names and paths, and the KEY=VALUE overrides. An existing path may contain `=` too."""
    arguments = arguments or []
    overrides = [a for a in arguments if re.match(r"[\w.-]+=", a) and not Path(a).exists()]
    return [argument for argument in arguments if argument not in overrides], overrides
