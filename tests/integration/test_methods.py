"""Every built-in method trains, and gives a policy that `evaluate` and `plan` take."""

import pytest
from in_process import run_trainer, train
from plan_checker import check_plan
from tiny_runs import have_same_result, interrupt_run, prepare_tiny_run, resume_run

import fedora_flwr
from envs.readers.scenario import read_scenario
from fedora_flwr.installation import ROOT

METHODS = ["fedora", "fedavg", "fednova", "scaffold", "fl-dqn", "fl-ddpg", "centralized", "local"]
METHODS += ["fedppo", "fedsac", "fedora-personalized"]
SCENARIO = ROOT / "examples" / "site.yaml"
TINY_PAPER = [
    *("rounds=2", "sites=2", "site.devices=5", "site.servers=2", "workload.tasks=[3,5]"),
    *("training.episodes=2", "training.cycles=2", "training.batch=8"),
    *(
        "agent.dqn_layers=[16]",
        "agent.td3_layers=[16]",
        "agent.gat.graphs=16",
        "agent.gat.epochs=2",
    ),
    *("evaluation.episodes=5", "evaluation.validation_episodes=2", "evaluation.tuning_episodes=2"),
]


def check_policy(directory):
    (result,) = fedora_flwr.evaluate(directory.path)
    assert result["cost"] == pytest.approx(directory.read_summary()["test"]["cost"])
    check_plan(
        read_scenario(SCENARIO), fedora_flwr.load_policy(directory.path, site=1).plan(SCENARIO)
    )


@pytest.mark.parametrize("method", METHODS)
def test_method_gives_a_usable_policy(method, tmp_path):
    check_policy(train(tmp_path, f"method={method}"))


@pytest.mark.parametrize("method", ["fedora", "fl-dqn", "fl-ddpg", "centralized"])
def test_method_under_the_paper_preset(method, tmp_path):
    directory = train(tmp_path, f"method={method}", *TINY_PAPER, preset="paper")
    check_policy(directory)
    with pytest.raises(fedora_flwr.InputError, match="flat policy"):
        fedora_flwr.evaluate(directory.path, overrides=["site.devices=4"])


def test_centralized_learner_pools_sites_with_different_servers(tmp_path):
    per_site = "per_site=[{site: {servers: 1}}, {site: {servers: 4, devices: 3}}]"
    check_policy(train(tmp_path, "method=centralized", per_site))


FINE_TUNING = ("refinement={after: 1, decisions: 100, steps: 2}", "agent.outlook=true")
NORMALIZED = ("agent.normalize_observations=true", "agent.normalize_rewards=true")


@pytest.mark.parametrize(
    "settings",
    [
        ("method=fednova", "agent.kind=ppo", "agent.gat.embedding=2", *NORMALIZED),
        ("method=local", "agent.kind=sac", "env.id=Pendulum-v1", "training.steps=20", *NORMALIZED),
        ("method=scaffold", "agent.gat.embedding=2", *FINE_TUNING),
        (
            "method=centralized",
            "agent.kind=dqn",
            "per_site=[{}, {site: {servers: 2}}]",
            *FINE_TUNING,
        ),
        ("method=fl-ddpg", *FINE_TUNING),
    ],
)
def test_algorithm_resumes_exactly(settings, tmp_path):
    whole = run_trainer(prepare_tiny_run(tmp_path / "whole", *settings))
    assert not any(line["left_out"] for line in whole.read_history())
    assert whole.read_history()[-1]["train"]["distance_from_global"] > 0
    stopped = interrupt_run(prepare_tiny_run(tmp_path / "stopped", *settings), after_round=2)
    assert have_same_result(resume_run(stopped), whole)
