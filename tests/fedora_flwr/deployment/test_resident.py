"""The socket between the ClientApp and the resident process, and what that process caches."""

import stat
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress

from deployed_in_process import DeployedGrid
from described_sites import assert_same_policy
from flwr.app import ConfigRecord, RecordDict

from clients.storage import site_state
from fedora_flwr.deployment import site_socket
from strategies.transport import framing


def test_forwarder_gets_the_reply_or_a_failure_when_the_process_ends(tmp_path, monkeypatch):
    state_directory = tmp_path / ("too long for a socket's path " * 5)
    state_directory.mkdir()
    answers = [RecordDict({"reply": ConfigRecord({"data": bytes(10**6)})})]

    def serve_once():
        with suppress(IndexError), listener:
            site_socket.serve_requests(listener, lambda content: answers.pop())

    listener = site_socket.create_listener(state_directory)
    (thread := threading.Thread(target=serve_once)).start()
    assert stat.S_IMODE((state_directory / "socket").stat().st_mode) == 0o700
    assert len(site_socket.forward_request(state_directory, RecordDict())["reply"]["data"]) == 10**6
    during_request = site_socket.forward_request(state_directory, RecordDict())
    thread.join()
    monkeypatch.setattr(site_socket, "CONNECT_TIMEOUT_S", 0)
    for content in (during_request, site_socket.forward_request(state_directory, RecordDict())):
        assert site_socket.CRASH_REASON in content["failure"]["json"]


def test_node_imports_neither_torch_nor_the_simulator():
    code = "import sys, fedora_flwr.deployment.node; print({'torch', 'numba'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_frames_stay_within_their_limit(monkeypatch):
    monkeypatch.setattr(framing, "MAX_FRAME_BYTES", 10)
    content = RecordDict({"record": ConfigRecord({"data": bytes(range(200))})})
    frames = framing.split_into_frames(content)
    assert len(frames) > 20 and all(len(frames[name]["frame"]) <= 10 for name in frames)
    assert framing.join_frames(RecordDict(dict(sorted(frames.items())))) == content


def test_restarted_process_gives_the_same_policy_and_a_new_run_gets_edited_modules(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("fedora_flwr.reporting.run_report.write_run_report", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    grid, runs = DeployedGrid(tmp_path, ["a"]), []
    (grid.bundle("a") / "modules").mkdir(exist_ok=True)

    def restart_process(name, request, message, reply):
        grid.services.clear()
        return reply

    read_rollout, read_counts = site_state._read_rollout, Counter()

    def count_read(path):
        read_counts[len(runs), path.stem] += 1
        return read_rollout(path)

    monkeypatch.setattr(site_state, "_read_rollout", count_read)
    for version, tamper in enumerate([None, None, restart_process]):
        for directory in (tmp_path, grid.bundle("a") / "modules"):
            (directory / "edited.py").write_text(
                f"def metrics(*_): return {{'version': {version}}}"
            )
        runs.append(
            grid.train(
                "rounds=3",
                "refinement.after=null",
                "hooks=edited",
                out=f"run-{version}",
                tamper=tamper,
            )
        )
        assert runs[-1].read_history()[-1]["train"]["version"] == version
    assert [read_counts[version, "experience-1"] for version in (1, 2)] == [1, 2]
    assert_same_policy(runs[1].path, runs[2].path)
