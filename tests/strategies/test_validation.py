import numpy as np
import pytest

from strategies.protocol import Parameters, Reply, ReplyArrays, RequestArrays
from strategies.validation import UpdateLimits, find_update_error

NO_LIMITS = UpdateLimits(None, None)


def find_error(weight=1.0, variance=1.0, sent_weight=1.0, limits=NO_LIMITS, **fields):
    def build_model(weight, variance):
        return Parameters({"actor.w": np.float32([weight])}, {"norm.var": np.float32([variance])})

    defaults = {"transitions": 10**6, "steps": {"actor": 10**6}, "training": {"episodes": 1}}
    sent, received = build_model(sent_weight, 1), build_model(weight, variance)
    reply = Reply(**defaults | fields)
    return find_update_error(RequestArrays(sent), ReplyArrays(received), reply, limits)


@pytest.mark.parametrize("changes", [{}, {"variance": 1e20}, {"weight": 3e4, "sent_weight": 2e4}])
def test_find_update_error_accepts_what_an_algorithm_may_produce(changes):
    assert find_error(**changes) is None


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"weight": 3e4}, "beyond 10000"),
        ({"variance": np.inf}, "norm.var is not finite"),
        ({"limits": UpdateLimits(None, 5)}, "steps of actor"),
        ({"limits": UpdateLimits(5, None)}, "transitions"),
        ({"transitions": 10**400}, "transitions"),
        ({"steps": {"critic": 1}}, "no step count for actor"),
        ({"training": {"episodes": 1, "loss": np.nan}}, "'loss' is not finite"),
    ],
)
def test_find_update_error_names_the_invalid_part(changes, expected):
    assert expected in find_error(**changes)
