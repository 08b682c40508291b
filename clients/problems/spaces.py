"""Gymnasium spaces as feature vectors, action masks, and discrete and continuous actions.

Every function works on batches, whose first axis is the environment.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from clients.policies.base import NetworkSpec
from envs.common.errors import InputError

MASK_KEY = "action_mask"
# Environments write "no bound" as the largest float32, and then `high - low` overflows.
MAX_ACTION_BOUND = float(np.finfo(np.float32).max) / 2
LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

type ActionDecoder = Callable[[np.ndarray, np.ndarray], Any]


class MaskedObservations(NamedTuple):
    """A batch of observations, with the masks from the same step's `info["action_mask"]`."""

    observations: Any
    action_masks: Any


def strip_action_masks(batch: Any) -> Any:
    """The observations exactly as the environment returned them."""
    return batch.observations if isinstance(batch, MaskedObservations) else batch


def encode_observations(space: Space[Any], batch: Any) -> np.ndarray:
    """[n, features]: numbers unchanged, and categorical variables one-hot."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.array(batch, np.float32).reshape(len(batch), -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, starts = _get_categories(space)
        indices = np.reshape(batch, (len(batch), -1)) - starts + sizes.cumsum() - sizes
        encoded = np.zeros((len(batch), sizes.sum()), np.float32)
        np.put_along_axis(encoded, indices, 1, axis=1)
        return encoded
    subspaces = _list_subspaces(space, "observation")
    return np.concatenate([encode_observations(each, batch[key]) for key, each in subspaces], 1)


def count_features(space: Space[Any]) -> int:
    return sum(spaces.flatdim(leaf) for leaf in _iterate_leaves(space, "observation"))


class Actions:
    """An action space as discrete heads, and continuous actions in [-1, 1].

    Each variable of a Discrete, MultiDiscrete or MultiBinary is one head. Heads and continuous
    actions are numbered depth first through Dict and Tuple spaces.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.continuous_count = 0
        self._head_sizes: list[int] = []
        self._decode = self._build_decoder(space)
        sizes = np.array(self._head_sizes, np.int64)
        # [heads, choices]. Heads are padded to one width, and the padding is always masked.
        self.choice_mask = np.arange(sizes.max(initial=0)) < sizes[:, None]
        self._single_batch_space = batch_space(space, 1)

    def __call__(self, discrete_actions: np.ndarray, continuous_actions: np.ndarray) -> Any:
        """[n, heads] and [n, continuous_count] -> the actions of a vector environment"""
        return self._decode(discrete_actions, continuous_actions)

    def unbatch(self, batch: Any) -> Any:
        """The action in a batch of size 1."""
        return next(iterate(self._single_batch_space, batch))

    def _build_decoder(self, space: Space[Any]) -> ActionDecoder:
        if isinstance(space, spaces.Box):
            return self._build_continuous_decoder(space)
        if isinstance(space, LEAF_SPACES):
            return self._build_discrete_decoder(space)
        decoders = {
            key: self._build_decoder(each) for key, each in _list_subspaces(space, "action")
        }
        if isinstance(space, spaces.Dict):
            return lambda *actions: {key: decode(*actions) for key, decode in decoders.items()}
        return lambda *actions: tuple(decode(*actions) for decode in decoders.values())

    def _build_discrete_decoder(self, space: Any) -> ActionDecoder:
        sizes, starts = _get_categories(space)
        columns = slice(len(self._head_sizes), len(self._head_sizes) + len(sizes))
        self._head_sizes += sizes.tolist()
        shape, dtype = (-1, *space.shape), space.dtype
        return lambda discrete, _: (discrete[:, columns] + starts).reshape(shape).astype(dtype)

    def _build_continuous_decoder(self, space: spaces.Box) -> ActionDecoder:
        if not np.issubdtype(space.dtype, np.floating):
            raise InputError(f"the action space {space} needs a float dtype; or use MultiDiscrete")
        wide_dtype = np.promote_types(space.dtype, np.float32)
        low, high = space.low.astype(wide_dtype), space.high.astype(wide_dtype)
        if not (np.abs([low, high]) < MAX_ACTION_BOUND).all():
            raise InputError(
                f"the action space {space} needs finite bounds, and the largest float32 counts as "
                "infinite; set `low` and `high` to the range in which actions are to be explored"
            )
        columns = slice(self.continuous_count, self.continuous_count + low.size)
        self.continuous_count += low.size
        shape, width = (-1, *space.shape), high - low

        def decode(_: np.ndarray, continuous: np.ndarray) -> np.ndarray:
            scaled = low + (continuous[:, columns].reshape(shape) + 1) / 2 * width
            return scaled.clip(low, high).astype(space.dtype)

        return decode


