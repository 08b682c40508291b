"""The defaults of PPO and SAC on Gymnasium's control tasks."""

import pytest

from fedora_flwr.config.loading import load_config


@pytest.mark.parametrize(
    ("method", "env_id", "expected_steps"),
    [
        ("fedppo", "CartPole-v1", 98_304),
        ("fedppo", "Acrobot-v1", 245_760),
        ("fedppo", "LunarLander-v3", 655_360),
        ("fedsac", "Pendulum-v1", 12_000),
    ],
)
def test_load_config_applies_documented_step_total_to_its_method_only(
    method, env_id, expected_steps
):
    config = load_config(overrides={"method": method, "env.id": env_id})
    assert config.sites * config.rounds * config.training.steps == expected_steps
    assert load_config(overrides={"env.id": env_id}).training.steps is None
