"""The noise, the accountant and the secure sum, on numbers that can be checked by hand."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from flwr.app import ConfigRecord, RecordDict
from flwr.common.secure_aggregation.secaggplus_constants import Stage
from flwr.supercore.task_identity import TaskIdentity

from strategies.privacy import MAX_SITE_COUNT, gaussian, secagg
from strategies.privacy.contribution import (
    STATISTICS_FORMAT,
    UPDATE_FORMAT,
    decode_sum,
    encode_contribution,
)
from strategies.privacy.fixed_point import BASE, MODULUS
from strategies.protocol import Failure, Parameters, Reply
from strategies.transport.framing import decode_content, encode_content


@pytest.mark.parametrize(
    ("noise_multiplier", "count", "order", "expected"),
    [(1.0, 10, 2.5, 19.05), (10.0, 4, 22.0, 0.7945), (5.0, 72, 3.7, 8.785)],
)
def test_epsilon_matches_the_renyi_bound_at_its_best_order(
    noise_multiplier, count, order, expected
):
    """T a / (2 z^2) + ln(1 - 1 / a) - ln(delta a) / (a - 1): Balle et al. 2020, theorem 21."""
    delta = 1e-5
    bound = count * order / (2 * noise_multiplier**2) + math.log(1 - 1 / order)
    bound -= math.log(delta * order) / (order - 1)
    epsilon = gaussian.compute_epsilon([noise_multiplier] * count, delta)
    assert (bound, epsilon) == pytest.approx((expected, expected), rel=1e-3)
    # The exact delta of the composed Gaussian mechanism at this epsilon is no larger.
    mu, cdf = math.sqrt(count) / noise_multiplier, NormalDist().cdf
    assert cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * cdf(-mu / 2 - epsilon / mu) < delta


def test_update_is_clipped_and_gets_its_share_of_the_noise(monkeypatch):
    monkeypatch.setattr(gaussian, "draw_standard_normal", lambda size: np.array([1.0, -1.0]))
    # The deviation is 3 * 1 / sqrt(9).
    assert gaussian.privatize_update(np.array([3.0, 4.0]), 1, 3, 9) == pytest.approx([1.6, -0.2])
    assert gaussian.privatize_update(np.array([0.3, 0.0]), 1, 3, 9) == pytest.approx([1.3, -1.0])


def test_noise_is_standard_normal(monkeypatch):
    monkeypatch.setattr(gaussian.os, "urandom", np.random.default_rng(0).bytes)
    quantiles = [0.001, 0.1, 0.5, 0.8, 0.999]
    actual = np.quantile(gaussian.draw_standard_normal(400_000), quantiles)
    assert actual == pytest.approx(list(map(NormalDist().inv_cdf, quantiles)), abs=0.04)


@pytest.mark.parametrize("number_format", [UPDATE_FORMAT, STATISTICS_FORMAT])
def test_fixed_point_format_rounds_to_its_step_and_never_clips(number_format):
    rng, limit = np.random.default_rng(0), number_format.limit
    values = rng.uniform(-1, 1, 1000) * limit * 2.0 ** -rng.integers(0, 80, 1000)
    values = np.append(values, np.nextafter([limit, -limit], 0))
    digits = number_format.encode_values(values)
    assert np.abs(digits).max() <= BASE / 2 and MAX_SITE_COUNT * BASE < MODULUS
    assert np.abs(number_format.decode_digits(digits) - values).max() <= number_format.step / 2
    for value in (limit, -limit, np.nan, np.inf):
        with pytest.raises(OverflowError, match="not finite, or is beyond"):
            number_format.encode_values(np.array([0, value]))


def test_sum_of_contributions_gives_the_weighted_means():
    def encode(weight, update, variance, episodes, cost):
        scores = {"episodes": episodes, "cost": cost, "share_server_7": 0.5}
        reply = Reply(scores=[scores], baselines=[{"heft": scores | {"cost": 2 * cost}}])
        return encode_contribution(weight, np.array(update), {"v": np.array([variance])}, reply)

    (first, layout), (second, _) = encode(1e5, [20, 1], 8e6, 1, 4), encode(3e5, [0, -1], 0, 3, 8)
    model = Parameters({"w": np.ones(2, np.float32)}, {"v": np.zeros(1, np.float32)})
    mean = decode_sum(first + second, 2, model, layout)
    np.testing.assert_equal(mean.model.merge_roles(), {"w": [6, 0.5], "v": [2e6]})
    assert mean.reply.scores == [{"cost": 7, "episodes": 2}]
    assert mean.reply.baselines == [{"heft": {"cost": 14, "episodes": 2}}]


def run_secure_sum(site_count, dropouts, threshold=3):
    """Site i contributes [10^i, -BASE / 2], and fails from the stage `dropouts[i]`."""
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
    states = [RecordDict() for _ in range(site_count)]

    def answer(site, content):
        if dropouts.get(site) == content[secagg.STAGE_RECORD]["stage"]:
            return Failure(reason="killed")
        digits = np.array([10.0**site, -BASE / 2])
        content = decode_content(encode_content(content))
        return secagg.answer_stage(content, states[site], lambda threshold: (digits, "layout"))

    secure_sum = secagg.SecureSum(
        {site: RecordDict({"payload": ConfigRecord()}) for site in range(site_count)},
        threshold,
        lambda contents: {site: answer(site, content) for site, content in contents.items()},
        lambda public_data: 2,
    )
    return secure_sum.compute_sum(), secure_sum.contributors


@pytest.mark.parametrize(
    ("dropouts", "expected"),
    [
        ({0: Stage.SETUP, 3: Stage.SHARE_KEYS}, 10110),
        ({1: Stage.COLLECT_MASKED_VECTORS, 2: Stage.COLLECT_MASKED_VECTORS}, 11001),
        ({0: Stage.UNMASK, 4: Stage.COLLECT_MASKED_VECTORS}, 1111),
    ],
)
def test_secure_sum_is_exact_with_dropouts_at_any_stage(dropouts, expected):
    total, contributors = run_secure_sum(5, dropouts)
    assert total.tolist() == [expected, -BASE / 2 * len(contributors)]
    assert sum(10**site for site in contributors) == expected


@pytest.mark.parametrize("stage", Stage.all())
def test_secure_sum_of_two_sites_is_never_revealed(stage):
    assert run_secure_sum(3, {1: stage}) == (None, [])


def test_site_refuses_a_threshold_below_three_or_below_a_majority():
    for site_count, threshold in ((3, 2), (6, 3)):
        with pytest.raises(ValueError, match=f"a threshold of {threshold} sites is too low"):
            run_secure_sum(site_count, {}, threshold)


def test_mask_depends_on_the_whole_key():
    """Flower's own expansion gives these two keys one mask."""
    keys = (b"abcd" * 2 + bytes(24), b"efgh" * 2 + bytes(24))
    first, second = (secagg.expand_mask(key, MODULUS, [(1,), (8,)])[1] for key in keys)
    assert not (first == second).any()
