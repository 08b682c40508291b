"""The examples of environments, networks, algorithms and schedulers from outside the package."""

import sys
from importlib import import_module

import gymnasium as gym
import numpy as np
import pytest
import torch
from deployed_in_process import DeployedGrid
from in_process import run_trainer, train
from plan_checker import check_plan
from single_site import SingleSite
from tiny_runs import have_same_result, interrupt_run, prepare_tiny_run, resume_run

import fedora_flwr
from clients.algorithms.dqn_td3 import DqnTd3, Minibatch
from clients.policies.base import NetworkSpec
from envs.readers.scenario import read_scenario
from fedora_flwr.config.loading import load_config
from fedora_flwr.installation import ROOT

EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")  # once per run directory
CUSTOM_AGENT = "agent.kind=advantage_agent:AdvantageLearning"


@pytest.fixture(autouse=True)
def prepend_examples_to_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def test_custom_agent_learns_a_custom_environment(tmp_path):
    small = ["rounds=4", "training.updates=100", "evaluation.episodes=10"]
    config = EXAMPLES / "thermostat.yaml"
    summary = train(tmp_path, CUSTOM_AGENT, *small, preset=None, config=config).read_summary()
    sys.path.remove(str(EXAMPLES))  # the run directory has its own copy
    assert fedora_flwr.evaluate(tmp_path)[0]["return"] == summary["test"]["return"]
    assert list(summary["sites"]) == ["oslo", "porto"]
    assert summary["test"]["return"] > summary["opponents"]["random"]["return"] / 3


def test_custom_agent_loss_trains_each_network(tmp_path):
    both = ["env.id=toy_envs:Copycat-v0", "env.kwargs.actions=both", "rounds=1"]
    directory = train(tmp_path, *both, "agent.kind=toy_envs:Climber", "method=fedavg")
    checkpoint = directory.read_checkpoint()
    # Adam moves a weight with a constant gradient by the rate, in each of the 20 updates.
    for name, rate in {"dqn": 0.002, "critics": 0.002, "actor": 0.001}.items():
        bias = f"{name}.2.bias"
        np.testing.assert_allclose(
            checkpoint.model[bias] - checkpoint.initial[bias], 20 * rate, 1e-3
        )


def test_advantage_agent_without_widening_equals_the_builtin_dqn(monkeypatch):
    agent = import_module("advantage_agent").AdvantageLearning
    monkeypatch.setattr(agent, "widening", 0)
    config = load_config(overrides=["env.id=CartPole-v1", "training.double=false"])
    torch.manual_seed(0)
    batch = Minibatch(
        *(torch.randn(8, 3), torch.randint(2, (8, 2)) + torch.tensor([0, 2]), None),
        *(
            3 * torch.randn(8, 1),
            torch.rand(8, 1),
            torch.randn(8, 1, 3),
            torch.zeros(8, 2, 2),
            None,
        ),
    )
    algorithms = [kind(NetworkSpec(3, 2, 4), config) for kind in (agent, DqnTd3)]
    for algorithm in algorithms:
        algorithm.prepare_training(torch.device("cpu"))
        algorithm.start_round((), np.random.default_rng(0))
        for _ in range(3):
            algorithm.update(batch)
    actual, expected = (algorithm.get_parameters().shared for algorithm in algorithms)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "trained_name"),
    [
        (["agent.network=dueling_network:Dueling"], "dqn.0.advantage.weight"),
        (
            ["agent.network=graph_encoder:SageEncoder", "agent.gat.embedding=3"],
            "encoder.from_successors.lin_l.weight",
        ),
        (["agent.kind=soft_q_learning:SoftQ"], "q_network.0.weight"),
    ],
)
def test_example_trains_under_scaffold_and_resumes_exactly(settings, trained_name, tmp_path):
    module_name, class_name = settings[0].partition("=")[2].split(":")
    assert len((EXAMPLES / f"{module_name}.py").read_text().splitlines()) <= 80
    settings = ["method=scaffold", "training.encoder_interval=2", *settings]
    whole = run_trainer(prepare_tiny_run(tmp_path / "whole", *settings))
    stopped = interrupt_run(prepare_tiny_run(tmp_path / "stopped", *settings), after_round=1)
    sys.path.remove(str(EXAMPLES))  # each run directory has its own copy
    assert have_same_result(resume_run(stopped), whole)

    checkpoint, summary = whole.read_checkpoint(), whole.read_summary()
    assert not any(line["left_out"] for line in whole.read_history())
    assert (checkpoint.model[trained_name] != checkpoint.initial[trained_name]).any()
    assert class_name in whole.read_config().label
    assert fedora_flwr.evaluate(whole.path)[0]["cost"] == pytest.approx(summary["test"]["cost"])
    scenario = EXAMPLES / "site.yaml"
    check_plan(read_scenario(scenario), fedora_flwr.load_policy(whole.path).plan(scenario))


