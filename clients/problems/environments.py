"""Vector environments built from the `env` settings, and whole episodes stepped in parallel."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from clients.imports import import_object
from clients.problems.api_checks import ApiCheck, check_first_step
from clients.problems.spaces import MASK_KEY, MaskedObservations
from clients.settings import EnvSettings, SiteConfig
from envs.common.errors import InputError, add_error_context
from envs.control.dynamics import ScaledDynamics, compute_site_position

MAX_ENV_COUNT = 256  # in one vector environment
MAX_EPISODE_STEPS = 20_000  # for an environment that declares no time limit
VECTOR_KWARGS = ("vectorization_mode", "vector_kwargs")  # of `make_vec`, unknown to `make`

type PolicyFunction = Callable[[VectorEnv, Any], Any]  # (environments, observations) -> actions
type WrapperFactory = Callable[[gym.Env[Any, Any]], Any]

_checked_settings: set[str] = set()


class Step(NamedTuple):
    running: np.ndarray  # the environments whose first episode had not ended before this step
    rewards: np.ndarray
    terminated: np.ndarray
    observations: Any  # after this step


class RolloutEnv(VectorWrapper):
    """Seeds the global generators at `reset`, and attaches `info["action_mask"]` to observations.

    `close` restores the generators. `Spaces.encode_batch` takes either form of observations.
    """

    def __init__(self, env: VectorEnv, cleanup: ExitStack) -> None:
        super().__init__(env)
        self._cleanup = cleanup

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            _seed_global_generators(seed)
        observations, infos = self.env.reset(seed=seed, options=options)
        if MASK_KEY in infos:
            observations = MaskedObservations(observations, infos[MASK_KEY])
        return observations, infos

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        if MASK_KEY in result[4]:
            return MaskedObservations(result[0], result[4][MASK_KEY]), *result[1:]
        return result

    def close(self, **kwargs: Any) -> None:
        with self._cleanup:
            self.env.close(**kwargs)


def resolve_site_dynamics(site: SiteConfig) -> SiteConfig:
    """Replace `env.heterogeneity` by an innermost wrapper that gives this site its dynamics."""
    if not (heterogeneity := site.env.heterogeneity):
        return site
    position = compute_site_position(site.index, site.sites)
    path = f"{ScaledDynamics.__module__}:{ScaledDynamics.__name__}"
    wrappers = [{path: {"heterogeneity": heterogeneity, "position": position}}, *site.env.wrappers]
    env = site.env.model_copy(update={"wrappers": wrappers, "heterogeneity": 0.0})
    return site.model_copy(update={"env": env})


def open_vector_env(env: EnvSettings, count: int) -> closing[VectorEnv]:
    """The registered vector environment if there is one and no wrappers, else a SyncVectorEnv."""
    with ExitStack() as cleanup:
        cleanup.callback(random.setstate, random.getstate())
        cleanup.callback(np.random.set_state, np.random.get_state())
        if repr(env) not in _checked_settings:
            _check_api(env)
            _checked_settings.add(repr(env))
        return closing(RolloutEnv(_make_vector_env(env, count), cleanup.pop_all()))


def split_batch_sizes(episodes: int) -> list[int]:
    """The sizes of the vector environments that together run `episodes` episodes."""
    return [min(MAX_ENV_COUNT, episodes - start) for start in range(0, episodes, MAX_ENV_COUNT)]


def step_episodes(
    envs: VectorEnv, policy: PolicyFunction, rng: np.random.Generator
) -> Iterator[Step]:
    """One episode per environment. `Step.running` excludes the steps after an episode's end."""
    assert envs.spec is not None
    time_limit = envs.spec.kwargs.get("max_episode_steps") or envs.spec.max_episode_steps
    observations, _ = envs.reset(seed=int(rng.integers(2**31)))
    running = np.ones(envs.num_envs, np.bool_)
    for _ in range(max(time_limit or 0, MAX_EPISODE_STEPS)):
        observations, rewards, terminated, truncated, _ = envs.step(policy(envs, observations))
        yield Step(running, rewards, terminated, observations)
        running = running & ~(terminated | truncated)
        if not running.any():
            return
    raise InputError(
        f"an episode of {envs.spec.id} has not ended after {MAX_EPISODE_STEPS} steps; "
        "set env.kwargs.max_episode_steps"
    )


def compute_returns(
    env: EnvSettings, episodes: int, policy: PolicyFunction, rng: np.random.Generator
) -> np.ndarray:
    """The undiscounted return of each episode."""
    returns = []
    for count in split_batch_sizes(episodes):
        with open_vector_env(env, count) as envs:
            steps = step_episodes(envs, policy, rng)
            rewards = [np.where(step.running, step.rewards, 0) for step in steps]
        returns.append(np.sum(rewards, axis=0, dtype=np.float64))
    return np.concatenate(returns)


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _make_vector_env(env: EnvSettings, count: int) -> VectorEnv:
    assert env.id is not None
    # Modules and constructors may draw numbers before any `reset`, and an import runs only once.
    _seed_global_generators(0)
    if ":" in env.id:
        import_object(env.id.partition(":")[0], "env")
    wrappers = _load_wrappers(env)
    _seed_global_generators(0)
    options: dict[str, Any] = {"vectorization_mode": "sync"} if wrappers else {}
    with _report_construction_errors(f"env: cannot make {env.id}"):
        envs = gym.make_vec(env.id, count, wrappers=wrappers, **options | env.kwargs)
    if envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP) != AutoresetMode.NEXT_STEP:
        raise InputError(f"env: the vector form of {env.id} must autoreset at the next step")
    return envs


def _load_wrappers(env: EnvSettings) -> list[WrapperFactory]:
    """The factories of `env.wrappers`, innermost first."""
    factories: list[WrapperFactory] = []
    for entry in env.wrappers:
        for path, kwargs in ({entry: {}} if isinstance(entry, str) else entry).items():
            wrapper = import_object(path, "env.wrappers")
            if not (isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper)):
                raise InputError(f"env.wrappers: {path} must be a subclass of gymnasium.Wrapper")
            factories.append(partial(_apply_wrapper, path, partial(wrapper, **kwargs)))
    return factories


def _apply_wrapper(path: str, factory: WrapperFactory, env: gym.Env[Any, Any]) -> Any:
    with _report_construction_errors(f"env.wrappers: cannot apply {path}"):
        return factory(env)


@contextmanager
def _report_construction_errors(context: str) -> Iterator[None]:
    try:
        yield
    except (
        gym.error.Error,
        AssertionError,
        ImportError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{context}: {error}") from None


def _check_api(env: EnvSettings) -> None:
    """Reset and step a separate instance, so that the check changes no episode of a run."""
    with warnings.catch_warnings(action="ignore"), closing(_make_vector_env(env, 1)) as envs:
        assert env.id is not None and envs.spec is not None
        with add_error_context(f"env: {env.id}"):
            if envs.spec.kwargs["vectorization_mode"] == "vector_entry_point":
                check_first_step(envs)
                return
    # Gymnasium's own checker and TimeLimit fail on a wrong tuple without naming the rule.
    kwargs = {key: value for key, value in env.kwargs.items() if key not in VECTOR_KWARGS}
    kwargs |= {"max_episode_steps": -1, "disable_env_checker": True}
    single = gym.make(env.id, **kwargs)
    for wrap in _load_wrappers(env):
        single = wrap(ApiCheck(single, check_reward=False))
    checked = SyncVectorEnv([partial(ApiCheck, single, check_reward=True)])
    with closing(checked), add_error_context(f"env: {env.id}"):
        check_first_step(checked)
