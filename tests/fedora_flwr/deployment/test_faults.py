"""What a run does when sites, replies, disks and the server fail."""

import errno
import json
import math
import os
import shutil
import threading
import time
from types import SimpleNamespace

import in_process
import numpy as np
import pytest
from deployed_in_process import TINY, DeployedGrid, read_request
from described_sites import assert_same_policy
from flwr.app import Error, Message, RecordDict

from envs.common.errors import InputError
from fedora_flwr import client_app
from fedora_flwr.config.loading import load_config
from fedora_flwr.deployment.enrolment import add_site, revoke_site
from fedora_flwr.runs.directory import RunDirectory
from strategies.errors import FederationError
from strategies.protocol import Reply
from strategies.transport import deployment, serialization


@pytest.fixture(autouse=True)
def skip_run_report(monkeypatch):
    monkeypatch.setattr(
        "fedora_flwr.reporting.run_report.write_run_report", lambda *arguments: None
    )


@pytest.fixture(autouse=True)
def disable_poll_timeouts(monkeypatch):
    """Otherwise a polling thread that is scheduled late would lose a reply."""
    monkeypatch.setattr(deployment, "PROBE_DELAY_S", math.inf)
    monkeypatch.setattr(deployment, "OFFLINE_POLL_TIMEOUT_S", math.inf)
    monkeypatch.setattr(deployment, "ONLINE_POLL_TIMEOUT_S", math.inf)


@pytest.fixture
def grid(tmp_path):
    return DeployedGrid(tmp_path, ["a", "b"])


def read_reply(reply):
    return Reply.model_validate_json(serialization.unpack_payload(reply)[0])


def list_dropped(directory):
    return [line["left_out"] for line in directory.read_history()]


def test_invalid_replies_are_dropped_logged_and_never_reach_the_model(grid):
    def modify(message, reply, change_array=lambda values: values, **fields):
        groups = serialization.unpack_payload(reply)[1]
        arrays = groups["model-shared"]
        first = next(iter(arrays))
        arrays[first] = change_array(arrays[first])
        content = serialization.pack_payload(read_reply(reply).model_copy(update=fields), groups)
        return grid.build_signed_reply("b", message, content)

    faults = {
        "is not finite": lambda m, r: modify(m, r, lambda values: values * np.nan),
        "not float32": lambda m, r: modify(m, r, lambda values: values[..., :1]),
        "holds a value beyond": lambda m, r: modify(m, r, lambda values: values + 1e9),
        "claims 1000000000 transitions": lambda m, r: modify(m, r, transitions=10**9),
        "of no episodes": lambda m, r: modify(m, r, training={}),
        "a score has no cost": lambda m, r: modify(m, r, baselines=[{"x": {"episodes": 1}}]),
        "does not follow the protocol": lambda m, r: grid.build_signed_reply("b", m, RecordDict()),
        "could not be read": lambda m, r: lambda: 1 / 0,
        "no valid signature": lambda m, r: Message(RecordDict(), reply_to=m),
        "unsigned error": lambda m, r: Message(Error(1, "ImportError"), reply_to=m),
    }

    def break_b(name, request, message, reply):
        if name == "b" and request.train:
            return list(faults.values())[request.round - 1](message, reply)
        return reply

    def lose_b(name, request, message, reply):
        return None if name == "b" and request.train else reply

    settings = [f"rounds={len(faults)}", "evaluation.every=99"]
    faulty = grid.train(*settings, tamper=break_b)
    for expected, line in zip(faults, list_dropped(faulty), strict=True):
        assert list(line) == ["b"] and expected in line["b"]
        assert f"warning: b is left out: {line['b']}" in grid.lines
    assert_same_policy(faulty.path, grid.train(*settings, out="alone", tamper=lose_b).path)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("node", "it went offline"),
        ("node during upload", "it went offline"),
        ("message", "its request or its reply was lost"),
        ("upload", "its request or its reply was lost"),
    ],
)
def test_dead_site_is_detected_without_the_round_timeout(grid, monkeypatch, fault, reason):
    monkeypatch.setattr(deployment, "PROBE_DELAY_S", 0)
    monkeypatch.setattr(deployment, "OFFLINE_POLL_TIMEOUT_S", 0)
    monkeypatch.setattr(deployment, "ONLINE_POLL_TIMEOUT_S", 0)
    end_of_test = threading.Event()

    def kill_b(name, request, message, reply):
        if not (name == "b" and request.train):
            return reply
        grid.offline = {"b"} if "node" in fault else set()
        return end_of_test.wait if "upload" in fault else []

    directory = grid.train("rounds=1", tamper=kill_b)
    end_of_test.set()
    assert list_dropped(directory) == [{"b": reason}]


