"""Checks, before a run, that a Ray cluster can host its sites.

Usage: python -m fedora_flwr.runtime.cluster CPUS GPUS RUN_DIRECTORY ERROR_FILE
Writes one line per unmet requirement to ERROR_FILE.

Flower waits indefinitely when no node can host a site, and its errors do not name the node.
"""

import os
import sys
import tempfile
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedora_flwr.installation import compute_code_hash
from strategies.protocol import describe_code_mismatch

REPLY_TIMEOUT_S = 180


def inspect_node(marker_file: str) -> tuple[str, bool]:
    """Runs on a node: its code's hash, and whether it could delete `marker_file`."""
    # The node's own function, not a pickled copy of the server's.
    from fedora_flwr.installation import compute_code_hash

    try:
        Path(marker_file).unlink()
    except OSError:
        return compute_code_hash(), False
    return compute_code_hash(), True


def find_node_error(node_id: str, directory: Path) -> str | None:
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    inspect = ray.remote(inspect_node).options(num_cpus=0, scheduling_strategy=strategy)
    with tempfile.TemporaryDirectory(prefix=".", dir=directory) as shared:
        Path(shared).chmod(directory.stat().st_mode)
        marker_file = Path(shared) / "marker"
        marker_file.touch()
        try:
            result = inspect.remote(str(marker_file))
            code, can_write = ray.get(result, timeout=REPLY_TIMEOUT_S)
        except ray.exceptions.RayError as error:
            return f"it cannot run fedora-flwr: {str(error).strip().splitlines()[-1]}"
    if code != compute_code_hash():
        return describe_code_mismatch(code, compute_code_hash())
    if not can_write:
        return f"it cannot write in {directory}. Put --out on a file system that every node shares"
    return None


def find_cluster_errors(cpus: float, gpus: float, directory: Path) -> list[str]:
    # The path that Flower gives its workers, so that these checks import what they will.
    path = os.pathsep.join(filter(None, [*sys.path, os.environ.get("PYTHONPATH")]))
    ray.init(runtime_env={"env_vars": {"PYTHONPATH": path}}, include_dashboard=False)
    hosts = [
        node
        for node in ray.nodes()
        if node["Resources"].get("CPU", 0) >= cpus and node["Resources"].get("GPU", 0) >= gpus
    ]
    if not hosts:
        return [f"no Ray node has the {cpus:g} CPU(s) and {gpus:g} GPU(s) that a site asks for"]
    return [
        f"Ray node {node['NodeName']} ({node['NodeID']:.8}): {error}"
        for node in hosts
        if (error := find_node_error(node["NodeID"], directory))
    ]


if __name__ == "__main__":
    errors = find_cluster_errors(float(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3]))
    Path(sys.argv[4]).write_text("\n".join(errors), encoding="utf-8")
