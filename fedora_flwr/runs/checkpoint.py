"""checkpoint.safetensors: the server's state after a round.

Version 2 names an array `FIELD:NAME`, or `FIELD:CLIENT:NAME` in a field that is by client.
The array `history` holds the bytes of history.jsonl.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from clients.storage.files import read_arrays, write_arrays
from strategies.aggregators.base import AggregatorState
from strategies.protocol import Arrays, Metrics, Parameters, add_prefix, strip_prefix

ARRAY_FIELDS = ("model", "buffers", "frozen", "initial", "server_state", "best")
CLIENT_ARRAY_FIELDS = ("client_states", "best_client_models")
# JSON turns their integer keys into strings.
INDEXED_FIELDS = ("best_scores", "trained_rounds", "baselines", "test_results", "release_counts")


@dataclass
class Checkpoint:
    """All that the server needs to continue after `round`."""

    run_id: str = field(default_factory=lambda: uuid4().hex)
    round: int = 0
    model: Arrays = field(default_factory=dict)  # the shared parameters
    buffers: Arrays = field(default_factory=dict)
    frozen: Arrays = field(default_factory=dict)
    server_state: Arrays = field(default_factory=dict)  # the aggregator's
    client_states: dict[int, Arrays] = field(default_factory=dict)  # the aggregator's
    initial: Arrays = field(default_factory=dict)  # shared parameters and buffers, as is `best`
    best: Arrays = field(default_factory=dict)  # by validation score
    best_client_models: dict[int, Arrays] = field(default_factory=dict)  # version 1 only
    best_round: int = 0
    best_scores: dict[int, Metrics] = field(default_factory=dict)  # by site
    history: list[dict[str, Any]] = field(default_factory=list)
    trained_rounds: dict[int, int] = field(default_factory=dict)  # the last, by client
    baselines: dict[int, dict[str, Metrics]] = field(default_factory=dict)  # by site; validation
    pretraining: dict[str, Any] = field(default_factory=dict)  # the GAT's metrics
    deployed_sites: list[str] = field(default_factory=list)  # with those added during the run
    is_final: bool = False  # the last validation is done, so `best` is the policy
    test_results: dict[int, dict[str, Any]] = field(default_factory=dict)  # by site
    release_counts: dict[int, int] = field(default_factory=dict)  # noisy updates, by client
    _history_lines: list[bytes] = field(default_factory=list, repr=False)

    def encode_history(self) -> bytes:
        """As JSON lines. Only the last entry can change, so the others are encoded once."""
        lines = self._history_lines
        del lines[-1:]
        lines += [f"{json.dumps(entry)}\n".encode() for entry in self.history[len(lines) :]]
        return b"".join(lines)

    def get_aggregator_state(self) -> AggregatorState:
        model = Parameters(self.model, self.buffers, self.frozen)
        return AggregatorState(model, self.server_state, self.client_states)

    def set_aggregator_state(self, state: AggregatorState) -> None:
        model = state.model
        self.model, self.buffers, self.frozen = model.shared, model.buffers, model.frozen
        self.server_state, self.client_states = state.server_state, state.client_states


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    fields = {key: value for key, value in vars(checkpoint).items() if "history" not in key}
    arrays: Arrays = {"history": np.frombuffer(checkpoint.encode_history(), np.uint8)}
    for name in ARRAY_FIELDS:
        arrays |= add_prefix(f"{name}:", fields.pop(name))
    for name in CLIENT_ARRAY_FIELDS:
        for client, client_arrays in fields.pop(name).items():
            arrays |= add_prefix(f"{name}:{client}:", client_arrays)
    write_arrays(path, "checkpoint", arrays, {"checkpoint": fields})


def read_checkpoint(path: Path, get_rule: Callable[[], str]) -> Checkpoint:
    """`get_rule` gives the run's `strategy.rule`, which version 1 needs to be interpreted."""
    arrays, details = read_arrays(path, "checkpoint")
    fields = details["checkpoint"]
    if details["version"] == 1:
        arrays, fields = _migrate_version_1(arrays, fields, get_rule())
    if "history" in arrays:
        fields["history"] = list(map(json.loads, arrays["history"].tobytes().splitlines()))
    for name in ARRAY_FIELDS:
        fields[name] = strip_prefix(f"{name}:", arrays)
    for name in CLIENT_ARRAY_FIELDS:
        fields[name] = {}
        for key, array in strip_prefix(f"{name}:", arrays).items():
            client, _, array_name = key.partition(":")
            fields[name].setdefault(int(client), {})[array_name] = array
    for name in INDEXED_FIELDS:
        fields[name] = {int(index): value for index, value in fields.get(name, {}).items()}
    return Checkpoint(**fields)


def _migrate_version_1(
    arrays: Arrays, fields: dict[str, Any], rule: str
) -> tuple[Arrays, dict[str, Any]]:
    """Version 1 has one `state`, and marks a client's arrays with the name prefix `site-N/`.

    Its `best_loss` is a mean cost over all sites, so the trainer scores the best model again.
    """
    key_patterns = {r"^state:": "server_state:"}
    if rule in ("scaffold", "local"):
        key_patterns = {
            r"^state:site-(\d+)/": r"client_states:\1:",
            r"^best:site-(\d+)/": r"best_client_models:\1:",
        }
    for pattern, replacement in key_patterns.items():
        arrays = {re.sub(pattern, replacement, key): array for key, array in arrays.items()}
    new_names = {"opponents": "baselines", "gat": "pretraining", "tests": "test_results"}
    fields = {new_names.get(key, key): value for key, value in fields.items() if key != "best_loss"}
    return arrays, fields | {"best_scores": {}}
