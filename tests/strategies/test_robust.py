import numpy as np
import pytest
from deployed_in_process import DeployedGrid
from in_process import InProcessGrid, run_trainer
from tiny_runs import have_same_result, interrupt_run, prepare_tiny_run, resume_run

from envs.common.errors import InputError
from fedora_flwr.config.aggregators import build_aggregator
from fedora_flwr.config.loading import load_config
from strategies.aggregators.base import AggregatorState, Update
from strategies.protocol import Parameters


def aggregate_values(rule, values, options="{}", offset=0):
    """The last client claims nearly all the weight. Returns the parameter and the buffer."""
    InProcessGrid(1)  # a Message cannot be made outside a run
    settings = ["sites=7", f"strategy.rule={rule}", f"strategy.options={options}"]
    arrays = [{"w": np.float32([offset + value])} for value in (0, *values)]
    updates = [
        Update(site, each, 1.0 if site == len(values) else 1e-9, {}, buffers={"b": each["w"]})
        for site, each in enumerate(arrays[1:], start=1)
    ]
    state = AggregatorState(Parameters(arrays[0], {"b": np.float32([0])}))
    model = (
        build_aggregator(load_config(overrides=settings)).aggregate_updates(state, updates).model
    )
    return model.shared["w"].item() - offset, model.buffers["b"].item() - offset


@pytest.mark.parametrize("offset", [0, 2**20])
@pytest.mark.parametrize(
    ("rule", "expected"),
    # Krum's sums of squared distances to three neighbours: 46, 30, 22, 50, 194 and over 10^6.
    [("median", 4.5), ("trimmed-mean", 5.25), ("krum", 3), ("multi-krum", 4.2)],
)
def test_robust_rule_ignores_an_outlier_and_its_weight(rule, expected, offset):
    actual = aggregate_values(rule, [0, 1, 3, 6, 11, 1000], offset=offset)
    assert actual == pytest.approx((expected, 4.5), abs=0.07 if offset else 1e-6)


@pytest.mark.parametrize(
    ("values", "expected"), [([0, 1, 3, 6, 11, 99, 1000], 20 / 3), ([1, 2, 9], 2), ([1, 2], 1.5)]
)
def test_trimmed_mean_cuts_as_many_values_as_the_replies_allow(values, expected):
    actual, _ = aggregate_values("trimmed-mean", values, "{faulty_sites: 2}")
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["strategy.rule=median"], "needs 3 sites"),
        (["strategy.rule=krum", "sites=8", "strategy.participation=0.5"], "needs 5 sites"),
        (["strategy.rule=median", "strategy.options={beta: 1}"], "only faulty_sites"),
        (["method=centralized", "per_site=[{fault: {kind: noise}}]"], "no site"),
        (["per_site=[{fault: {kind: scaling}}]"], "scale other than 1"),
    ],
)
def test_prepare_refuses_rules_and_faults_that_cannot_work(settings, expected, tmp_path):
    with pytest.raises(InputError, match=expected):
        prepare_tiny_run(tmp_path, *settings)


def test_deployment_refuses_a_simulated_fault(tmp_path):
    with pytest.raises(InputError, match="simulation only"):
        DeployedGrid(tmp_path, ["a"]).train("per_site=[{fault: {kind: noise}}]")


@pytest.mark.parametrize("rule", ["fedadam", "trimmed-mean"])
def test_named_flower_rule_resumes_exactly(rule, tmp_path, monkeypatch):
    monkeypatch.setattr("fedora_flwr.reporting.run_report.write_run_report", lambda *_: None)
    settings = (
        *("sites=3", f"strategy.rule={rule}", "strategy.personal_parameters=['critics.*']"),
        "per_site=[{}, {}, {fault: {kind: noise}}]",
    )
    whole = run_trainer(prepare_tiny_run(tmp_path / "whole", *settings))
    stopped = interrupt_run(prepare_tiny_run(tmp_path / "stopped", *settings), after_round=2)
    assert have_same_result(resume_run(stopped), whole)
