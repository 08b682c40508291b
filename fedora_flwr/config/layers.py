"""Reads the unvalidated layers of a configuration: presets, methods, files and overrides."""

import copy
import glob
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from envs.common.errors import InputError
from envs.readers.documents import read_document
from fedora_flwr.config.catalog import CONF, DEFAULTS_FILE, PRETRAINED, list_config_names

type Layer = dict[str, Any]
type Overrides = Sequence[str] | Mapping[str, Any]

MAX_BASE_DEPTH = 10
ARRIVAL_SETTINGS = ("workload.arrival_rate_hz", "workload.history")
# Any of these settings activates conf/environments/round-robin.yaml.
ROUND_ROBIN_SETTINGS = [
    ("agent.order", "round_robin"),
    ("agent.outlook", True),
    ("agent.view", "flat"),
    ("site.timing", "serial"),
]


def merge_configs(base: Layer, layer: Layer) -> Layer:
    """Mappings merge key by key; any other value in `layer` replaces that in `base`."""
    return base | {
        key: merge_configs(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in layer.items()
    }


def flatten_mapping(values: Mapping[str, Any], separator: str = ".") -> Layer:
    """The leaves of nested mappings, each under its path."""
    leaves: Layer = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            nested = flatten_mapping(value, separator)
            leaves |= {f"{key}{separator}{path}": leaf for path, leaf in nested.items()}
        else:
            leaves[key] = value
    return leaves


def escape_interpolations(value: Any) -> Any:
    """Escape OmegaConf's `${` in every string of `value`."""
    match value:
        case dict():
            return {key: escape_interpolations(item) for key, item in value.items()}
        case list():
            return [escape_interpolations(item) for item in value]
        case str():
            return value.replace("${", r"\${")
    return value


def get_site_entries(layer: Layer) -> list[Any]:
    """The entries of `per_site`. A value of another type is left for validation to refuse."""
    entries = layer.get("per_site")
    return entries if isinstance(entries, list) else []


def get_method_name(method: str) -> str:
    """A built-in method's name, or the stem of a method file."""
    return Path(method).name.removesuffix(".yaml").removesuffix(".yml")


def parse_overrides(overrides: Overrides) -> Layer:
    layer: Layer = {}
    items = overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
    for key, value in items:
        nested: Any = copy.deepcopy(str(value) if isinstance(value, Path) else value)
        for part in reversed(key.split(".")):
            nested = {part: nested}
        layer = merge_configs(layer, nested)
    return _resolve_paths(layer, Path.cwd())


def read_file_layer(path: Path) -> Layer:
    layer = read_document(path) or {}
    if not isinstance(layer, dict):
        raise InputError(f"{path}: expected settings, as keys and values")
    return _resolve_paths(layer, path.resolve().parent)


def read_preset_layer(preset: str | None) -> Layer:
    if preset in (None, "", "default"):
        return {}
    if preset not in (presets := list_config_names("presets")):
        raise InputError(f"unknown preset {preset!r}; the presets are {', '.join(presets)}")
    return read_file_layer(CONF / "presets" / f"{preset}.yaml")


def read_method_layer(method: str, depth: int = 0) -> Layer:
    """A method file may name a `base` method, and overrides it."""
    methods = list_config_names("methods")
    path = CONF / "methods" / f"{method}.yaml" if method in methods else Path(method)
    if not path.is_file():
        raise InputError(f"method: {method!r} is neither a file nor one of {', '.join(methods)}")
    if depth > MAX_BASE_DEPTH:
        raise InputError(f"{path}: `base` is cyclic, or nested more than {MAX_BASE_DEPTH} deep")
    layer = read_file_layer(path)
    if base := str(layer.pop("base", "")):
        base_method = base if base in methods else str(path.parent / base)
        layer = merge_configs(read_method_layer(base_method, depth + 1), layer)
    return layer | {"method": method if method in methods else str(path.resolve())}


def read_method_algorithm(method: str) -> str:
    """The `agent.kind` that `method` selects; the default if its file can no longer be read."""
    with suppress(InputError):
        if kind := flatten_mapping(read_method_layer(method)).get("agent.kind"):
            return kind
    return read_file_layer(DEFAULTS_FILE)["agent"]["kind"]


def read_environment_layers(requested: Layer) -> list[Layer]:
    """The defaults of the environment or workload that `requested` selects. Later ones win.

    NAME.yaml applies to every algorithm, and NAME.KIND.yaml to one `agent.kind`.
    """
    env = requested.get("env")
    if isinstance(env, dict) and env.get("id"):
        names = ["gymnasium", env["id"]]
    else:
        entries = [each for each in (requested, *get_site_entries(requested)) if type(each) is dict]
        settings = [item for entry in entries for item in flatten_mapping(entry).items()]
        names = ["offloading"]
        if any(item in ROUND_ROBIN_SETTINGS for item in settings):
            names.append("round-robin")
        if any(value and key in ARRIVAL_SETTINGS for key, value in settings):
            names.append("arrivals")
    if kind := flatten_mapping(requested).get("agent.kind"):
        names += [f"{name}.{kind}" for name in names]
    available = list_config_names("environments")
    return [
        read_file_layer(CONF / "environments" / f"{name}.yaml")
        for name in names
        if name in available
    ]


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise InputError(f"{override!r}: a setting is written KEY=VALUE")
    if key.endswith("files") and not text.startswith("["):
        return key, text  # a glob such as *.json is not YAML
    if key in ("init", "workload.history") and text not in ("", "null"):
        return key, text  # a path such as 2024 is not a number
    try:
        values: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
    except yaml.YAMLError, OmegaConfBaseException:
        raise InputError(f"{key}: cannot parse the value {text!r}") from None
    return key, values["value"]


def _resolve_paths(layer: Layer, directory: Path) -> Layer:
    """Make paths absolute, in place, since Flower's processes have another working directory."""

    def resolve_path(value: Any, is_pattern: bool) -> Any:
        if isinstance(value, list):
            return [resolve_path(item, is_pattern) for item in value]
        if not isinstance(value, str | Path) or not str(value).strip():
            return value
        path, base = Path(value).expanduser(), str(directory)
        if is_pattern and not (directory / path).exists():
            base = glob.escape(base)  # the directory's own name may contain glob characters
        return str(escape_interpolations(base) / path)

    def resolve_setting(section: Any, *keys: str, is_pattern: bool = False) -> None:
        for key in keys[:-1]:
            section = section.get(key) if isinstance(section, dict) else None
        if isinstance(section, dict) and keys[-1] in section:
            section[keys[-1]] = resolve_path(section[keys[-1]], is_pattern)

    for entry in (layer, *get_site_entries(layer)):
        resolve_setting(entry, "workload", "files", is_pattern=True)
        resolve_setting(entry, "workload", "history")
        resolve_setting(entry, "channel", "trace", "files", is_pattern=True)
        resolve_setting(entry, "channel", "mobility", "files", is_pattern=True)
    if layer.get("init") != PRETRAINED:
        resolve_setting(layer, "init")
    method = layer.get("method")
    if isinstance(method, str) and method not in list_config_names("methods"):
        method_file = directory / Path(method).expanduser()
        layer["method"] = str(method_file) if method_file.is_file() else method
    return layer
