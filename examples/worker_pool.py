"""Executes plans: worker processes run CPU-bound tasks in the planned order and report over HTTP.

Each processor of the site is one worker process. A task hashes for a number of iterations that
the scheduler does not know, so the first plans are too short, and later ones use the reports.
The tasks exchange no data, so the plans have no transfers.

Usage: python examples/worker_pool.py POLICY [ROUND_COUNT]
"""

import hashlib
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

SITE = {
    "servers": [{"name": "edge", "cpu_hz": 2.4e9}],
    "devices": [{"name": name, "uplink_bps": 3e7, "downlink_bps": 4e7} for name in ("a", "b")],
}
APP = {
    "name": "inspection",
    "tasks": [
        {"name": "capture", "cycles": 1e6},
        {"name": "measure", "cycles": 8e6, "after": ["capture"]},
        {"name": "classify", "cycles": 8e6, "after": ["capture"]},
        {"name": "decide", "cycles": 1e6, "after": ["measure", "classify"], "allowed_on": "local"},
    ],
}
PREDECESSORS = {task["name"]: task.get("after", []) for task in APP["tasks"]}
ITERATIONS_AT_1_GHZ = {"capture": 20_000, "measure": 200_000, "classify": 300_000, "decide": 10_000}


def run_task(name, cpu_hz):
    """Runs in a worker. A slower processor is emulated by more iterations."""
    iteration_count = round(ITERATIONS_AT_1_GHZ[name] * 1e9 / cpu_hz)
    return hashlib.pbkdf2_hmac("sha256", name.encode(), b"", iteration_count)


@contextmanager
def start_scheduler(policy, directory):
    """Yields a function that sends one request."""
    (directory / "site.json").write_text(json.dumps(SITE))
    command = ["fedora-flwr", "serve", directory / "site.json", "--policy", policy, "--http", "0"]
    command += ["--state", directory / "state.sqlite", "--token-file", directory / "token"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if line.startswith("Listening: "):
                    break
                print(line, end="", file=sys.stderr)
            else:
                sys.exit("the scheduler did not start")
            headers = {"Authorization": f"Bearer {(directory / 'token').read_text().strip()}"}
            with httpx.Client(base_url=line.split()[1], headers=headers, trust_env=False) as client:

                def send_request(operation, **arguments):
                    body = {"at_s": time.time(), **arguments}
                    reply = client.post(f"/v1/{operation}", json=body, timeout=60).json()
                    if not reply["ok"]:
                        raise RuntimeError(reply["error"])
                    return reply

                yield send_request
        finally:
            server.terminate()


def select_next_tasks(plans, unstarted):
    """Each worker's next (id, task), by planned start."""
    next_tasks = {}
    entries = [(id, task) for id in plans for task in plans[id]["tasks"]]
    for id, task in sorted(entries, key=lambda entry: entry[1]["start_s"]):
        if (id, task["name"]) in unstarted:
            worker = plans[id]["name"] if task["on"] == "local" else task["on"]
            next_tasks.setdefault(worker, (id, task))
    return next_tasks


def execute_plans(send_request, workers, plans):
    """Run all tasks of `plans`, which is updated with each revision."""
    unstarted = {(id, name) for id in plans for name in PREDECESSORS}
    running, finished = {}, set()

    def report_event(id, task, event):
        for plan in send_request("report", id=id, task=task, event=event)["changed"]:
            plans[plan["id"]] = plan

    while unstarted or running:
        busy_workers = {worker for worker, _, _ in running.values()}
        for worker, (id, task) in select_next_tasks(plans, unstarted).items():
            name = task["name"]
            is_ready = all((id, earlier) in finished for earlier in PREDECESSORS[name])
            if is_ready and worker not in busy_workers:
                unstarted.remove((id, name))
                report_event(id, name, "started")
                running[workers[worker].submit(run_task, name, task["cpu_hz"])] = worker, id, name
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            future.result()
            _, id, name = running.pop(future)
            finished.add((id, name))
            report_event(id, name, "finished")


def main(policy, round_count="5"):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        send_request = stack.enter_context(start_scheduler(policy, directory))
        names = [each["name"] for each in SITE["servers"] + SITE["devices"]]
        workers = {name: stack.enter_context(ProcessPoolExecutor(1)) for name in names}
        wait([worker.submit(int) for worker in workers.values()])  # start the processes
        for _ in range(int(round_count)):
            submitted = [
                send_request("submit", app=APP, device=device["name"])["plan"]
                for device in SITE["devices"]
            ]
            plans = {plan["id"]: plan for plan in submitted}
            execute_plans(send_request, workers, plans)
            for plan in submitted:
                print(
                    f"{plan['id']} on {plan['name']}: promised {plan['promised_delay_s']:.3f} s, "
                    f"took {plans[plan['id']]['delay_s']:.3f} s"
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
