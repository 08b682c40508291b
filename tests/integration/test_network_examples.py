"""The network presets, their examples, and the notebook."""

import json
import math
import runpy
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from in_process import train
from matplotlib.image import imread
from plan_checker import check_plan

import fedora_flwr
from envs.readers.scenario import read_scenario

EXAMPLES = Path(__file__).parents[2] / "examples"
SCENARIO = EXAMPLES / "network" / "cloud_site.yaml"
TINY = [
    *("rounds=1", "sites=2", "training.episodes=2", "evaluation.episodes=2"),
    *("evaluation.validation_episodes=2", "evaluation.tuning_episodes=1"),
]
SMALL_SITE = ["site.devices=3", "workload.tasks=[3,5]"]
ROAD = ["channel.mobility.model=file", f"channel.mobility.files={EXAMPLES}/network/road.csv"]


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("vehicles", ROAD),
        ("dense-cell", ["method=centralized", "per_site=[{site: {cloud: true}}, {}]"]),
    ],
)
def test_a_network_preset_trains_a_policy_that_plans_any_network(tmp_path, preset, overrides):
    directory = train(tmp_path, *TINY, *SMALL_SITE, *overrides, preset=preset)
    assert directory.read_config().label.endswith("(ppo)")
    check_plan(read_scenario(SCENARIO), fedora_flwr.load_policy(directory.path).plan(SCENARIO))


@pytest.mark.parametrize("preset", ["cloud", "vehicles", "dense-cell"])
def test_the_sweep_of_a_preset_changes_its_composite(preset):
    run_sweep = runpy.run_path(EXAMPLES / "network" / "sweep.py")["run_sweep"]
    composites = [result["composite"] for result in run_sweep(preset, "sjf", 6).values()]
    assert all(map(math.isfinite, composites)) and len(set(composites)) > 2


def test_the_notebook_trains_a_policy_and_draws_a_valid_plan(tmp_path, monkeypatch):
    def train_briefly(settings, preset, out):
        overrides = [f"{key}={value}" for key, value in settings.items()]
        return train(out, *overrides, *TINY, preset=preset).path

    images = []
    display = SimpleNamespace(Image=lambda path: images.append(imread(path)))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.setitem(vars(fedora_flwr), "train", train_briefly)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    variables = {}
    for cell in json.loads((EXAMPLES / "graph_to_gantt.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), variables)
    check_plan(read_scenario(variables["scenario"]), variables["plan"])
    assert len(images) == 1 and images[0].std() > 0
