"""The JSON-lines protocol, policy reloading, and the `serve` command."""

import io
import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
from pytest import approx
from scenarios import CHAIN, one_server

import fedora_flwr
from fedora_flwr.inference import service as service_module
from fedora_flwr.inference.service import Service
from fedora_flwr.installation import ROOT

SUBMIT = {"op": "submit", "device": "d0", "at_s": 5, "app": {"tasks": CHAIN}}


@pytest.fixture
def site_file(tmp_path):
    path = tmp_path / "site.json"
    path.write_text(json.dumps(one_server(CHAIN, CHAIN)))
    return path


def create_service(source, site_file, log=print):
    return Service(str(source), partial(fedora_flwr.load_policy, source), site_file, log)


def send_request(service, **request):
    return json.loads(service.handle_line(json.dumps(request).encode()))


def submit_task(**task):
    return SUBMIT | {"app": {"tasks": [{"name": "a", "cycles": 1} | task]}}


INVALID_REQUESTS = [
    {"op": "explode"},
    {"op": ["submit"]},
    {"op": "close"},
    {"op": "status", "at_s": 5},
    SUBMIT | {"device": "nobody"},
    SUBMIT | {"at_s": 0.5},
    SUBMIT | {"at_s": float("nan")},
    SUBMIT | {"at_s": 1e12},
    SUBMIT | {"at_s": 1.1, "id": "job", "device": "d1"},
    SUBMIT | {"id": "\ud800"},
    SUBMIT | {"deadline": 1},
    SUBMIT | {"self": 1},
    SUBMIT | {"search_ms": 1e9},
    SUBMIT | {"app": 7},
    SUBMIT | {"app": "missing.yaml"},
    SUBMIT | {"app": "\0"},
    SUBMIT | {"app": "/" + "x" * 5000},
    submit_task(after=["a"]),
    submit_task(allowed_on="moon"),
    submit_task(cycles=1e308),
    submit_task(name="\ud800"),
    submit_task(input_bytes=1e308, allowed_on="edge"),
    {"op": "set_links", "device": "d0", "at_s": 5, "uplink_bps": 0, "downlink_bps": -1},
    {"op": "set_links", "device": "d0", "at_s": 5, "uplink_bps": 1e-320},
    {"op": "server_down", "server": "moon", "at_s": 5},
    {"op": "get_plan", "id": "unknown"},
    {"op": "report", "id": "job", "at_s": 5, "event": "exploded", "task": "a"},
]
INVALID_LINES = [b"", b"{", b"[1]", b"\xff", b"[" * 100_000]
INVALID_LINES += [json.dumps(request).encode() for request in INVALID_REQUESTS]


def test_invalid_line_gets_an_error_and_changes_nothing(site_file):
    service = create_service("aee", site_file)
    send_request(service, **SUBMIT | {"at_s": 1, "id": "job"})
    status = {"ok": True, "ref": 7, "now_s": 1, "active": ["job"], "policies_loaded": 1}
    for line in INVALID_LINES:
        reply = json.loads(service.handle_line(line), parse_constant=pytest.fail)
        assert not reply["ok"] and reply["error"], line
        assert send_request(service, op="status", ref=7) == status
    assert send_request(service, **SUBMIT | {"at_s": 1})["plan"]["delay_s"] == approx(0.425)


def test_missing_argument_is_named(site_file):
    reply = send_request(create_service("aee", site_file), op="cancel", id="app-1")
    assert reply == {"ok": False, "error": "at_s: field required"}


def test_app_path_error_neither_blocks_nor_quotes_the_file(site_file, tmp_path):
    service, contents = create_service("aee", site_file), ["hunter2: [", "hunter2: 1", "<hunter2"]
    os.mkfifo(tmp_path / "fifo")
    for index, content in enumerate(contents):
        (tmp_path / f"file-{index}").write_text(content)
    for name in ("fifo", ".", *(f"file-{index}" for index in range(len(contents)))):
        reply = send_request(service, **SUBMIT | {"app": str(tmp_path / name)})
        assert not reply["ok"] and "hunter2" not in reply["error"]


def test_read_lines_truncates_a_long_line(monkeypatch):
    monkeypatch.setattr(service_module, "MAX_LINE_BYTES", 10)
    lines = service_module.read_lines(io.BytesIO(b"x" * 35 + b"\n{}\n{}"))
    assert list(lines) == [b"x" * 11, b"{}\n", b"{}"]


def test_replaced_policy_is_loaded_unless_it_is_damaged(smoke_run, site_file, tmp_path):
    from in_process import train

    file, warnings = tmp_path / "policy.safetensors", []
    shutil.copy(smoke_run.policy_file, file)
    service = create_service(file, site_file, warnings.append)
    delay_s, version = send_request(service, **SUBMIT)["plan"]["delay_s"], service.policy_version
    file.write_bytes(b"half a file")
    assert send_request(service, **SUBMIT | {"at_s": 500})["plan"]["delay_s"] == approx(delay_s)
    assert "damaged" in warnings[0] and service.policy_version == version
    train(tmp_path / "newer", "seed=1", "rounds=1").policy_file.replace(file)
    assert send_request(service, **SUBMIT | {"at_s": 1000})["plan"]["delay_s"] != approx(delay_s)
    assert service.policy_version != version


def test_serve_keeps_state_by_default_and_imports_no_training_library(site_file, tmp_path):
    program = (
        "import atexit, sys; from fedora_flwr.cli.main import main;"
        "atexit.register(lambda: print({'torch', 'flwr', 'wandb', 'matplotlib'} & {*sys.modules}));"
        "main()"
    )
    command = [sys.executable, "-c", program, "serve", site_file, "--policy", "greedy"]
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path / "home")}
    result = subprocess.run(
        command, input=json.dumps(SUBMIT), capture_output=True, text=True, env=environment
    )
    reply, imported = result.stdout.splitlines()
    assert result.stderr.startswith("Ready.\n") and imported == "set()"
    [state_file] = (tmp_path / "home" / "fedora-flwr").glob("site-*.sqlite")
    with fedora_flwr.Scheduler("greedy", site_file, state_file) as scheduler:
        assert scheduler.get_plan("app-1") == json.loads(reply)["plan"]


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def test_orchestrator_example_resubmits_broken_plans():
    lines = run_example("orchestrator.py", "heft")
    assert any("edge-0 is down, which breaks the plan of" in line for line in lines)
    assert lines[-1].startswith("still running:") and "scanner" not in lines[-1]


def test_worker_pool_example_executes_plans_and_corrects_promises():
    lines = run_example("worker_pool.py", "greedy", "2")
    promised_s = [float(line.split()[4]) for line in lines]
    assert len(lines) == 4
    assert promised_s[2] != promised_s[0]  # the same request on an idle site, after the reports
