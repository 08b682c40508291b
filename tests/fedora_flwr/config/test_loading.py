"""Settings: their layers, and the messages for bad ones."""

import shutil

import pytest

from envs.common.errors import InputError
from envs.model.settings import OffloadingSettings
from envs.readers import find_files
from fedora_flwr.config.catalog import CONF
from fedora_flwr.config.layers import parse_overrides
from fedora_flwr.config.loading import apply_overrides, load_config, load_resume_config
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.policy_file import read_policy


def test_offloading_settings_defaults_match_default_file():
    config = load_config()
    assert OffloadingSettings() == OffloadingSettings(
        site=config.site, channel=config.channel, workload=config.workload
    )


def test_load_config_prefers_later_layers(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("rounds: 7\nseed: 3\ntraining: {replay: 5e3, dqn_rate: 1e-2}\n")
    config = load_config(
        "smoke", file, ["method=fedavg", "seed=4", "training.critic_rate=${.dqn_rate}"]
    )
    assert (config.sites, config.strategy.mu, config.rounds, config.seed) == (2, 0, 7, 4)
    assert (config.training.replay, config.training.critic_rate) == (5000, 0.01)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("round=3", "round: unknown key"),
        ("site.device=3", "site.device: unknown key"),
        ("rounds=many", "rounds: input should be a valid integer"),
        ("rounds=0", "rounds: input should be greater than 0"),
        ("rounds=2.5", "rounds: input should be a valid integer"),
        ("rounds=true", "rounds: expected a number"),
        ("site.kappa=.nan", "site.kappa"),
        ("site=3", "site: expected keys and values"),
        ("workload.tasks=[9,2]", "must be .lowest, highest."),
        ("workload.tasks=[9", "workload.tasks: cannot parse the value"),
        ("per_site=[{site: {servers: 0}}]", r"per_site\[0\]: site.servers"),
        ("seed=${nowhere}", "seed: .*nowhere"),
        ("method=fedsgd", "neither a file nor one of"),
        ("rounds", "KEY=VALUE"),
    ],
)
def test_load_config_names_invalid_setting(setting, message):
    with pytest.raises(InputError, match=message):
        load_config(overrides=[setting])


def test_site_configs_repeat_per_site_entries():
    config = load_config("heterogeneous", overrides=["sites=7"])
    sites = config.build_site_configs()
    assert [(site.name, site.site.devices) for site in sites[::6]] == [
        ("small-office", 4),
        ("small-office-2", 4),
    ]
    assert sites[1].training.updates != sites[0].training.updates
    assert {
        site.site.devices
        for site in apply_overrides(config, ["site.devices=3"]).build_site_configs()
    } == {3}


def test_apply_overrides_replaces_per_site_env_kwargs():
    config = load_config(overrides=["env.id=Pendulum-v1", "per_site=[{env: {kwargs: {g: 8}}}]"])
    assert apply_overrides(config, ["env.kwargs.g=10"]).build_site_configs()[0].env.kwargs == {
        "g": 10
    }


def test_load_config_applies_environment_layers_most_specific_last(tmp_path, monkeypatch):
    layers = {
        "gymnasium": "rounds: 2\nseed: 2\nsites: 2",
        "CartPole-v1": "rounds: 3\nseed: 3",
        "gymnasium.dqn": "rounds: 4",
        "arrivals": "rounds: 5",
    }
    conf = shutil.copytree(CONF, tmp_path / "conf", ignore=shutil.ignore_patterns("environments"))
    (conf / "environments").mkdir()
    for name, text in layers.items():
        (conf / "environments" / f"{name}.yaml").write_text(text)
    for module in ("catalog", "layers"):
        monkeypatch.setattr(f"fedora_flwr.config.{module}.CONF", conf)

    config = load_config(overrides=["env.id=CartPole-v1", "agent.kind=dqn"])
    assert (config.sites, config.seed, config.rounds) == (2, 3, 4)
    assert load_config(overrides=["env.id=CartPole-v1"]).rounds == 3
    assert load_config(overrides=["per_site=[{workload: {arrival_rate_hz: 1}}]"]).rounds == 5
    assert load_config(overrides=["workload.files=a.yaml"]).rounds == load_config().rounds


