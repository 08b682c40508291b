"""The names of what the package ships. It imports no library, since `--help` reads it."""

from fedora_flwr.installation import ROOT

CONF = ROOT / "conf"
DEFAULTS_FILE = CONF / "default.yaml"
PRETRAINED = "pretrained"  # the shipped policy; a directory of this name is written ./pretrained


def list_config_names(directory: str) -> list[str]:
    """`directory` is methods, presets or environments."""
    return sorted(path.stem for path in (CONF / directory).glob("*.yaml"))
