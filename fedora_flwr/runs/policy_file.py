"""policy.safetensors: the parameters, with the configuration that gives them meaning.

Version 2 names an array `ROLE:NAME`, or `ROLE:site-N/NAME` if it belongs to one site's model.
Reading a policy imports none of a user's code.
"""

import re
import sys
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from clients.algorithms.registry import resolve_builtin_agent
from clients.policies.base import NetworkSpec
from clients.policies.layouts import initialize_parameters
from clients.policies.loading import FROZEN_ENCODER_PREFIX, has_only_mlps
from clients.policies.normalization import initialize_buffers
from clients.settings import LearningSettings
from clients.storage.files import read_arrays, write_arrays
from envs.common.errors import InputError, add_error_context
from envs.common.fields import validate_model
from fedora_flwr.config.catalog import PRETRAINED
from fedora_flwr.config.schema import Config
from fedora_flwr.installation import ROOT
from strategies.protocol import Arrays, Parameters, add_prefix, strip_prefix

POLICY_NAME = "policy.safetensors"
VERSION_1_SPEC_NAMES = {
    "features": "feature_count",
    "heads": "head_count",
    "outputs": "output_count",
    "controls": "continuous_count",
    "critics": "critic_count",
    "shared": "per_placement",
    "value": "has_value_network",
}


class StoredPolicy(NamedTuple):
    config: Config
    network_spec: NetworkSpec
    model: Parameters  # the global one; under the method `local`, only its frozen arrays
    site_models: Mapping[int, Parameters] = {}  # of a personalised run
    source: Path | None = None  # the file that it was read from

    def get_parameters(self, site: int | None = None) -> Parameters:
        """A site's own model. For None, the global one or, if there is none, that of site 0."""
        if site is not None and site in self.site_models:
            return self.site_models[site]
        if self.model.shared:
            return self.model
        if site is None:
            return self.get_parameters(0)
        raise InputError(f"this policy is one per site, and has none for site {site}")


def write_policy(path: Path, policy: StoredPolicy) -> None:
    models = {f"site-{site}/": model for site, model in policy.site_models.items()}
    arrays = add_prefix("frozen:", policy.model.frozen)
    for prefix, model in (models | {"": policy.model}).items():
        arrays |= add_prefix(f"shared:{prefix}", model.shared)
        arrays |= add_prefix(f"buffers:{prefix}", model.buffers)
    details = {
        # A subclass of `Agent` acts as a built-in agent does, so the file does not name its module.
        "config": resolve_builtin_agent(policy.config).model_dump(mode="json"),
        "network_spec": policy.network_spec._asdict(),
    }
    write_arrays(path, "policy", arrays, details)


def read_policy(source: str | Path) -> StoredPolicy:
    """`source` is the file, a run directory, or `pretrained`."""
    path = locate_policy(source)
    if path.is_dir():
        path /= POLICY_NAME
        if is_missing(path):
            raise InputError(f"{path.parent} has no {POLICY_NAME}; has its run finished?")
    arrays, details = read_arrays(path, "policy")
    with add_error_context(f"{path}: damaged"):
        config = validate_model(Config, details.get("config"))
        try:
            if details["version"] == 1:
                arrays, details = _migrate_version_1(arrays, details)
            spec = TypeAdapter(NetworkSpec).validate_python(details["network_spec"])
        except AttributeError, KeyError, ValueError:
            raise InputError("it does not describe its networks") from None
        policy = StoredPolicy(config, spec, *_split_models(arrays, config.sites), path)
        for site in (None, *range(config.sites if policy.site_models else 0)):
            check_parameters(policy.get_parameters(site), spec, config)
    return policy


def locate_policy(source: str | Path) -> Path:
    if source != PRETRAINED:
        return Path(source).expanduser()
    # `flwr run` imports a copy of the source that has no weights, so the search goes on.
    candidates = [
        Path(root, "conf", f"{PRETRAINED}.safetensors") for root in (str(ROOT), *sys.path)
    ]
    return next((path for path in candidates if path.is_file()), candidates[0])


def is_missing(path: Path) -> bool:
    """Unlike `not path.exists()`, false for a path that this user may not examine."""
    try:
        path.expanduser().stat()
    except PermissionError:
        return False
    except OSError, ValueError:
        return True
    return False


def _migrate_version_1(arrays: Arrays, details: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    """Version 1 has no buffers and no feature names, and its GAT is always frozen."""
    renamed = {
        ("frozen:" if name.startswith(FROZEN_ENCODER_PREFIX) else "shared:") + name: array
        for name, array in arrays.items()
    }
    spec = {VERSION_1_SPEC_NAMES[key]: value for key, value in details["architecture"].items()}
    return renamed, {"network_spec": spec}


def _split_models(arrays: Arrays, site_count: int) -> tuple[Parameters, dict[int, Parameters]]:
    frozen = strip_prefix("frozen:", arrays)
    site_models = {
        site: Parameters(shared, strip_prefix(f"buffers:site-{site}/", arrays), frozen)
        for site in range(site_count)
        if (shared := strip_prefix(f"shared:site-{site}/", arrays))
    }
    arrays = {name: each for name, each in arrays.items() if not re.match(r"\w+:site-\d+/", name)}
    model = Parameters(strip_prefix("shared:", arrays), strip_prefix("buffers:", arrays), frozen)
    return model, site_models


def check_parameters(model: Parameters, spec: NetworkSpec, config: LearningSettings) -> None:
    """The shapes of a user's networks are checked only when those are built."""
    arrays, expected = model.merge_roles(), initialize_buffers(spec, config.agent)
    if has_only_mlps(spec, config.agent):
        expected |= initialize_parameters(spec, config.agent, np.random.default_rng(0))
    for name, array in expected.items():
        if name not in arrays or arrays[name].shape != array.shape:
            raise InputError(f"it has no {name} of shape {array.shape}")
    for name, array in arrays.items():
        if array.dtype != np.float32:
            raise InputError(f"{name} is {array.dtype}, not float32")
        if not np.isfinite(array).all():
            raise InputError(f"{name} is not finite")


def check_network_spec(stored: NetworkSpec, actual: NetworkSpec, config: LearningSettings) -> None:
    """Refuse a policy whose features or actions are not those of the problem at hand."""
    if not stored.feature_names:  # version 1
        actual = actual._replace(feature_names=(), image_shape=())
    if stored == actual:
        return
    if config.env.id:
        raise InputError(
            f"it was trained on {config.env.id} with other spaces than these"
            + _describe_feature_mismatch(stored, actual)
        )
    if not stored.per_placement and stored.feature_count != actual.feature_count:
        raise InputError("it is a flat policy, and works only at the size that it was trained for")
    difference = _describe_feature_mismatch(stored, actual) or (
        f": it reads {stored.feature_count}, not {actual.feature_count}"
    )
    raise InputError(f"its features differ from those that this version computes{difference}")


def _describe_feature_mismatch(stored: NetworkSpec, actual: NetworkSpec) -> str:
    pairs = zip_longest(stored.feature_names, actual.feature_names, fillvalue="nothing")
    for stored_name, actual_name in pairs:
        if stored_name != actual_name:
            return f": it reads {stored_name} in place of {actual_name}"
    return ""
