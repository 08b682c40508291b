"""Resolves the settings that give each site a model of its own."""

import math

from clients.policies.layouts import SITE_EMBEDDING
from envs.common.errors import InputError
from fedora_flwr.config.schema import Config
from strategies.aggregators.base import Aggregator
from strategies.personalization import Personalization
from strategies.protocol import Parameters

EMBEDDING_PATTERN = f"*{SITE_EMBEDDING}"
MAX_LISTED_NAMES = 40


def build_personalization(config: Config, aggregator: Aggregator) -> Personalization:
    if aggregator.is_pooled:
        return Personalization()
    if aggregator.is_local:
        return Personalization(first_local_round=1)
    strategy = config.strategy
    embedding = [EMBEDDING_PATTERN] if config.agent.site_embedding else []
    # The tolerance keeps 0.29 * 100 from becoming 28.
    local_count = math.floor(strategy.local_fraction * config.rounds + 1e-9)
    first_local_round = config.rounds - local_count + 1 if local_count else None
    return Personalization([*strategy.personal_parameters, *embedding], first_local_round)


def check_personal_patterns(personalization: Personalization, model: Parameters) -> None:
    """Each pattern must match an array, since a misspelt one would let that array be sent."""
    names = sorted(model.shared | model.buffers)
    for pattern in personalization.patterns:
        personal, _ = model.split_arrays([pattern])
        if personal.shared or personal.buffers:
            continue
        if pattern == EMBEDDING_PATTERN:
            raise InputError(
                f"agent.site_embedding: the algorithm has no federated parameter {SITE_EMBEDDING}; "
                "add one of that size, or set agent.site_embedding=0"
            )
        listed = ", ".join(names[:MAX_LISTED_NAMES]) + ", ..." * (len(names) > MAX_LISTED_NAMES)
        raise InputError(f"strategy.personal_parameters: {pattern!r} matches none of {listed}")
    if not model.split_arrays(personalization.patterns)[1].shared:
        raise InputError(
            "strategy.personal_parameters: no parameter is left to federate; use method=local"
        )
