"""Three sites that differ in hardware, applications and links, and a check of equal policies."""

import json
import shutil

import numpy as np

from fedora_flwr.installation import ROOT
from fedora_flwr.runs.policy_file import read_policy

NAMES = ["cameras", "line 7", "yard"]
TRACE = {"files": "data/warehouse_walk.csv", "unit": "Mbit/s", "uplink": "uplink_mbps"}
PER_SITE = [
    {
        "name": "cameras",
        "site": {"devices": 6, "servers": 2},
        "workload": {"files": "data/applications"},
        "channel": {"trace": TRACE},
    },
    {"name": "line 7", "priority": 3, "site": {"devices": 8, "server_cpu_hz": [3e9, 2e9]}},
    {"name": "yard", "site": {"devices": 5, "servers": 1}},
]


def write_description(directory):
    """Writes the description with its files, and returns its path."""
    shutil.copytree(ROOT / "examples" / "applications", directory / "data" / "applications")
    (directory / "data" / "applications" / "metadata.yaml").write_text("owner: cameras\n")
    shutil.copy(ROOT / "examples" / "traces" / "warehouse_walk.csv", directory / "data")
    (directory / "sites.yaml").write_text(json.dumps({"per_site": PER_SITE}))
    return directory / "sites.yaml"


def assert_same_policy(first, second):
    first, second = read_policy(first).model.merge_roles(), read_policy(second).model.merge_roles()
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)
