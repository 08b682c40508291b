"""The interface between a problem and whatever selects its actions. NumPy only."""

from typing import NamedTuple, Protocol

import numpy as np

from clients.policies.graphs import GraphBatch


class NetworkSpec(NamedTuple):
    """The sizes of a problem's observations and actions.

    An observation is an array [rows, features]. With `per_placement` it has a row for each
    placement, and one head chooses among the outputs of all the rows. Otherwise it has one row,
    whose outputs are divided among the heads.
    """

    feature_count: int
    head_count: int = 0  # discrete actions per step
    output_count: int = 0  # discrete outputs per row
    continuous_count: int = 0  # continuous actions per step, each in [-1, 1]
    critic_count: int = 2  # 1 turns TD3 into DDPG
    per_placement: bool = False
    has_value_network: bool = False  # for fine-tuning; acting does not need it
    embedding_size: int = 0  # the last features of a row, if a trained graph encoder fills them
    image_shape: tuple[int, ...] = ()  # if the features are the pixels of an image, from 0 to 255
    feature_names: tuple[str, ...] = ()

    @property
    def actor_input_count(self) -> int:
        """Actors and critics see the discrete action: its row, or a one-hot vector per head."""
        return self.feature_count + (0 if self.per_placement else self.output_count)

    @property
    def scores_rows(self) -> bool:
        """Whether the discrete action is a choice among the rows of an observation."""
        return self.per_placement and self.head_count > 0

    def get_network_inputs[Array](self, observations: Array) -> Array:
        """[batch, rows, features] -> the same with `scores_rows`, otherwise [batch, features]."""
        return observations if self.scores_rows else observations[:, 0]  # type: ignore[index]


class Actions(NamedTuple):
    discrete: np.ndarray  # [batch, heads]
    continuous: np.ndarray  # [batch, continuous actions], in [-1, 1]
    log_probs: np.ndarray  # [batch, 2]: of the discrete and of the continuous actions, or zeros


class Sampler(Protocol):
    """Draws exploratory actions from network outputs, and returns them with log-probabilities."""

    def sample_discrete(
        self, scores: np.ndarray, action_masks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """scores, action_masks [batch, heads, choices] -> [batch, heads], [batch]"""

    def sample_continuous(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """outputs [batch, actor outputs] -> [batch, continuous actions], [batch]"""


class Policy(Protocol):
    def select_actions(
        self, observations: np.ndarray, action_masks: np.ndarray, sampler: Sampler | None = None
    ) -> Actions:
        """observations [batch, rows, features], action_masks [batch, heads, choices].

        Without a sampler the actions are deterministic.
        """

    def encode_graphs(self, graphs: GraphBatch) -> np.ndarray:
        """Return the task embeddings [nodes, embedding]; only for a policy with a graph encoder."""


def build_actor_inputs(
    spec: NetworkSpec, observations: np.ndarray, discrete_actions: np.ndarray
) -> np.ndarray:
    """Return [batch, spec.actor_input_count]."""
    if not spec.head_count:
        return observations[:, 0]
    count = len(observations)
    if spec.per_placement:
        return observations[np.arange(count), discrete_actions[:, 0] // spec.output_count]
    one_hot = np.eye(spec.output_count // spec.head_count, dtype=np.float32)[discrete_actions]
    return np.concatenate([observations[:, 0], one_hot.reshape(count, -1)], axis=1)
