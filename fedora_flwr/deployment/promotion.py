"""Decides whether a run's policy replaces the one that a site has in service."""

import math
from pathlib import Path

from clients.seeding import RngStream
from envs.common.errors import InputError
from fedora_flwr.config.schema import Config
from fedora_flwr.deployment.bundles import SiteBundle
from fedora_flwr.deployment.policy_store import PolicyStore
from fedora_flwr.errors import describe_error
from fedora_flwr.reporting.metrics import get_objective
from fedora_flwr.runs.policy_file import StoredPolicy, read_policy
from fedora_flwr.runtime.job import log_to_stdout
from strategies.protocol import Metrics, Promotion


def submit_candidate(store: PolicyStore, candidate_file: Path, settings: Config) -> Promotion:
    """Store the candidate, and promote it if it is no worse on the episodes of `settings`."""
    candidate = read_policy(candidate_file)
    with store.hold_lock():
        store.candidates.push_file(candidate_file)
        promotion = _compare_with_current(candidate, store.current_file, settings)
        if promotion.promoted:
            store.promote_candidate()
    return promotion


def _compare_with_current(
    candidate: StoredPolicy, current_file: Path, settings: Config
) -> Promotion:
    """The reasons are sent to the server, so they quote no error and name no file."""
    scores = {"new": _validate_policy(candidate, settings)}

    def decide(promoted: bool, reason: str) -> Promotion:
        finite = {
            name: metrics
            for name, metrics in scores.items()
            if all(map(math.isfinite, metrics.values()))
        }
        return Promotion(promoted=promoted, reason=reason, validation=finite)

    if not current_file.exists():
        return decide(True, "the site had no policy")
    try:
        current = read_policy(current_file)
        old, new = current.config.env, candidate.config.env
        if (old.id, old.wrappers) != (new.id, new.wrappers):  # a wrapper may change the rewards
            return decide(False, "the new policy is for another environment")
        scores["current"] = _validate_policy(current, settings)
    except Exception as error:
        log_to_stdout(f"warning: {current_file}: {describe_error(error, (InputError,))}")
        return decide(False, "the current policy cannot be scored; that site's log says why")
    if get_objective(scores["new"]) <= get_objective(scores["current"]):
        return decide(True, "the new policy is no worse on the site's validation episodes")
    return decide(False, "the new policy is worse on the site's validation episodes")


def _validate_policy(policy: StoredPolicy, settings: Config) -> Metrics:
    from fedora_flwr.inference.evaluation import score_policy  # a rollback needs no simulator

    # Without a source, a user's network is imported from the bundle's modules, which are in use.
    (metrics,) = score_policy(policy._replace(source=None), settings, RngStream.VALIDATE)
    return metrics


def force_promotion(bundle_path: Path) -> str:
    """Returns a line for the operator, as does `roll_back_policy`."""
    store = _open_store(bundle_path)
    with store.hold_lock():
        return f"{store.promote_candidate().name} is now {store.current_file}"


def roll_back_policy(bundle_path: Path) -> str:
    store = _open_store(bundle_path)
    with store.hold_lock():
        return f"{store.restore_previous().name} is now {store.current_file}"


def _open_store(bundle_path: Path) -> PolicyStore:
    return PolicyStore(SiteBundle(bundle_path).read_state_directory())
