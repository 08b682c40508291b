"""Simulation on a Ray cluster of two nodes, each in a network namespace."""

import os
import re
import secrets
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import in_process
import pytest
from described_sites import assert_same_policy
from namespaces import Network, needs_namespaces
from real_federation import TIMEOUT_S, run_command

from fedora_flwr.installation import ROOT
from fedora_flwr.runtime.processes import build_flower_environment

pytestmark = [pytest.mark.deployment, needs_namespaces]
ADDRESS = "simulation.ray_address=10.0.0.5:6379"
# Waits until both nodes have trained a site. If told to, it crashes a worker after round 1.
HOOKS = """
import os, pathlib, ray, time

def metrics(weights, model):
    directory = pathlib.Path({directory!r})
    (directory / f"node-{{ray.get_runtime_context().get_node_id()}}").touch()
    while len(list(directory.glob("node-*"))) < 2:
        time.sleep(0.1)
    if (directory / "crash").exists() and (directory / "run" / "history.jsonl").stat().st_size:
        (directory / "crash").unlink(missing_ok=True)
        os._exit(1)
    return {{}}
"""


@pytest.fixture(scope="module")
def run_on_head():
    """Starts the cluster by the commands in docs/cluster.md, with one CPU a node."""
    page = (ROOT / "docs" / "cluster.md").read_text()
    (export,) = re.findall(r"^export [^#]+", page, re.MULTILINE)
    commands = re.findall(r"^ray start [^#]+", page, re.MULTILINE)
    # A short path, for Ray's sockets.
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as name,
        pytest.MonkeyPatch.context() as patch,
        Network("head", "worker") as network,
    ):
        home = Path(name)
        # The token is in its default location, which the launcher's private HOME would hide.
        (home / ".ray").mkdir()
        (home / ".ray" / "auth_token").write_text(secrets.token_hex(32))
        cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
        patch.setenv("XDG_CACHE_HOME", cache)  # or each worker would compile the simulator
        patch.setenv("HOME", name)
        patch.setenv("RAY_AUTH_MODE", "token")
        environment = build_flower_environment(home) | {"RAY_TMPDIR": name}
        for host, command in zip(network.addresses, commands, strict=True):
            script = f"{export}; {command} --num-cpus 1"
            arguments = [*network.get_command_prefix(host), "sh", "-c", script]
            subprocess.run(arguments, cwd=home, env=environment, check=True, timeout=TIMEOUT_S)
        yield partial(run_command, prefix=network.get_command_prefix("head"))


def test_cluster_run_equals_a_local_run_after_a_worker_crash(run_on_head, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recording.py").write_text(HOOKS.format(directory=str(tmp_path)))
    (tmp_path / "crash").touch()
    settings = ["rounds=3", "sites=3", "agent.gat.embedding=0", "wandb.mode=disabled"]
    settings += ["privacy.secure_aggregation=true"]  # a site's keys follow it between workers
    on_cluster = ["hooks=recording", ADDRESS]

    crashed = run_on_head(
        "train", "--preset", "smoke", *settings, *on_cluster, "--out", "run", status=1
    )
    assert "a Ray worker died" in crashed.stderr
    run_on_head("train", "--out", "run", "--resume")

    assert len(list(tmp_path.glob("node-*"))) == 2
    assert_same_policy(tmp_path / "run", in_process.train(tmp_path / "local", *settings).path)


def test_train_refuses_a_cluster_without_the_resources_for_a_site(run_on_head, tmp_path):
    settings = [ADDRESS, "simulation.cpus_per_site=2"]
    refused = run_on_head("train", "--preset", "smoke", *settings, "--out", tmp_path, status=2)
    assert "no Ray node has the 2 CPU(s) and 0 GPU(s)" in refused.stderr
