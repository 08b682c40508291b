"""A federation's real processes, run with the commands that an operator types."""

import json
import os
import subprocess
import sysconfig
import time
from contextlib import suppress

import psutil

from fedora_flwr.runtime.processes import find_free_port

TIMEOUT_S = 600  # for a machine that is busy with other things too
ENVIRONMENT = {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
# With `hooks=gate`, a site's Nth training call blocks while its bundle has the file `hold-N`.
GATE_MODULE = """
import pathlib, time

def metrics(weights, model):
    with open("training-calls", "ab") as calls:
        calls.write(b".")
        hold_file = pathlib.Path(f"hold-{calls.tell()}")
    if hold_file.exists():
        hold_file.with_suffix(".reached").touch()
    while hold_file.exists():
        time.sleep(0.1)
    return {}
"""


def run_command(*arguments, status=0, prefix=()):
    result = subprocess.run(
        [*prefix, "fedora-flwr", *map(str, arguments)],
        env=os.environ | ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert result.returncode == status, result.stderr
    return result


def wait_until(condition, interval_s=0.2):
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"no result in {TIMEOUT_S} s"
        time.sleep(interval_s)
    return result


class Hold:
    """A point in a site's training at which it waits for the test."""

    def __init__(self, federation, file):
        self.federation, self.file = federation, file
        file.touch()

    def wait_until_reached(self):
        self.federation.wait_during_training(self.file.with_suffix(".reached").exists)

    def release(self):
        self.file.unlink()


class RealFederation:
    """On loopback, or on a `Network` that has a host for the server and for each site."""

    def __init__(self, directory, *init_arguments, network=None):
        self.network, host = network, network.addresses["server"] if network else "localhost"
        self.directory, self.port, self.processes = directory, find_free_port(), {}
        self.server = directory / "bundles" / "server"
        options = ["--port", self.port, "--out", directory / "bundles"]
        run_command("deploy", "init", host, *init_arguments, *options)
        (directory / "gate.py").write_text(GATE_MODULE)

    def get_command_prefix(self, name):
        host = "server" if name == "train" else name
        return self.network.get_command_prefix(host) if self.network else []

    def run_on_server(self, *arguments):
        return run_command(*arguments, prefix=self.get_command_prefix("server"))

    def get_bundle(self, name):
        return self.server if name == "server" else self.server.parent / "sites" / name

    def start(self, name):
        if name != "server":
            (self.get_bundle(name) / "modules").mkdir(exist_ok=True)
            (self.get_bundle(name) / "modules" / "gate.py").write_text(GATE_MODULE)
        self.spawn(name, [self.get_bundle(name) / "start"])
        if name == "server":
            self.wait_for_line(name, "Ready: ")

    def start_training(self, *arguments):
        self.spawn("train", ["fedora-flwr", "train", "--federation", self.server, *arguments])

    def spawn(self, name, arguments):
        with (self.directory / f"{name}.log").open("wb") as log:
            self.processes[name] = psutil.Popen(
                [*self.get_command_prefix(name), *map(str, arguments)],
                cwd=self.directory,
                env=os.environ | ENVIRONMENT,
                stdout=log,
                stderr=log,
            )

    def hold_training(self, name, call_count):
        """Make the site wait at the end of its `call_count`-th training call from now."""
        calls = self.get_bundle(name) / "training-calls"
        index = call_count + (calls.stat().st_size if calls.exists() else 0)
        return Hold(self, self.get_bundle(name) / f"hold-{index}")

    def wait_during_training(self, condition):
        wait_until(lambda: condition() or self.processes["train"].poll() is not None)
        assert condition(), self.read_log("train")

    def wait_until_online(self):
        wait_until(lambda: set(self.get_states().values()) == {"online"}, interval_s=2)

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def wait_for_line(self, name, text):
        wait_until(lambda: text in self.read_log(name) or self.processes[name].poll() is not None)
        assert text in self.read_log(name), self.read_log(name)

    def wait_for_exit(self, name):
        return self.processes.pop(name).wait(TIMEOUT_S)

    def get_states(self):
        lines = self.run_on_server("deploy", "status", self.server, "--json").stdout.splitlines()
        return {state["site"]: state["status"] for state in map(json.loads, lines)}

    def list_processes(self, name):
        return [self.processes[name], *self.processes[name].children(recursive=True)]

    def kill(self, name):
        """As a power cut would: no process can clean up."""
        for process in self.list_processes(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait_for_exit(name)

    def close(self):
        for process in self.processes.values():
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        for name in list(self.processes):
            self.wait_for_exit(name)
