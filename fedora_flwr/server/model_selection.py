"""Selects a run's policy: the model with the best validation score."""

from collections.abc import Mapping

from fedora_flwr.reporting.metrics import aggregate_metrics, get_objective
from strategies.protocol import Metrics

type SiteScores = Mapping[int, Metrics]  # by site index


def is_no_worse(candidate: SiteScores, incumbent: SiteScores) -> bool:
    """Compare two models on the sites that scored both, since sites differ in their scale.

    If there is no such site, nothing speaks against the candidate, which has trained for longer.
    """
    if not (common_sites := sorted(candidate.keys() & incumbent.keys())):
        return True
    candidate_objective, incumbent_objective = (
        get_objective(aggregate_metrics([scores[site] for site in common_sites]))
        for scores in (candidate, incumbent)
    )
    return candidate_objective <= incumbent_objective
