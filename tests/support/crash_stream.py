"""Kills `serve` at random points of a request stream, beside a service that never stops."""

import json
import multiprocessing
import os
import socket
import sys
import time
from collections import Counter
from functools import partial

from live_sites import DEVICE_NAMES, SERVER_NAMES, SITE, check_no_overbooking

from fedora_flwr.cli.main import main
from fedora_flwr.inference.policy import load_policy
from fedora_flwr.inference.service import Service

POLICY = "greedy"


def run_command(connection, arguments):
    for descriptor in (0, 1):
        os.dup2(connection.fileno(), descriptor)
    with open(0) as sys.stdin, open(1, "w") as sys.stdout, open(os.devnull, "w") as sys.stderr:  # noqa: PTH123
        sys.argv = ["fedora-flwr", *arguments]
        main()


class ServeProcess:
    """The real command, forked from a process that has done the imports."""

    def __init__(self, site_file, state_file):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["fedora_flwr.cli.main", "fedora_flwr.inference.service"])
        self.connection, child_connection = socket.socketpair()
        arguments = ["serve", str(site_file), "--policy", POLICY, "--state", str(state_file)]
        self.process = context.Process(target=run_command, args=(child_connection, arguments))
        with child_connection:
            self.process.start()
        self.reader = self.connection.makefile("rb")

    def send(self, request):
        self.connection.sendall(json.dumps(request).encode() + b"\n")

    def call(self, request):
        self.send(request)
        return json.loads(self.reader.readline())

    def kill(self):
        """Returns the reply that was written before the kill, if any."""
        self.process.kill()
        self.process.join()
        with self.connection, self.reader:
            try:
                line = self.reader.readline()
            except ConnectionResetError:  # it died with the request unread
                return None
        return json.loads(line) if line.endswith(b"\n") else None


def generate_request(rng, scheduler, apps, index):
    """Mostly submissions. Times increase strictly, so the clock identifies the last commit."""
    at_s, draw = scheduler.now_s + 1e-6 + rng.expovariate(10), rng.random()
    device, active = rng.choice(DEVICE_NAMES), scheduler.active
    if draw < 0.03:
        operation = rng.choice(["server_down", "server_up", "server_up"])
        return {"op": operation, "server": rng.choice(SERVER_NAMES), "at_s": at_s}
    if draw < 0.1:
        rate = rng.uniform(4e6, 4e7)
        return {"op": "set_links", "device": device, "uplink_bps": rate, "at_s": at_s}
    if draw < 0.15 and active:
        return {"op": "cancel", "id": rng.choice(active), "at_s": at_s}
    if draw < 0.4 and active:
        plan = scheduler.get_plan(rng.choice(active))
        for task in plan["tasks"]:
            if task["start_s"] < at_s < task["finish_s"]:
                report = {"id": plan["id"], "task": task["name"], "at_s": at_s}
                return {"op": "report", "event": rng.choice(["finished", "failed"]), **report}
    request = {"op": "submit", "app": rng.choice(apps), "device": device, "at_s": at_s}
    return request | ({"id": f"job-{index}"} if rng.random() < 0.5 else {})


def run_crash_stream(directory, rng, apps, request_count, kill_count):
    """Asserts that no acknowledged request is lost and that nothing is overbooked.

    Returns how many kills came before the commit, between commit and reply, and after the reply.
    """
    site_file, state_file = directory / "site.json", directory / "state.sqlite"
    site_file.write_text(json.dumps(SITE))
    reference = Service(POLICY, partial(load_policy, POLICY), site_file, print)
    kill_indices = set(rng.sample(range(request_count), kill_count))
    server, outcomes, ids, latency_s = ServeProcess(site_file, state_file), Counter(), [], 0.002
    try:
        for index in range(request_count):
            acknowledged_s = reference.scheduler.now_s
            request = generate_request(rng, reference.scheduler, apps, index)
            expected = json.loads(reference.handle_line(json.dumps(request).encode()))
            assert expected["ok"], expected
            ids += [expected["plan"]["id"]] if "plan" in expected else []
            if index not in kill_indices:
                start_time = time.perf_counter()
                assert server.call(request) == expected
                latency_s = min(time.perf_counter() - start_time, 0.02)
                continue
            server.call({"op": "status"})  # it has started
            server.send(request)
            time.sleep(rng.uniform(0, 1.5 * latency_s))
            reply = server.kill()
            server = ServeProcess(site_file, state_file)
            now_s = server.call({"op": "status"})["now_s"]
            is_committed = now_s == request["at_s"]
            assert is_committed or (reply is None and now_s == acknowledged_s)
            assert reply in (None, expected)
            if not is_committed or (request["op"] == "submit" and "id" in request):
                assert server.call(request) == expected
            outcomes["replied" if reply else "committed" if is_committed else "uncommitted"] += 1
        plans = [server.call({"op": "get_plan", "id": id})["plan"] for id in ids]
    finally:
        server.kill()
    check_no_overbooking(plans)
    return outcomes