def test_reply_that_is_still_downloading_outlasts_the_answered_probe(grid, monkeypatch):
    monkeypatch.setattr(deployment, "PROBE_DELAY_S", 0)
    monkeypatch.setattr(deployment, "OFFLINE_POLL_TIMEOUT_S", 0)
    is_settled, probe_answered = deployment._is_settled, threading.Event()

    def check_and_signal(request):
        result = is_settled(request)
        if request.failure_reason and not result:
            probe_answered.set()
        return result

    def slow_down_b(name, request, message, reply):
        return (lambda: probe_answered.wait() and reply) if name == "b" and request.train else reply

    monkeypatch.setattr(deployment, "_is_settled", check_and_signal)
    assert list_dropped(grid.train("rounds=1", tamper=slow_down_b)) == [{}]


def test_slow_site_is_awaited_until_the_round_timeout(grid, monkeypatch):
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s)

    def advance_clock(interval_s):
        """The clock stands still unless the server is waiting for `b` alone."""
        time.sleep(interval_s)
        if "b" in grid.tampered_sites:
            grid.wait_for_accepted_reply("a")
            clock.now_s += 1

    def delay_b(name, request, message, reply):
        return [] if name == "b" and request.train else reply

    clock.sleep = advance_clock
    monkeypatch.setattr(deployment, "time", clock)
    directory = grid.train("rounds=1", "federation.round_timeout_s=40", tamper=delay_b)
    assert clock.now_s == 40
    assert list_dropped(directory) == [{"b": "it did not answer in time"}]


def test_revoked_sites_leave_the_quorum_and_the_delivery(tmp_path):
    grid = DeployedGrid(tmp_path, ["a", "b", "c"])

    def revoke(name, request, message, reply):
        if (name, request.round) == ("c", 1):
            revoke_site(grid.server, "b")
        return reply

    directory = grid.train("rounds=2", "federation.quorum=1", "method=scaffold", tamper=revoke)
    assert list_dropped(directory) == [{"b": "it was revoked"}, {}]
    assert list(directory.read_summary()["sites"]) == ["a", "c"] and not directory.has_work_left


def test_absent_site_returns_with_its_replay(grid):
    transitions = {}

    def disconnect_in_round_2(name, request, message, reply):
        if name == "b" and request.train:
            transitions[request.round] = read_reply(reply)
        grid.offline = {"b"} if request.round == 1 else set()
        return reply

    assert list_dropped(grid.train(tamper=disconnect_in_round_2)) == [
        {},
        {"b": "it is not connected"},
        {},
    ]
    first, third = transitions[1], transitions[3]
    assert third.transitions == first.transitions + third.training["steps"]


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("x")])
def test_site_with_lost_state_continues(grid, damage):
    def lose_state(name, request, message, reply):
        if (name, request.round) == ("b", 1):
            damage(next(grid.bundle("b").glob("state/replay/*/state-1.safetensors")))
        return reply

    assert list_dropped(grid.train("rounds=2", tamper=lose_state)) == [{}, {}]


def test_scaffold_resumes_exactly_after_a_repeated_round(grid):
    def kill_server(name, request, message, reply):
        if (name, request.round) == ("b", 2):  # both sites have stored round 2
            raise KeyboardInterrupt
        return reply

    with pytest.raises(KeyboardInterrupt):
        grid.train("method=scaffold", tamper=kill_server)
    with pytest.raises(InputError, match="with --federation"):
        in_process.run_trainer(RunDirectory(grid.directory / "run"))
    resumed = grid.train("method=scaffold", resume=True)
    assert_same_policy(resumed.path, grid.train("method=scaffold", out="uninterrupted").path)


@pytest.mark.parametrize("method", ["scaffold", "local"])
def test_added_site_joins_the_next_round(grid, method):
    def add_c(name, request, message, reply):
        if (name, request.round) == ("b", 1):
            add_site(grid.server, "c", grid.bundle("c"), load_config(overrides=["site.devices=2"]))
        return reply

    directory = grid.train(f"method={method}", "rounds=2", tamper=add_c)
    trained = [[n for n, s in h["sites"].items() if "train" in s] for h in directory.read_history()]
    assert trained == [["a", "b"], ["a", "b", "c"]]
    assert directory.read_summary()["validation_opponents"]["greedy"]["episodes"] == 2 + 2 + 1
    assert (grid.bundle("c") / "state" / "policy.safetensors").exists()


