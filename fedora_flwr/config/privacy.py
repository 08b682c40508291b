"""Resolves the `privacy` settings, and refuses the settings that they cannot be combined with."""

from envs.common.errors import InputError
from fedora_flwr.config.personalization import build_personalization
from fedora_flwr.config.schema import Config
from strategies.aggregators.base import Aggregator
from strategies.privacy import MAX_SITE_COUNT, MIN_SITE_COUNT
from strategies.protocol import Privacy

# Why a rule cannot be given noisy updates alone.
UNPROTECTED_UPLOADS = {
    "scaffold": "it also uploads each site's mean gradient",
    "fednova": "it also uploads each site's step counts",
}


def build_privacy(config: Config, aggregator: Aggregator) -> Privacy:
    settings = config.privacy
    if not settings.is_enabled:
        return Privacy()
    if aggregator.is_pooled:
        raise InputError("privacy: centralized training pools the sites' data")
    if settings.secure_aggregation:
        _check_secure_aggregation(config, aggregator)
    if settings.noise_multiplier:
        _check_differential_privacy(config)
    first_local_round = build_personalization(config, aggregator).first_local_round
    return Privacy(
        **settings.model_dump(exclude={"delta"}),
        planned_releases=first_local_round - 1 if first_local_round else config.rounds,
    )


def _check_secure_aggregation(config: Config, aggregator: Aggregator) -> None:
    from strategies.strategy import round_up_count  # Flower is slow to import

    strategy, key = config.strategy, "privacy.secure_aggregation"
    # FedAdam reads only the mean, though Flower's strategies in general may not.
    needs_updates = aggregator.requires_individual_updates and strategy.rule != "fedadam"
    if needs_updates and not aggregator.is_local:
        raise InputError(
            f"{key}: strategy.rule={strategy.rule} needs each site's own update, but the server "
            "gets only their sum. Use the rule average or fedadam"
        )
    if strategy.compression:
        raise InputError(
            f"{key}: strategy.compression={strategy.compression} needs each site's own update to "
            "decompress it, but the server gets only their sum"
        )
    site_count = round_up_count(strategy.participation * config.sites)
    if site_count < MIN_SITE_COUNT or config.sites > MAX_SITE_COUNT:
        raise InputError(
            f"{key}: needs at least {MIN_SITE_COUNT} sites in a round and at most "
            f"{MAX_SITE_COUNT} in all (got {site_count} of {config.sites})"
        )


def _check_differential_privacy(config: Config) -> None:
    strategy, agent, key = config.strategy, config.agent, "privacy.noise_multiplier"
    if reason := UNPROTECTED_UPLOADS.get(strategy.rule):
        raise InputError(f"{key}: the noise cannot cover strategy.rule={strategy.rule}: {reason}")
    if strategy.compression:
        raise InputError(f"{key}: strategy.compression encodes an update before it gets its noise")
    if agent.normalize_observations or agent.normalize_rewards:
        raise InputError(
            f"{key}: normalisation statistics would leave the site without noise. Set "
            "agent.normalize_observations=false and agent.normalize_rewards=false"
        )
    if config.privacy.secure_aggregation and strategy.weighting == "priority":
        raise InputError(
            f"{key}: in a secure sum the sites share the noise, which needs equal weights. "
            "Set strategy.weighting=equal"
        )