class Spaces:
    """An environment's observation space and action space, encoded for a policy."""

    def __init__(self, observations: Space[Any], actions: Space[Any]) -> None:
        self.observations, self.actions = observations, Actions(actions)
        choice_mask = self.actions.choice_mask
        self.network_spec = NetworkSpec(
            count_features(observations),
            len(choice_mask),
            choice_mask.size,
            self.actions.continuous_count,
        )
        self._choice_count = int(choice_mask.sum())
        self._observes_mask = (
            isinstance(observations, spaces.Dict) and MASK_KEY in observations.spaces
        )

    def encode_batch(self, batch: Any) -> tuple[np.ndarray, np.ndarray]:
        """Observations -> features [n, 1, features], action masks [n, heads, choices]"""
        masks = None
        if isinstance(batch, MaskedObservations):
            batch, masks = batch
        if self._observes_mask:
            masks = batch[MASK_KEY]
        features = encode_observations(self.observations, batch)[:, None]
        return features, self._encode_masks(masks, len(features))

    def stack_observation(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """One observation and its `info`, as a batch of size 1 for `encode_batch`."""
        empty: Any = create_empty_array(self.observations, 1)
        batch = concatenate(self.observations, [observation], empty)
        if not info or info.get(MASK_KEY) is None:
            return batch
        return MaskedObservations(batch, _flatten_mask(self.actions.space, info[MASK_KEY])[None])

    def _encode_masks(self, masks: Any, count: int) -> np.ndarray:
        choice_mask = self.actions.choice_mask
        encoded = np.repeat(choice_mask[None], count, axis=0)
        if masks is None or not self._choice_count:
            return encoded
        flat = _flatten_masks(self.actions.space, masks, count)
        if flat.shape[1] != self._choice_count:
            raise InputError(
                f"{MASK_KEY} has {flat.shape[1]} entries, "
                f"but {self.actions.space} has {self._choice_count} discrete choices"
            )
        encoded[:, choice_mask] = flat
        # Final observations often mask everything, and a softmax over no choice is NaN.
        return encoded | (choice_mask & ~encoded.any(axis=2, keepdims=True))


def _flatten_masks(space: Any, masks: Any, count: int) -> np.ndarray:
    """[count, choices], from a batch of flat masks or of masks structured like the action space."""
    if isinstance(masks, np.ndarray) and masks.dtype != object:
        return masks.reshape(count, -1)
    if isinstance(masks, np.ndarray):  # None where an environment's `info` had no mask
        rows = {i: _flatten_mask(space, mask) for i, mask in enumerate(masks) if mask is not None}
        flat = np.zeros((count, max(map(len, rows.values()))), np.bool_)
        for index, row in rows.items():
            flat[index] = row
        return flat
    return np.concatenate([_flatten_masks(*each, count) for each in _split_mask(space, masks)], 1)


def _flatten_mask(space: Any, mask: Any) -> np.ndarray:
    if isinstance(mask, Mapping | tuple):
        return np.concatenate([_flatten_mask(*each) for each in _split_mask(space, mask)])
    return np.ravel(mask)


def _split_mask(space: Any, mask: Any) -> list[tuple[Any, Any]]:
    """The subspaces and their masks, of a dict or tuple mask as `Space.sample` takes it."""
    if isinstance(mask, Mapping):
        keys = space.keys() if isinstance(space, spaces.Dict) else ()
        pairs = [(space[key], mask.get(key)) for key in keys]
    elif isinstance(space, spaces.Tuple):
        pairs = list(zip(space, mask, strict=False))
    else:
        pairs = [(space, each) for each in mask]
    pairs = [pair for pair in pairs if not (isinstance(pair[0], spaces.Box) or pair[1] is None)]
    if not pairs:
        raise InputError(f"{MASK_KEY} does not have the structure of the action space {space}")
    return pairs


def _list_subspaces(space: Space[Any], role: str) -> list[tuple[Any, Space[Any]]]:
    if isinstance(space, spaces.Dict) and len(space):
        return list(space.items())
    if isinstance(space, spaces.Tuple) and len(space):
        return list(enumerate(space))
    raise InputError(
        f"the {role} space {space} is not supported; use Box, Discrete, MultiDiscrete, "
        "MultiBinary, or a Dict or Tuple of them"
    )


def _iterate_leaves(space: Space[Any], role: str) -> Iterator[Space[Any]]:
    if isinstance(space, LEAF_SPACES):
        yield space
    else:
        for _, subspace in _list_subspaces(space, role):
            yield from _iterate_leaves(subspace, role)


def _get_categories(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each categorical variable's number of values, and its first value."""
    if isinstance(space, spaces.MultiBinary):
        count = spaces.flatdim(space)
        return np.full(count, 2), np.zeros(count, np.int64)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).astype(np.int64), np.ravel(space.start).astype(np.int64)