def test_resume_delivers_the_policy_to_an_absent_site(grid):
    grid.offline = {"b"}
    directory = grid.train("rounds=1")
    assert directory.read_summary()["undelivered"] == ["b"] and directory.has_work_left
    grid.offline = set()
    grid.train("rounds=1", resume=True)
    assert list(directory.read_summary()["sites"]) == ["a", "b"] and not directory.has_work_left
    assert_same_policy(grid.bundle("a") / "state", grid.bundle("b") / "state")


def test_run_fails_below_the_quorum(grid):
    def lose_b(name, request, message, reply):
        return None if name == "b" and request.round == 2 else reply

    with pytest.raises(FederationError, match=r"round 2 needs 2 .* b: the SuperLink did not"):
        grid.train("federation.quorum=1", tamper=lose_b)
    grid.offline = {"a", "b"}
    with pytest.raises(FederationError, match="missing: a, b"):
        grid.train(resume=True)


def test_bad_site_input_is_an_input_error_only_below_the_quorum(grid, capsys):
    file = grid.bundle("b") / "site.yaml"
    file.write_text(file.read_text().replace("files: []", "files: secret-plan.json"))
    assert "wrong" in list_dropped(grid.train("rounds=1"))[0]["b"]
    with pytest.raises(InputError, match="b: a setting or a file is wrong"):
        grid.train("federation.quorum=1", out="strict")
    assert "secret-plan" in capsys.readouterr().out
    assert "secret-plan" not in "".join(grid.lines)


def test_site_with_another_network_spec_is_left_out(tmp_path):
    grid = DeployedGrid(tmp_path, ["a", "b", "c"])

    def misdescribe(name, request, message, reply):
        if (name, request.kind) != ("a", "prepare"):
            return reply
        payload = read_reply(reply)
        payload.network_spec["feature_count"] += 1
        return grid.build_signed_reply("a", message, serialization.pack_payload(payload, {}))

    assert grid.train("rounds=1", tamper=misdescribe).is_finished
    assert any("a is left out: the sites need networks" in line for line in grid.lines)


def test_full_disk_gives_a_clear_error_and_keeps_the_checkpoint(grid, monkeypatch):
    def fail_fsync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_after(site):
        def tamper(name, request, message, reply):
            if request.round == 2:
                monkeypatch.setattr(os, "fsync", fail_fsync if name == site else fsync)
            return reply

        return tamper

    fsync, directory = os.fsync, RunDirectory(grid.directory / "run")
    with pytest.raises(OSError, match=r"cannot write .*checkpoint.safetensors: No space left"):
        grid.train("rounds=2", tamper=fill_after("b"))  # the server writes next
    assert directory.read_checkpoint().round == 1
    monkeypatch.setattr(os, "fsync", fsync)
    grid.train("rounds=2", resume=True, tamper=fill_after("a"))  # b writes next
    assert "No space left" in list_dropped(directory)[1]["b"]


def test_site_bounds_the_state_of_interrupted_runs(grid):
    def kill_server(name, request, message, reply):
        if request.train:
            raise KeyboardInterrupt
        return reply

    for attempt in range(4):
        with pytest.raises(KeyboardInterrupt):
            grid.train(out=f"killed-{attempt}", tamper=kill_server)
    assert len(list(grid.bundle("a").glob("state/replay/*"))) == 2


def run_simulation(tmp_path, tamper):
    return in_process.train(tmp_path, *TINY, "sites=2", "site.devices=3", tamper=tamper)


def test_dead_ray_worker_stops_a_simulation(tmp_path):
    def kill_worker(site, message, reply):
        if site == 1 and message.metadata.message_type == "train":
            return Message(Error(0, "The actor died unexpectedly"), reply_to=message)
        return reply

    with pytest.raises(FederationError, match="a Ray worker died"):
        run_simulation(tmp_path, kill_worker)


def test_worker_with_other_code_stops_a_simulation(tmp_path, monkeypatch):
    def move_to_a_stale_worker(site, message, reply):
        if message.metadata.message_type == "train":
            monkeypatch.setattr(client_app, "compute_code_hash", lambda: "stale")
        return reply

    with pytest.raises(InputError, match=r"site-1: it runs other code than the server \(stale"):
        run_simulation(tmp_path, move_to_a_stale_worker)


def test_worker_without_the_site_state_stops_a_simulation(tmp_path):
    def hide_state(site, message, reply):
        if site == 1 and message.metadata.message_type == "train":
            shutil.rmtree(read_request(message).directory)
        return reply

    with pytest.raises(InputError, match="site-1: the state of round 1 is missing"):
        run_simulation(tmp_path, hide_state)
    assert json.loads((tmp_path / "history.jsonl").read_text())["round"] == 1