def test_load_config_resolves_paths_relative_to_their_file(tmp_path, monkeypatch):
    directory = tmp_path / "odd [name] ${x}"
    directory.mkdir()
    (directory / "app.yaml").touch()
    (directory / "run.yaml").write_text("per_site: [{workload: {files: [app.yaml, '*.yaml']}}]")
    monkeypatch.chdir(tmp_path)
    config = load_config(config=directory / "run.yaml")
    stored = RunDirectory.create(tmp_path / "run", config).read_config()
    assert stored == config and config.sites == 1
    exact, pattern = config.build_site_configs()[0].workload.files
    assert find_files(exact) == [directory / "app.yaml"] == find_files(pattern)[:1]


def test_load_resume_config_refuses_changed_settings_except_logging():
    stored = load_config("smoke")
    assert (
        load_resume_config(stored, "smoke", None, ["wandb.mode=disabled"]).rounds == stored.rounds
    )
    with pytest.raises(InputError, match="cannot resume with seed=1"):
        load_resume_config(stored, None, None, ["seed=1"])


def test_load_resume_config_ignores_defaults_that_differ_from_stored_settings():
    stored = load_config("smoke", overrides=["method=fedavg", "training.gamma=0.5"])
    assert load_resume_config(stored, "smoke", None, ["method=fedavg"]) == stored
    with pytest.raises(InputError, match="cannot resume with method=fedora"):
        load_resume_config(stored, "smoke", None, ["method=fedora"])
    with pytest.raises(InputError, match="cannot resume with"):
        load_resume_config(stored, "heterogeneous", None, [])


def test_parse_overrides_resolves_history_and_init_but_not_pretrained(tmp_path, monkeypatch):
    (directory := tmp_path / "[a]").mkdir()
    monkeypatch.chdir(directory)
    layer = parse_overrides(["init=./pretrained", "per_site=[{workload: {history: state.json}}]"])
    assert layer["init"] == str(directory / "pretrained")
    assert layer["per_site"][0]["workload"]["history"] == str(directory / "state.json")
    assert parse_overrides(["init=pretrained"]) == {"init": "pretrained"}
    assert parse_overrides(["init=null", "workload.history=2024"]) == {
        "init": None,
        "workload": {"history": str(directory / "2024")},
    }


def test_load_config_inherits_agent_settings_from_init_unless_overridden():
    policy = ROOT / "tests" / "stored" / "run-v1"
    expected = read_policy(policy).config.agent
    assert load_config("smoke").agent != expected
    config = load_config("smoke", overrides={"init": policy})
    assert config.agent == expected
    assert load_resume_config(config, "smoke", None, {"init": policy}) == config
    overridden = load_config(overrides={"init": policy, "agent.dqn_layers": [7]}).agent
    assert overridden == expected.model_copy(update={"dqn_layers": [7]})


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], "fedora"),
        (["method=fl-dqn"], "fl-dqn"),
        (["method=fdqn"], "fdqn"),
        (["method=mine.yaml"], "mine"),
        (["method=mine.yaml", "agent.kind=hybrid"], "mine (hybrid)"),
        (["agent.kind=dqn"], "fedora (dqn)"),
        (["agent.kind=package.ideas:Munchausen"], "fedora (Munchausen)"),
        (["method=fedppo"], "fedppo"),
        (["agent.kind=ppo", "agent.network=ideas:Dueling"], "fedora (ppo, Dueling)"),
        (["method=fl-dqn", "rounds=5", "refinement.after=4"], "fl-dqn (fine-tuned)"),
        (["rounds=5", "refinement.after=5"], "fedora"),
    ],
)
def test_config_label_shows_what_differs_from_method(tmp_path, monkeypatch, overrides, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("base: fl-dqn")
    assert load_config(overrides=overrides).label == expected
