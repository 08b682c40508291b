"""What the server and a site exchange: named arrays, and a little JSON beside them.

Nothing here can hold a task graph or a transition.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

type Arrays = dict[str, np.ndarray]
type Metrics = dict[str, float]
type ArrayGroups = dict[str, Arrays]  # by role; a message has one record for each


@dataclass(frozen=True)
class Parameters:
    """A model's arrays by role. Names are `network.layer.part`, and unique across the roles."""

    shared: Arrays = field(default_factory=dict)  # trained, and combined by the aggregator
    buffers: Arrays = field(default_factory=dict)  # not trained; combined by a weighted mean
    frozen: Arrays = field(default_factory=dict)  # never changed, so never uploaded

    def merge_roles(self) -> Arrays:
        return self.shared | self.buffers | self.frozen

    def replace_arrays(self, arrays: Arrays) -> Parameters:
        """Return a copy with the values that `arrays` has for shared arrays and buffers."""
        shared, buffers = (
            {name: arrays.get(name, array) for name, array in group.items()}
            for group in (self.shared, self.buffers)
        )
        return replace(self, shared=shared, buffers=buffers)

    def split_arrays(self, patterns: Sequence[str]) -> tuple[Parameters, Parameters]:
        """Return the arrays whose names match one of the shell-style `patterns`, and the others."""
        matching, others = Parameters(), Parameters()
        for role, arrays in vars(self).items():
            for name, array in arrays.items():
                is_match = any(fnmatchcase(name, pattern) for pattern in patterns)
                getattr(matching if is_match else others, role)[name] = array
        return matching, others

    def merge_arrays(self, other: Parameters) -> Parameters:
        """Return the arrays of both. Where both have a name, `other` wins."""
        return Parameters(*(arrays | getattr(other, role) for role, arrays in vars(self).items()))

    def to_groups(self, label: str) -> ArrayGroups:
        return {f"{label}-{role}": arrays for role, arrays in vars(self).items() if arrays}

    @classmethod
    def from_groups(cls, label: str, groups: ArrayGroups) -> Parameters:
        return cls(**{role: groups.get(f"{label}-{role}", {}) for role in cls.__annotations__})


@dataclass(frozen=True)
class RequestArrays:
    model: Parameters = field(default_factory=Parameters)
    initial: Parameters = field(default_factory=Parameters)  # with `finish`: the run's first model
    corrections: Arrays = field(default_factory=dict)  # SCAFFOLD's c - c_i
    compressed: Arrays = field(default_factory=dict)  # the shared arrays that `model` leaves out

    def to_groups(self) -> ArrayGroups:
        models = self.model.to_groups("model") | self.initial.to_groups("initial")
        return models | {"corrections": self.corrections, "compressed": self.compressed}

    @classmethod
    def from_groups(cls, groups: ArrayGroups) -> RequestArrays:
        model, initial = (Parameters.from_groups(label, groups) for label in ("model", "initial"))
        return cls(model, initial, groups.get("corrections", {}), groups.get("compressed", {}))


@dataclass(frozen=True)
class ReplyArrays:
    model: Parameters = field(default_factory=Parameters)  # without frozen or personal arrays
    gradients: Arrays = field(default_factory=dict)  # the mean raw gradient: SCAFFOLD's c_i+
    compressed: Arrays = field(default_factory=dict)  # y - x, in place of `model.shared`

    def to_groups(self) -> ArrayGroups:
        extras = {"gradients": self.gradients, "compressed": self.compressed}
        return self.model.to_groups("model") | extras

    @classmethod
    def from_groups(cls, groups: ArrayGroups) -> ReplyArrays:
        model = Parameters.from_groups("model", groups)
        return cls(model, groups.get("gradients", {}), groups.get("compressed", {}))


@runtime_checkable
class Compressor(Protocol):
    """It holds no state: a site compresses, and the server decompresses with another instance."""

    def compress(self, vector: np.ndarray) -> Arrays:
        """The arrays to send for a float32 vector."""

    def decompress(self, payload: Arrays, size: int) -> np.ndarray:
        """An approximation of that vector, which has `size` values."""


