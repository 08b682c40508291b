"""Policies and baselines, evaluated on the same unseen episodes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from clients.problems.base import make_problem
from clients.seeding import RngStream
from clients.settings import SiteConfig
from envs.common.errors import InputError, add_error_context
from fedora_flwr.config.loading import Overrides, load_config
from fedora_flwr.config.schema import Config
from fedora_flwr.inference.policy import (
    is_baseline,
    override_policy_config,
    restore_policy,
    use_environment_modules,
)
from fedora_flwr.reporting.metrics import aggregate_metrics
from fedora_flwr.runs.policy_file import (
    StoredPolicy,
    check_network_spec,
    is_missing,
    locate_policy,
    read_policy,
)
from strategies.protocol import Metrics

type Candidate = str | Path | Callable[..., Any]


def evaluate(
    *policies: Candidate,
    overrides: Overrides = (),
    preset: str | None = None,
    config: str | Path | None = None,
    log: Callable[[str], None] | None = None,
    trust_code: bool = False,
) -> list[dict[str, Any]]:
    """A result per policy: a run directory, a policy file, a baseline's name or a function.

    A function takes a `Decision`; with `env.id`, it maps one observation to one action.

    The episodes are those of `preset` and `config` if given, else those that the first trained
    policy was set up for, with `overrides` on top. `log` is told the units that were assumed.
    `trust_code` allows the import of modules in a run directory that somebody else has made.
    """
    stored = {
        index: read_policy(policy)
        for index, policy in enumerate(policies)
        if not (callable(policy) or is_baseline(policy) or is_missing(locate_policy(policy)))
    }
    first = next(iter(stored.values()), None)
    if first and not (preset or config):
        settings = override_policy_config(first, overrides)
    else:
        settings = load_config(preset, config, overrides)

    # A user's reward and algorithm are for training only, and each policy brings its own agent.
    agent = settings.agent.model_copy(update={"kind": "hybrid", "network": None})
    settings = settings.model_copy(update={"reward": "credit", "agent": agent})
    with use_environment_modules(settings, first.source if first else None, trust_code):
        if log:
            _log_notes(settings, log)
        return [
            _evaluate_candidate(policy, stored.get(index), settings, trust_code)
            for index, policy in enumerate(policies)
        ]


def _log_notes(settings: Config, log: Callable[[str], None]) -> None:
    distinct_sites = settings.build_site_configs()[: len(settings.per_site) or 1]
    notes = (note for site in distinct_sites for note in make_problem([site]).notes)
    for note in dict.fromkeys(notes):
        log(note)


def _evaluate_candidate(
    candidate: Candidate, stored: StoredPolicy | None, settings: Config, trust_code: bool
) -> dict[str, Any]:
    name = getattr(candidate, "__name__", "function") if callable(candidate) else str(candidate)
    if stored:
        with add_error_context(name):
            sites = score_policy(stored, settings, trust_code=trust_code)
    else:
        sites = evaluate_baseline(candidate if callable(candidate) else name, settings)
    return {"policy": name, **aggregate_metrics(sites), "sites": sites}


def evaluate_baseline(baseline: str | Callable[..., Any], settings: Config) -> list[Metrics]:
    problems = [make_problem([site]) for site in settings.build_site_configs()]
    names = dict.fromkeys([*problems[0].baselines, "random"])
    if not callable(baseline) and baseline not in names:
        raise InputError(
            f"{baseline}: not a run directory, a policy file or one of {', '.join(names)}"
        )
    return [problem.evaluate_baseline(baseline, RngStream.TEST)[0] for problem in problems]


def score_policy(
    stored: StoredPolicy,
    settings: Config,
    split: RngStream = RngStream.TEST,
    trust_code: bool = False,
) -> list[Metrics]:
    """The metrics of each site of `settings`; the agent settings are the policy's own."""
    trained = stored.config
    if trained.env.id != settings.env.id:
        kinds = [config.env.id or "the offloading model" for config in (trained, settings)]
        raise InputError(f"it was trained on {kinds[0]}, and cannot run on {kinds[1]}")
    policy, agent = restore_policy(stored, None, trust_code)
    sites = settings.model_copy(update={"agent": agent}).build_site_configs()
    groups = [sites] if trained.strategy.rule == "centralized" else [[site] for site in sites]
    scores = []
    for index, problem in enumerate(map(make_problem, groups)):
        check_network_spec(stored.network_spec, problem.spec, trained)
        if stored.site_models:
            policy, _ = restore_policy(stored, _find_site_model(stored, sites[index]), trust_code)
        scores += problem.evaluate_policy(policy, split)
    return scores


def _find_site_model(stored: StoredPolicy, site: SiteConfig) -> int | None:
    """By name, and None for a new site. Without a global model for new sites, by index."""
    if not stored.model.shared:
        return site.index
    trained_sites = stored.config.build_site_configs()
    return next((each.index for each in trained_sites if each.name == site.name), None)
