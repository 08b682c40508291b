"""A site's state on its own disk, by round.

Flower's own client state is lost on restart and dropped when it is large. Here each round leaves
two files that never change. A round starts from the newest earlier state, so repeating it is safe.
In a personalised run, a third file holds the site's best model so far.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clients.policies.graphs import GraphBatch
from clients.storage.buffers import Rollout
from clients.storage.files import PARTIAL_SUFFIX, read_arrays, write_arrays
from strategies.protocol import Arrays, Parameters, add_prefix, strip_prefix

LOCK_NAME = ".lock"
VERSION_1_ADAM_NAMES = {"adam_mean": "exp_avg", "adam_square": "exp_avg_sq", "adam_steps": "step"}
VERSION_1_COLUMN_NAMES = {
    "rows": "observations",
    "masks": "action_masks",
    "at": "observation_indices",
    "following": "next_observation_indices",
    "choices": "discrete_actions",
    "controls": "continuous_actions",
}


class SiteState(NamedTuple):
    algorithm: Arrays
    personal: Parameters  # the arrays of the model that stay on the site
    residual: Arrays  # what compression has left out of the updates so far


class BestModel(NamedTuple):
    model: Parameters
    round: int
    objective: float  # on the validation episodes; lower is better


class SiteStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.best_file = directory / "best.safetensors"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """A Ray worker that overran its round may still be running when another starts the next."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with (self.directory / LOCK_NAME).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def find_previous_round(self, round_index: int) -> int:
        """0 if the site has finished no earlier round."""
        return max((each for each in self._list_rounds("state") if each < round_index), default=0)

    def load_round(self, round_index: int) -> tuple[SiteState, dict[int, Rollout]]:
        """Return the state, and the replay buffer's rollouts by their round."""
        if not round_index:
            return SiteState({}, Parameters(), {}), {}
        arrays, details = read_arrays(self._get_path("state", round_index), "site state")
        if details["version"] == 1:
            arrays = {_migrate_state_name(name): array for name, array in arrays.items()}
        algorithm = {name: array for name, array in arrays.items() if ":" not in name.split(".")[0]}
        state = SiteState(algorithm, _unpack_parameters(arrays), strip_prefix("residual:", arrays))
        return state, self._read_rollouts(details["replay"])

    def save_round(
        self,
        round_index: int,
        state: SiteState,
        replay: dict[int, Rollout],
        previous_round: int,
        previous_replay: list[int],
    ) -> None:
        """Also keeps what a repeat of this round needs, and removes all else."""
        self.directory.mkdir(parents=True, exist_ok=True)
        if round_index in replay:
            columns = replay[round_index]._asdict()
            columns |= columns.pop("graphs")._asdict()
            write_arrays(self._get_path("experience", round_index), "experience", columns, {})
        details = {"replay": list(replay)}
        arrays = _pack_parameters(state.personal) | add_prefix("residual:", state.residual)
        path = self._get_path("state", round_index)
        write_arrays(path, "site state", state.algorithm | arrays, details)
        self._remove_except("state", {round_index, previous_round})
        self._remove_except("experience", {*replay, *previous_replay})
        for leftover in self.directory.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink(missing_ok=True)

    def load_best_model(self) -> BestModel | None:
        if not self.best_file.exists():
            return None
        arrays, details = read_arrays(self.best_file, "site state")
        return BestModel(_unpack_parameters(arrays), details["round"], details["objective"])

    def save_best_model(self, best: BestModel) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        details = {"round": best.round, "objective": best.objective}
        write_arrays(self.best_file, "site state", _pack_parameters(best.model), details)

    def remove_files(self) -> None:
        """The best model stays, since the final test may be repeated."""
        self._remove_except("state", set())
        self._remove_except("experience", set())
        (self.directory / LOCK_NAME).unlink(missing_ok=True)

    def _read_rollouts(self, rounds: list[int]) -> dict[int, Rollout]:
        return {kept: _read_rollout(self._get_path("experience", kept)) for kept in rounds}

    def _remove_except(self, kind: str, kept: set[int]) -> None:
        for round_index in set(self._list_rounds(kind)) - kept:
            self._get_path(kind, round_index).unlink(missing_ok=True)

    def _list_rounds(self, kind: str) -> list[int]:
        return [
            int(path.stem.split("-")[1]) for path in self.directory.glob(f"{kind}-*.safetensors")
        ]

    def _get_path(self, kind: str, round_index: int) -> Path:
        return self.directory / f"{kind}-{round_index}.safetensors"


def _pack_parameters(model: Parameters) -> Arrays:
    return {
        f"{role}:{name}": array
        for role, arrays in vars(model).items()
        for name, array in arrays.items()
    }


def _unpack_parameters(arrays: Arrays) -> Parameters:
    return Parameters(*(strip_prefix(f"{role}:", arrays) for role in vars(Parameters())))


def _migrate_state_name(name: str) -> str:
    network, _, field = name.partition(".")
    return f"optimizers.{network}.{VERSION_1_ADAM_NAMES[field]}"


def _read_rollout(path: Path) -> Rollout:
    arrays, details = read_arrays(path, "experience")
    if details["version"] == 1:
        columns: dict[str, Any] = {
            VERSION_1_COLUMN_NAMES.get(name, name): array for name, array in arrays.items()
        }
        count = len(arrays["rewards"])
        return Rollout(
            **columns,
            continuous_masks=np.ones(count, np.bool_),
            log_probs=np.zeros(count, np.float32),
        )
    graphs = GraphBatch._make(arrays.pop(name) for name in GraphBatch._fields)
    return Rollout(**arrays, graphs=graphs)
