"""How long `plan` takes with the policy loaded, and how fast the light commands answer."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import fedora_flwr
from benchmarks.common import (
    COMMAND,
    generate_application,
    generate_scenario,
    measure_median_s,
    print_row,
)
from envs.offloading.workloads.generator import MIXED
from fedora_flwr.installation import ROOT


def run(runs: Path) -> None:
    policy = fedora_flwr.load_policy("pretrained")
    times = [
        measure_median_s(partial(policy.plan, generate_scenario(seed)), 5) for seed in range(30)
    ]
    print_row(
        "10 devices",
        f"{median(times) * 1e3:.1f} ms; the slowest of 30 sites {max(times) * 1e3:.1f} ms",
    )

    with tempfile.TemporaryDirectory() as directory:
        for tasks in (1000, 10_000):
            file = Path(directory, f"{tasks}.json")
            application = generate_application(np.random.default_rng(0), MIXED, (tasks, tasks))
            fedora_flwr.write_application(application, file)
            device = {"name": "d", "app": str(file), "uplink_bps": 3e7, "downlink_bps": 4e7}
            scenario = {"servers": [{"name": name} for name in "abc"], "devices": [device]}
            print_row(
                f"load and plan {tasks:,} tasks",
                f"{measure_median_s(partial(policy.plan, scenario), 3):.2f} s",
            )

    for words in (["--help"], ["inspect", "examples/applications/door_camera.yaml"]):
        command = partial(
            subprocess.run, [COMMAND, *words], cwd=ROOT, capture_output=True, check=True
        )
        print_row(f"fedora-flwr {words[0]}", f"{measure_median_s(command, 5):.2f} s")
