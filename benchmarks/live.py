"""The online scheduler: crash recovery, promised deadlines, latency and memory."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import COMMAND, generate_application, print_row
from envs.model.application import Application
from envs.readers import to_native
from fedora_flwr import Scheduler
from fedora_flwr.config.catalog import PRETRAINED

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from crash_stream import run_crash_stream
from live_sites import DEVICE_NAMES, SITE
from simulated_execution import SimulatedSite

MEDIUM_LOAD_HZ = 0.6 * len(DEVICE_NAMES)
WARM_UP_COUNT = 200  # applications before the deadlines are counted


def run(runs: Path) -> None:
    measure_crash_recovery()
    measure_deadlines(PRETRAINED)
    measure_latency(PRETRAINED, use_http=False, request_count=100_000)
    measure_latency(PRETRAINED, use_http=True, request_count=10_000)
    for use_http in (False, True):
        measure_latency(PRETRAINED, use_http, request_count=2000, type_count=2000)


def generate_applications(tasks: tuple[int, int], count: int = 60) -> list[Application]:
    rng = np.random.default_rng(0)
    return [
        replace(generate_application(rng, index % 6, tasks), name=f"type-{index}")
        for index in range(count)
    ]


def measure_crash_recovery(request_count: int = 10_000, kill_count: int = 100) -> None:
    apps = [to_native(app) for app in generate_applications((5, 30))]
    with tempfile.TemporaryDirectory() as directory:
        outcomes = run_crash_stream(
            Path(directory), random.Random(0), apps, request_count, kill_count
        )
    print_row(
        f"{kill_count} kills in {request_count:,} requests",
        f"none lost, no overbooking; {outcomes['uncommitted']} before the commit, "
        f"{outcomes['committed']} between commit and reply, {outcomes['replied']} after the reply",
    )


def measure_deadlines(policy: str, app_count: int = 1000, seed: int = 0) -> None:
    """Tasks take 50% longer than declared, with 20% log-normal noise."""
    app_types = generate_applications((5, 30))
    for label, send_reports in (("without reports", False), ("with reports", True)):
        rng = random.Random(seed)
        apps = rng.choices(app_types, k=WARM_UP_COUNT + app_count)
        site = SimulatedSite(Scheduler(policy, SITE), rng, send_reports=send_reports)
        results = site.run(apps, MEDIUM_LOAD_HZ, reject_late=True)[WARM_UP_COUNT:]
        admitted = [each for each in results if each]
        met = np.mean([each.meets_deadline for each in admitted])
        kept = np.mean([each.delay_s <= each.plan["promised_delay_s"] for each in admitted])
        print_row(
            f"slow tasks, {label}",
            f"{len(admitted)} of {app_count} admitted; {met:.1%} met their deadline, "
            f"{kept:.1%} their promised delay",
        )


def measure_latency(policy: str, use_http: bool, request_count: int, type_count: int = 60) -> None:
    """30-task submissions with the state on disk. CPU time is the server's."""
    rng = np.random.default_rng(0)
    apps = [to_native(app) for app in generate_applications((30, 30), type_count)]
    wall_times_s, cpu_times_s, memory_mb = [], [], {}
    with start_server(policy, use_http) as (pid, submit):
        for index, at_s in enumerate(rng.exponential(1 / 4, request_count).cumsum(), start=1):
            request = {
                "at_s": at_s,
                "device": rng.choice(DEVICE_NAMES),
                "app": apps[index % type_count],
            }
            content = json.dumps(request if use_http else request | {"op": "submit"}).encode()
            start_cpu_s, start_time = read_cpu_time(pid), time.perf_counter()
            reply = submit(content)
            wall_times_s.append(time.perf_counter() - start_time)
            cpu_times_s.append(read_cpu_time(pid) - start_cpu_s)
            assert reply.startswith(b'{"ok": true'), reply
            if index in (request_count // 10, request_count):
                memory_mb[index] = psutil.Process(pid).memory_info().rss / 1e6
        has_torch = any("libtorch" in each.path for each in psutil.Process(pid).memory_maps())
    protocol = f"{'HTTP' if use_http else 'JSON lines'}, {type_count:,} applications"
    for clock, times_s in (("wall", wall_times_s), ("CPU", cpu_times_s)):
        median_ms, p99_ms = np.percentile(times_s, [50, 99]) * 1e3
        print_row(f"{protocol}, {clock} time", f"median {median_ms:.1f} ms, p99 {p99_ms:.1f} ms")
    sizes = ", ".join(f"{size:.0f} MB at request {index:,}" for index, size in memory_mb.items())
    print_row(f"{protocol}, resident memory", f"{sizes}; torch {'' if has_torch else 'not '}loaded")


def read_cpu_time(pid: int) -> float:
    """Linux numbers a process's CPU-time clock like this; see clock_getcpuclockid(3)."""
    return time.clock_gettime((~pid << 3) | 2)


@contextmanager
def start_server(policy: str, use_http: bool) -> Iterator[tuple[int, Callable[[bytes], bytes]]]:
    """Yields the process id, and a function from a submission to its reply."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "site.json").write_text(json.dumps(SITE))
        command = [COMMAND, "serve", f"{directory}/site.json", "--policy", policy]
        command += ["--state", f"{directory}/state.sqlite"]
        # A process that has had to compile holds more memory, so this one fills the cache.
        subprocess.run(command, input=b"", capture_output=True, check=True)
        command += ["--http", "0", "--token-file", f"{directory}/token"] * use_http
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as server:
            server.stderr.readline()  # Ready.

            def submit_line(content: bytes) -> bytes:
                server.stdin.write(content + b"\n")
                server.stdin.flush()
                return server.stdout.readline()

            def submit_http(content: bytes) -> bytes:
                connection.request("POST", "/v1/submit", content, headers)
                return connection.getresponse().read()

            try:
                if use_http:
                    address = server.stderr.readline().decode().strip().rpartition("/")[2]
                    token = Path(directory, "token").read_text().strip()
                    connection = HTTPConnection(address)
                    headers = {"Authorization": f"Bearer {token}"}
                yield server.pid, submit_http if use_http else submit_line
            finally:
                server.terminate()
