"""What a site does for every algorithm: federation terms, state, hooks and input checks."""

import numpy as np
import pytest
from pytest import approx
from single_site import SingleSite

from envs.common.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")
COPYCAT, COUNTER = "env.id=toy_envs:Copycat-v0", "env.id=toy_envs:Counter-v0"
HYBRID = (COPYCAT, "env.kwargs.actions=both", "training.episodes=16")
ALGORITHMS = {
    "dqn_td3": ("agent.gat.embedding=2", "training.encoder_interval=1", "training.updates=8"),
    "ppo": ("agent.kind=ppo", "agent.gat.embedding=2", "ppo={epochs: 6, learn_noise: true}"),
    "sac": ("agent.kind=sac", "training.updates=8"),
    "fine_tuning": ("refinement={after: 0, steps: 1, decisions: 100}",),
    "agent": (*HYBRID, "agent.kind=toy_envs:Climber"),
    "algorithm": (
        COUNTER,
        "agent.kind=toy_agents:Reinforce",
        "training.episodes=8",
        "training.cycles=4",
    ),
    "network": (*HYBRID, "agent.network=toy_agents:NormalizedNetwork", "training.updates=8"),
    "extractor": (*HYBRID, "agent.network=toy_agents:Extractor", "training.updates=8"),
}


@pytest.fixture(params=ALGORITHMS)
def site(request, tmp_path):
    return SingleSite(tmp_path, *ALGORITHMS[request.param])


def test_proximal_term_keeps_every_algorithm_nearer_to_the_global_model(site):
    mu = 2 if site.config.agent.kind.endswith("Reinforce") else 1000  # plain SGD would overshoot
    free, held = (site.request_round(mu=each)[1].training for each in (0, mu))
    assert 0 < held["distance_from_global"] < 0.8 * free["distance_from_global"]
    assert free["gradient_norm"] > 0


def test_scaffold_correction_moves_every_algorithm_and_is_not_in_its_gradients(site):
    shared = site.initial.shared
    upload, reply = site.request_round(
        corrections={name: np.full_like(x, 1e3) for name, x in shared.items()}
    )
    assert upload.gradients.keys() == shared.keys()
    trained = [name for name in shared if reply.steps[name.partition(".")[0]]]
    assert (
        np.concatenate(
            [(upload.model.shared[name] < shared[name]).ravel() for name in trained]
        ).mean()
        > 0.55
    )
    assert (
        0
        < np.mean([np.abs(array).mean() for array in upload.gradients.values()])
        != approx(1e3, rel=0.1)
    )


def test_round_depends_only_on_its_request_and_the_stored_state(site, tmp_path):
    site.request_round(1)
    expected, _ = site.request_round(2)
    site.site = type(site.site)(site.site.configs, tmp_path)
    actual, _ = site.request_round(2)
    np.testing.assert_equal(actual.model.merge_roles(), expected.model.merge_roles())


def test_on_policy_algorithm_learns_and_keeps_its_checkpointed_values(tmp_path):
    settings = ["agent.kind=toy_agents:Reinforce", "training.episodes=120", "training.cycles=4"]
    site = SingleSite(tmp_path, COPYCAT, *settings, "training.reward_scale=1", "rounds=5")
    diagnostics = site.train().training
    assert diagnostics["update_count"] == np.mean([17, 18, 19, 20])
    assert diagnostics["log_prob_error"] == approx(0, abs=1e-5)
    assert site.model.shared["baseline"] > 0.4
    assert site.evaluate()["return"] == 1


def test_buffers_of_a_network_are_uploaded_apart_from_its_parameters(tmp_path):
    upload, _ = SingleSite(tmp_path, *ALGORITHMS["network"]).request_round()
    assert upload.model.buffers["dqn.0.1.num_batches_tracked"] >= 8
    assert upload.model.buffers["dqn.0.1.running_mean"].any()


def test_metrics_hook_cannot_alter_the_upload_or_the_received_model(tmp_path):
    plain, hooked = SingleSite(tmp_path), SingleSite(tmp_path, "hooks=toy_agents")
    upload, reply = hooked.request_round()
    assert reply.training["hook_calls"] == 1
    np.testing.assert_equal(upload.model.shared, plain.request_round()[0].model.shared)
    np.testing.assert_equal(hooked.model.shared, plain.model.shared)


def test_training_steps_continue_episodes_across_iterations(tmp_path):
    endless = (COUNTER, "env.kwargs.ending=never", "env.kwargs.max_episode_steps=7")
    budget = ("training.steps=32", "training.envs=2", "training.cycles=4")
    metrics = SingleSite(tmp_path, *endless, *budget).request_round()[1].training
    # Each environment takes 16 steps: two episodes of 7, each followed by its reset.
    assert [metrics[name] for name in ("episodes", "steps", "reward")] == [4, 28, 7]
    metrics = (
        SingleSite(
            tmp_path, *endless, *budget, "training.envs=4", "training.cycles=1", "training.steps=12"
        )
        .request_round()[1]
        .training
    )
    assert [metrics[name] for name in ("episodes", "steps", "reward")] == [1, 12, 3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["agent.kind=a2c"], "neither module:Class nor one of hybrid, dqn, ddpg, ppo, sac"),
        ([COPYCAT, "agent.kind=sac"], "'sac' cannot act in Discrete.*use hybrid, dqn, ppo"),
        (["training.steps=100"], "offloading runs whole episodes"),
        (["agent.kind=toy_agents:Undeclared"], "parameter baseline is neither federated nor"),
        (["agent.kind=toy_agents:AgentWithParameter"], "temperature is neither federated nor"),
        (["agent.kind=toy_agents:Unoptimized"], "baseline is in no optimiser"),
        (["agent.kind=toy_agents:Misspelt"], "update_counts is declared, but"),
        (["agent.kind=toy_agents:DeclaredTwice"], "both federated and checkpointed"),
        (["agent.kind=toy_agents:Scheduled"], "set the learning rate from self.progress"),
        (["agent.kind=toy_agents:Abstract"], "must define select_actions and update"),
        ([COUNTER, "agent.kind=toy_agents:IgnoresMasks"], "actions that action_masks allows"),
        ([COUNTER, "agent.kind=toy_agents:ReturnsOneTensor"], "must return a tuple"),
        (["agent.kind=toy_agents:Reinforce", "agent.network=torch.nn:Linear"], "its own networks"),
        (["agent.network=os:system"], "must subclass torch.nn.Module"),
        (["agent.network=toy_agents:WrongRole"], "has role 'critic'; expected one of"),
        (["agent.network=toy_agents:QNetwork", "agent.kind=ppo"], "has only policy, actor, value"),
        (["agent.network=toy_agents:WrongShape"], r"WrongShape returned \(.*expected a tensor"),
        ([COPYCAT, "agent.network=toy_agents:Encoder"], "needs the offloading model"),
    ],
)
def test_invalid_agent_is_refused_with_the_reason(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        SingleSite(tmp_path, *settings).request_round()
