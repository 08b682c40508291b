"""A policy that plans scenarios: a trained one or a heuristic. Imports neither Flower nor W&B."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from clients.algorithms.registry import build_equivalent_agent, build_policy
from clients.policies import base
from clients.problems.action_codecs import PolicyRunner
from clients.settings import AgentSettings
from envs.common.errors import InputError, add_error_context
from envs.model.scenario import Scenario
from envs.offloading.baselines.heuristics import HEURISTICS, build_heuristic
from envs.offloading.baselines.search import improve_plan
from envs.offloading.plan import Plan, build_plan, pack_scenario
from envs.offloading.simulator.state import SimulatorState
from envs.readers.scenario import read_scenario
from fedora_flwr.config.catalog import PRETRAINED
from fedora_flwr.config.loading import Overrides, apply_overrides, load_config
from fedora_flwr.config.plugins import use_local_modules, use_run_modules
from fedora_flwr.config.schema import Config
from fedora_flwr.runs.policy_file import (
    StoredPolicy,
    check_network_spec,
    is_missing,
    locate_policy,
    read_policy,
)


def is_baseline(source: str | Path) -> bool:
    """A heuristic's name wins over a directory of that name, which can be written ./name."""
    return isinstance(source, str) and source in (*HEURISTICS, "random")


class Policy:
    """`settings` gives the cost weights, the units, and the values that a scenario leaves out."""

    def __init__(
        self,
        name: str,
        config: Config,
        site: int,
        stored: StoredPolicy | None,
        trust_code: bool = False,
    ) -> None:
        self.name, self.config = name, config
        sites = config.build_site_configs()
        if not 0 <= site < len(sites):
            raise InputError(f"{name} has sites 0 to {len(sites) - 1}, and no site {site}")
        self.settings = sites[site]
        self._runner: PolicyRunner | None = None
        self._stored, self._site, self._trust_code = stored, site, trust_code
        if stored and config.env.id is None:
            is_joint = config.strategy.rule == "centralized" and config.agent.view == "flat"
            covered = sites if is_joint else [self.settings]
            self._site = site if is_joint else 0
            policy, agent = restore_policy(stored, site, trust_code)
            self._runner = PolicyRunner(agent, [each.site for each in covered], policy)
            with add_error_context(name):
                check_network_spec(stored.network_spec, self._runner.spec, config)

    def plan(
        self, scenario: str | Path | Mapping[str, Any] | Scenario, search_ms: float = 0
    ) -> Plan:
        """A schedule for a scenario file or mapping, improved by search for `search_ms`."""
        if not 0 <= search_ms < float("inf"):
            raise InputError(f"the search time must be finite and not negative (got {search_ms})")
        if not isinstance(scenario, Scenario):
            scenario = read_scenario(scenario, self.settings.workload.units)
        state = pack_scenario(scenario, self.settings.site)
        self.schedule_episodes(state)
        if search_ms:
            improve_plan(state, search_ms / 1000, np.random.default_rng(self.config.seed))
        return build_plan(scenario, state)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """The greedy action of a Gymnasium policy. `info` may hold an `action_mask`."""
        return self._select_action(observation, info)

    @cached_property
    def _select_action(self) -> Callable[..., Any]:
        from clients.problems.gymnasium import GymProblem

        stored = self._stored
        if not (stored and self.config.env.id):
            raise InputError(f"{self.name} schedules task graphs: call `plan`")
        policy, agent = restore_policy(stored, self._site, self._trust_code)
        with use_environment_modules(self.config, stored.source, self._trust_code):
            problem = GymProblem(
                [self.settings.model_copy(update={"agent": agent, "reward": "credit"})]
            )
        with add_error_context(self.name):
            check_network_spec(stored.network_spec, problem.spec, self.config)
        return partial(problem.select_action, policy)

    def schedule_episodes(self, state: SimulatorState) -> None:
        if self._runner:
            self._runner.run_single_site(state, self._site)
        elif self._stored:
            raise InputError(f"{self.name} was trained on {self.config.env.id}, and cannot plan")
        else:
            build_heuristic(self.name, np.random.default_rng(self.config.seed), lambda: state)(
                state
            )


def load_policy(
    source: str | Path, overrides: Overrides = (), site: int = 0, trust_code: bool = False
) -> Policy:
    """`source` is a run directory, a .safetensors file, a heuristic's name or `pretrained`.

    `site` selects whose settings apply, and in a personalised or `local` run whose policy.
    `trust_code` allows the import of modules in a run directory that somebody else has made.
    """
    if is_baseline(source):
        return Policy(str(source), load_config(overrides=overrides), site, None)
    stored = find_policy(source)
    return Policy(str(source), override_policy_config(stored, overrides), site, stored, trust_code)


def find_policy(source: str | Path) -> StoredPolicy:
    if is_missing(locate_policy(source)):
        raise InputError(
            f"{source}: not a run directory, a policy file or one of "
            f"{', '.join((*HEURISTICS, PRETRAINED))}"
        )
    return read_policy(source)


def override_policy_config(stored: StoredPolicy, overrides: Overrides) -> Config:
    config = apply_overrides(stored.config, overrides) if overrides else stored.config
    if config.agent != stored.config.agent:
        raise InputError("the `agent` settings of a trained policy cannot be changed")
    return config


def restore_policy(
    stored: StoredPolicy, site: int | None, trust_code: bool = False
) -> tuple[base.Policy, AgentSettings]:
    """Return a site's policy, and built-in agent settings with the same observations and actions.

    A user's network or algorithm is imported here, from the run that trained it.
    """
    config, agent = stored.config, stored.config.agent
    has_modules = agent.is_custom or agent.network
    with _use_stored_modules(config, stored.source, trust_code) if has_modules else nullcontext():
        policy = build_policy(stored.network_spec, config, stored.get_parameters(site))
        return policy, build_equivalent_agent(agent)


def use_environment_modules(
    config: Config, source: Path | None, trust_code: bool
) -> AbstractContextManager[None]:
    """A user's environment and wrappers: the copies in the run `source`, or the local files."""
    wrappers = [
        path
        for entry in config.env.wrappers
        for path in ([entry] if isinstance(entry, str) else entry)
    ]
    if ":" in (config.env.id or "") or any(not path.startswith("gymnasium.") for path in wrappers):
        return _use_stored_modules(config, source, trust_code)
    return nullcontext()


def _use_stored_modules(
    config: Config, source: Path | None, trust_code: bool
) -> AbstractContextManager[None]:
    return use_run_modules(source, config, trust_code) if source else use_local_modules(config)