class _Payload(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants")


class Identity(_Payload):
    """A simulated node's reply to the server's first query."""

    site: int
    code: str  # a hash of the code that it runs
    simulated_sites: int


class Privacy(_Payload):
    """What a site does to its reply before it leaves. See strategies.privacy."""

    secure_aggregation: bool = False
    clipping_norm: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    noise_multiplier: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    planned_releases: int = 0  # the run's rounds in which a site uploads an update
    weight: float | None = None  # the site's, in a secure sum; None: its replay's size

    @property
    def is_enabled(self) -> bool:
        return self.secure_aggregation or self.noise_multiplier is not None


class Request(_Payload):
    """`prepare`: describe the agent, score the baselines. `round`: validate and train the model.

    `finish`: test the final policy.
    """

    kind: Literal["prepare", "round", "finish"]
    run_id: str = Field(pattern=r"^\w+$")  # a deployed site names a directory after it
    code: str = ""  # the hash of the server's code; a site with other code refuses
    sites: list[dict[str, Any]]  # settings; several only for a centralized learner
    directory: str = ""  # for the site's state; a deployed site ignores it and uses its own
    modules: str = ""  # the directory of the user's own modules, likewise
    round: int = 0
    trained_round: int = 0  # the last round in which the server used this site's update
    train: bool = False
    validate_model: bool = False
    mu: float = 0.0
    is_personalized: bool = False  # the site selects, and in the end tests, a model of its own
    personal_parameters: list[str] = []  # patterns of the arrays that stay on the site this round
    compression: str | None = None
    compression_options: dict[str, Any] = {}
    privacy: Privacy = Privacy()
    evaluate_baselines: bool = False  # the site missed `prepare`, so it does that in this round
    method: dict[str, Any] = {}  # `method` and `strategy`, for a deployed site's policy file


class Promotion(_Payload):
    """Whether a deployed site has put the final policy into service."""

    promoted: bool
    reason: str = Field(pattern=r"^[ -~]{0,200}$")  # the server prints it
    validation: dict[str, Metrics]  # of the `new` policy, and of the `current` one if it was scored


class Failure(_Payload):
    """In place of a reply."""

    model_config = ConfigDict(frozen=True)

    reason: str
    is_bad_input: bool = False  # a person must correct the site's settings, files or installation


class Reply(_Payload):
    """Summary metrics. Each list has an entry per site of the request."""

    network_spec: dict[str, Any] = {}
    notes: list[str] = []  # units assumed and scaling; only in simulation
    baselines: list[dict[str, Metrics]] = []  # their scores, by name
    scores: list[Metrics] = []  # of the model as it was received
    training: Metrics = {}
    steps: dict[str, int] = {}  # optimiser steps in this round, per network
    transitions: int = 0  # in the replay buffer
    settings: str = ""  # a deployed site's fingerprint of what its test episodes depend on
    best_round: int | None = None  # of the site's own model, with `finish`
    promotion: Promotion | None = None  # a deployed site's, with `finish`


def describe_code_mismatch(local_hash: str, server_hash: str) -> str:
    return (
        f"it runs other code than the server ({local_hash}, not {server_hash}). "
        "Install the same version everywhere"
    )


def get_objective(metrics: Metrics) -> float:
    """The ranking metric, with the sign that makes lower better."""
    return metrics["composite"] if "composite" in metrics else -metrics["return"]


def compress_arrays(compressor: Compressor, arrays: Arrays) -> Arrays:
    """The arrays are compressed as one vector, in the order of their names."""
    vector = np.concatenate([arrays[name].ravel() for name in sorted(arrays)])
    return {name: np.asarray(array) for name, array in compressor.compress(vector).items()}


def decompress_arrays(compressor: Compressor, payload: Arrays, template: Arrays) -> Arrays:
    """Return arrays with the names and shapes of `template`."""
    names = sorted(template)
    ends = np.cumsum([template[name].size for name in names])
    vector = np.asarray(compressor.decompress(payload, int(ends[-1])), np.float32)
    parts = zip(names, np.split(vector, ends[:-1]), strict=True)
    return {name: part.reshape(template[name].shape) for name, part in parts}


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def strip_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names have this prefix, without it."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def get_network_name(name: str) -> str:
    return name.partition(".")[0]
