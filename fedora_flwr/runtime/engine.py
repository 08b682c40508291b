"""Flower's simulation engine for one job, in a process of its own.

Usage: python -m fedora_flwr.runtime.engine JOB_DIRECTORY NODE_COUNT BACKEND_CONFIG [PATH]...

`flwr run` would put a SuperLink, a SuperExec and its own process in front of the same engine.
They add to the start-up time, and the SuperLink's port runs code for any user of the machine.
Each PATH is appended to `sys.path`, here and in the workers.
"""

import json
import logging
import os
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray

MIN_DISPATCH_INTERVAL_S = 0.01
DISPATCH_INTERVAL_PER_NODE_S = 1e-4  # each pass queries every node


def start_local_ray(init_args: dict[str, Any]) -> None:
    """Flower is imported while Ray's services start.

    Flower's own `ray.init` would pass a runtime environment, for which Ray discards the workers
    that it has already started.
    """
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    with ThreadPoolExecutor(1) as pool:
        modules = pool.map(import_module, ["flwr.simulation", "fedora_flwr.server_app"])
        ray.init(include_dashboard=False, logging_level=logging.WARNING, **init_args)
        list(modules)  # raises what an import has raised


def shorten_dispatch_interval(node_count: int) -> None:
    """Flower looks for new messages every 0.1 s, and has no setting for that."""
    vce_api: Any = import_module("flwr.server.superlink.fleet.vce.vce_api")
    dispatch_messages = vce_api.add_messages_to_queue
    interval_s = max(MIN_DISPATCH_INTERVAL_S, node_count * DISPATCH_INTERVAL_PER_NODE_S)

    def dispatch_often(state: Any, queue: Any, nodes: Any, stop_event: threading.Event) -> None:
        event = SimpleNamespace(
            is_set=stop_event.is_set, wait=lambda _: stop_event.wait(interval_s)
        )
        dispatch_messages(state, queue, nodes, event)

    vce_api.add_messages_to_queue = dispatch_often


def run_engine(job_directory: Path, node_count: int, backend_config: dict[str, Any]) -> None:
    if os.environ["RAY_ADDRESS"] == "local":
        start_local_ray(backend_config["init_args"])

    from flwr.serverapp import ServerApp
    from flwr.simulation import run_simulation

    from fedora_flwr import client_app
    from fedora_flwr.server_app import run_simulated_job

    app = ServerApp()
    app.main()(lambda grid, context: run_simulated_job(grid, job_directory))
    shorten_dispatch_interval(node_count)
    run_simulation(app, client_app.app, node_count, backend_config=backend_config)


if __name__ == "__main__":
    sys.path += [path for path in sys.argv[4:] if path not in sys.path]
    try:
        run_engine(Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3]))
    except Exception:
        traceback.print_exc()
        os._exit(1)  # the ServerApp's thread would otherwise wait for replies indefinitely
