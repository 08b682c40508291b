import subprocess
import sys

import pytest
from in_process import train
from plan_checker import check_plan
from scenarios import random_scenario

import fedora_flwr
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.policy_file import locate_policy


def test_pretrained_is_at_most_one_megabyte():
    assert locate_policy("pretrained").stat().st_size <= 10**6


def test_pretrained_makes_plans_that_could_run():
    policy = fedora_flwr.load_policy("pretrained")
    for scenario in map(random_scenario, range(30)):
        check_plan(scenario, policy.plan(scenario))


def test_pretrained_beats_both_tuned_baselines_on_the_default_site():
    settings = ["sites=1", "evaluation.episodes=64", "evaluation.tuning_episodes=16"]
    results = fedora_flwr.evaluate("pretrained", "greedy-tuned", "sjf-tuned", overrides=settings)
    policy, *baselines = (result["composite"] for result in results)
    assert policy < 0.99 * min(baselines)


def test_plan_defaults_to_pretrained_and_imports_no_torch(tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from fedora_flwr.cli.main import main; main()",
    ]
    result = subprocess.run(
        [*command, "plan", ROOT / "examples" / "site.yaml"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "mean delay" in result.stdout and "| torch\n" not in result.stderr.replace("  ", "")


def test_init_pretrained_starts_a_run_from_its_weights(tmp_path):
    summary = train(tmp_path, "init=pretrained", "rounds=1", "sites=1").read_summary()
    assert (
        summary["opponents"]["initial"]["composite"] < summary["opponents"]["greedy"]["composite"]
    )


@pytest.mark.parametrize(
    "settings",
    [
        ["evaluation.episodes=1e9"],
        ["site.devices=1000", "site.servers=64", "workload.tasks=[5000,10000]"],
    ],
)
def test_evaluate_refuses_episodes_that_exceed_the_memory_limit(settings):
    with pytest.raises(fedora_flwr.InputError, match=r"evaluation\.\w*episodes.*the limit"):
        fedora_flwr.evaluate("greedy", overrides=settings)