@pytest.mark.parametrize(
    ("setting", "trained_name"),
    [
        ("agent.network=dueling_network:Dueling", "dqn.0.advantage.weight"),
        ("agent.kind=soft_q_learning:SoftQ", "q_network.0.weight"),
    ],
)
def test_example_trains_in_a_deployment(setting, trained_name, tmp_path):
    directory = DeployedGrid(tmp_path, ["north", "south"]).train(setting, "rounds=1")
    checkpoint = directory.read_checkpoint()
    assert not any(line["left_out"] for line in directory.read_history())
    assert (checkpoint.model[trained_name] != checkpoint.initial[trained_name]).any()


def test_soft_q_example_learns_and_keeps_its_temperature_between_rounds(tmp_path):
    settings = ["env.id=toy_envs:Copycat-v0", "agent.kind=soft_q_learning:SoftQ"]
    settings += ["training.reward_scale=1", "training.batch=32"]
    site = SingleSite(
        tmp_path, *settings, "training.episodes=20", "training.updates=20", "training.dqn_rate=0.01"
    )
    last_temperature = site.train().training["temperature"]
    assert site.evaluate()["return"] == 1
    assert "log_temperature" not in site.model.merge_roles()
    state = site.site.store.load_round(site.config.rounds)[0].algorithm
    assert state["checkpointed.log_temperature"] != -1
    site.site.store.remove_files()
    assert site.request_round(site.config.rounds)[1].training["temperature"] != last_temperature


def test_custom_agent_policy_loads_without_its_module(tmp_path):
    train(tmp_path, CUSTOM_AGENT, "rounds=1")
    policy = fedora_flwr.load_policy(tmp_path)
    assert policy.config.agent.kind == "dqn"
    assert policy.plan(EXAMPLES / "site.yaml")["cost"] > 0


def test_example_scheduler_equals_heft():
    soonest, heft, _ = import_module("own_scheduler").main("smoke")
    assert soonest["cost"] == pytest.approx(heft["cost"])


def test_flat_spaces_maps_scores_and_controls():
    env = fedora_flwr.FlatSpaces(gym.make("FedoraOffloading-v0", site={"devices": 2, "servers": 2}))
    action = env.action(np.float32([0, 0.1, 0.9, 0.5, -1, 0, -1, 0.5]))
    assert action["placement"].tolist() == [2, 0]
    assert action["share"].tolist() == [0, 0.75]


def test_stable_baselines_trains_on_both_environments():
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_checker import check_env

    check_env(fedora_flwr.FlatSpaces(gym.make("FedoraOffloading-v0")))
    ppo, random = import_module("stable_baselines").main(steps=1500, episodes=40)
    assert ppo["return"] > random["return"]

    power = gym.make("FedoraPowerControl-v0")
    check_env(power)
    assert DQN("MlpPolicy", power, buffer_size=200, seed=0).learn(140)._n_updates == 10
