"""Merges the layers of a configuration, and validates the result."""

from functools import reduce
from pathlib import Path

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from envs.common.errors import InputError
from envs.common.fields import validate_model
from fedora_flwr.config.catalog import DEFAULTS_FILE, PRETRAINED
from fedora_flwr.config.catalog import list_config_names as list_config_names
from fedora_flwr.config.layers import (
    Layer,
    Overrides,
    escape_interpolations,
    flatten_mapping,
    get_site_entries,
    merge_configs,
    parse_overrides,
    read_environment_layers,
    read_file_layer,
    read_method_layer,
    read_preset_layer,
)
from fedora_flwr.config.schema import Config
from fedora_flwr.runs.policy_file import read_policy

# These sections control how a run is executed and logged, not what it computes.
MUTABLE_ON_RESUME = ("wandb", "simulation", "federation", "device")


def load_config(
    preset: str | None = None,
    config: str | Path | None = None,
    overrides: Overrides = (),
    default_sites: int | None = None,
) -> Config:
    """`overrides` is KEY=VALUE strings, or a mapping whose keys may be dotted.

    Later layers win: the defaults, the environment's, `preset`, the `agent` section of the `init`
    policy, the method, the file `config`, `overrides`.
    """
    defaults, preset_layer = read_file_layer(DEFAULTS_FILE), read_preset_layer(preset)
    explicit = _read_explicit_layer(config, overrides)
    if default_sites:
        explicit.setdefault("sites", default_sites)
    explicit = _merge_method_layer(explicit, defaults["method"])

    def merge_layers(inherited: Layer) -> Config:
        requested = reduce(merge_configs, [preset_layer, inherited, explicit])
        site_count = {"sites": len(entries)} if (entries := get_site_entries(requested)) else {}
        layers = [defaults, *read_environment_layers(requested), site_count, requested]
        return resolve_config(reduce(merge_configs, layers))

    loaded = merge_layers({})
    # A missing policy is reported when the run is prepared.
    if loaded.init and (loaded.init == PRETRAINED or Path(loaded.init).exists()):
        return merge_layers({"agent": dump_config(read_policy(loaded.init).config)["agent"]})
    return loaded


def load_resume_config(
    stored: Config, preset: str | None, config: str | Path | None, overrides: Overrides
) -> Config:
    """The stored settings. Any that are specified again must agree with them.

    The defaults play no part, so a run still resumes after an upgrade has changed them.
    """
    preset_layer = read_preset_layer(preset)
    preset_layer.pop("sites", None)  # a deployed federation's site count replaces the preset's
    if stored.init:
        preset_layer.pop("agent", None)
    explicit = _read_explicit_layer(config, overrides)
    if preset or "method" in explicit:
        explicit = _merge_method_layer(explicit, stored.method)
    requested = resolve_config(reduce(merge_configs, [dump_config(stored), preset_layer, explicit]))
    before, after = flatten_mapping(stored.model_dump()), flatten_mapping(requested.model_dump())
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key) and key.partition(".")[0] not in MUTABLE_ON_RESUME:
            raise InputError(
                f"cannot resume with {key}={after.get(key)}: the run has {before.get(key)}. "
                "To continue with other settings, start a new run with init=THIS_RUN"
            )
    return requested


def resolve_config(values: Layer) -> Config:
    """Resolve OmegaConf's `${...}` references, and validate every key and every site."""
    try:
        resolved = OmegaConf.to_container(OmegaConf.create(values), resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    config = validate_model(Config, resolved)
    config.build_site_configs()
    return config


def apply_overrides(config: Config, overrides: Overrides) -> Config:
    """Unlike the overrides of `load_config`, these take precedence over `per_site` too."""
    values, layer = dump_config(config), parse_overrides(overrides)
    if "per_site" not in layer:
        for entry in values["per_site"]:
            for section in ("site", "channel", "workload"):
                if isinstance(layer.get(section), dict):
                    entry[section] = merge_configs(entry[section], layer[section])
            if isinstance(layer.get("env"), dict) and "kwargs" in layer["env"]:
                entry["env"] = merge_configs(entry["env"], {"kwargs": layer["env"]["kwargs"]})
    return resolve_config(merge_configs(values, layer))


def dump_config(config: Config) -> Layer:
    """Plain values that resolve to the same configuration again."""
    return escape_interpolations(config.model_dump(mode="json"))


def format_config(config: Config) -> str:
    return OmegaConf.to_yaml(dump_config(config))


def _read_explicit_layer(config: str | Path | None, overrides: Overrides) -> Layer:
    return merge_configs(
        read_file_layer(Path(config)) if config else {}, parse_overrides(overrides)
    )


def _merge_method_layer(layer: Layer, default_method: str) -> Layer:
    """`layer` on top of the file of the method that it names."""
    method_layer = read_method_layer(str(layer.get("method", default_method)))
    return merge_configs(method_layer, layer | {"method": method_layer["method"]})
