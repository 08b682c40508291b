"""Real Flower processes: `flwr run`, and the launcher when it is interrupted or its sites fail."""

import os
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import grpc
import psutil
import pytest
from described_sites import assert_same_policy
from in_process import train
from real_federation import wait_until

from fedora_flwr.installation import ROOT
from fedora_flwr.quiet import build_offline_environment
from fedora_flwr.runs.directory import RunDirectory

TIMEOUT_S = 300


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def flwr_run(tmp_path):
    """`flwr run .` against a local SuperLink of this test's own, which is ended afterwards."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        isolation = {"FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port), "RAY_TMPDIR": home}
        environment = build_offline_environment(Path(home)) | isolation

        def run(run_config):
            command = ["flwr", "run", ROOT, "--stream", "--run-config", run_config]
            options = {"cwd": tmp_path, "env": environment, "timeout": TIMEOUT_S, "text": True}
            return subprocess.run(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
            ).stdout

        try:
            yield run
        finally:
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    if process.environ().get("FLWR_HOME") == environment["FLWR_HOME"]:
                        for each in (*process.children(recursive=True), process):
                            with suppress(psutil.Error):
                                each.kill()


def test_flwr_run_trains_one_site_per_supernode(flwr_run, smoke_run, tmp_path):
    output = flwr_run('preset="smoke" out="here" overrides="seed=0 rounds=3"')
    assert f"2 sites, run directory {tmp_path.resolve() / 'here'}\n" in output, output
    assert "\ndone\n" in output, output
    assert_same_policy(tmp_path / "here", smoke_run.path)
    assert list((tmp_path / "here" / "wandb").glob("offline-run-*/*.wandb"))

    output = flwr_run('overrides="sites=6"')
    assert (
        'failed: sites=6, but there are 2 SuperNodes. Add: --federation-config "num-supernodes=6'
        in output
    )


def start_training(tmp_path, *arguments):
    command = [
        "fedora-flwr",
        "train",
        "--preset",
        "smoke",
        "wandb.mode=disabled",
        "agent.gat.embedding=0",
        *arguments,
    ]
    # A suite that a script starts in the background ignores Ctrl-C, and its children would too.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    )


def test_interrupted_runs_leave_nothing_running_and_resume_exactly(tmp_path):
    """Two runs at once end by kill -9 and SIGTERM. Both resume, and the longer gets Ctrl-C."""

    def interrupt(launcher, name, signal_number, after_round):
        directory = RunDirectory(tmp_path / name)
        wait_until(
            lambda: directory.history_file.exists() and len(directory.read_history()) >= after_round
        )
        descendants = psutil.Process(launcher.pid).children(recursive=True)
        addresses = {
            address.ip
            for process in descendants
            for connection in list_connections(process)
            for address in (connection.laddr, connection.raddr)
            if address
        }
        assert len(descendants) > 5 and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        assert_only_ray_listens_and_requires_its_token(descendants)
        os.kill(launcher.pid, signal_number)
        launcher.communicate(timeout=TIMEOUT_S)
        if signal_number == signal.SIGKILL:
            wait_until(lambda: all(map(has_exited, descendants)))
        assert all(map(has_exited, descendants)) and not directory.is_finished
        return launcher.returncode

    short, long = ["--out", "short", "rounds=25"], ["--out", "long", "rounds=10000"]
    with start_training(tmp_path, *short) as first, start_training(tmp_path, *long) as second:
        try:
            assert interrupt(first, "short", signal.SIGKILL, 3) == -signal.SIGKILL
            assert interrupt(second, "long", signal.SIGTERM, 1) == 128 + signal.SIGTERM
        finally:
            first.kill(), second.kill()
    reached = len(RunDirectory(tmp_path / "long").read_history())
    with (
        start_training(tmp_path, *short, "--resume") as first,
        start_training(tmp_path, *long, "--resume") as second,
    ):
        try:
            assert interrupt(second, "long", signal.SIGINT, reached + 2) == 128 + signal.SIGINT
            assert "Report:" in first.communicate(timeout=TIMEOUT_S)[1] and first.returncode == 0
        finally:
            first.kill(), second.kill()
    uninterrupted = train(tmp_path / "uninterrupted", "rounds=25", "agent.gat.embedding=0")
    assert_same_policy(tmp_path / "short", uninterrupted.path)


def assert_only_ray_listens_and_requires_its_token(processes):
    """There is no SuperLink to post an app to, and another user cannot read the token."""
    commands = {process: process.cmdline() for process in processes if not has_exited(process)}
    assert not [command for command in commands.values() if "superlink" in " ".join(command)]
    (gcs,) = [process for process, command in commands.items() if "gcs_server" in command[0]]
    token = gcs.environ()["RAY_AUTH_TOKEN"]
    assert token not in str(list(commands.values()))
    (port,) = [each.laddr.port for each in list_connections(gcs) if each.status == "LISTEN"]
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        get_cluster_id = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")
        assert get_cluster_id(b"", metadata=[("authorization", f"Bearer {token}")])
        with pytest.raises(grpc.RpcError) as refusal:
            get_cluster_id(b"")
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def list_connections(process):
    try:
        return process.net_connections("inet")
    except psutil.Error:
        return []


def test_train_reports_an_exception_at_the_sites_once_and_exits_with_1(tmp_path):
    (tmp_path / "faulty.py").write_text("def reward(outcomes):\n    return 1 / 0\n")
    with start_training(tmp_path, "reward=faulty:reward") as launcher:
        errors = launcher.communicate(timeout=TIMEOUT_S)[1]
    assert launcher.returncode == 1 and "division by zero" in errors.splitlines()[-1]
    assert errors.count("faulty.py, line 2") == 1
