"""`serve --http`: routes, authentication, limits and metrics."""

import json
from functools import partial

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx
from scenarios import CHAIN, one_server

from fedora_flwr import InputError, load_policy
from fedora_flwr.inference.http.app import HttpLimits, create_app
from fedora_flwr.inference.http.schemas import get_reply_model
from fedora_flwr.inference.http.security import TokenBucket, load_token
from fedora_flwr.inference.http.server import format_url, open_listener
from fedora_flwr.inference.service import OPERATION_NAMES, Service
from fedora_flwr.installation import ROOT

TOKEN = "0123456789abcdef"
SUBMIT = {"device": "d0", "at_s": 0, "id": "job", "app": {"tasks": CHAIN}}


def create_service():
    return Service("aee", partial(load_policy, "aee"), one_server(CHAIN, CHAIN), print)


def create_client(**limits):
    app = create_app(create_service(), TOKEN.encode(), HttpLimits(**limits))
    return TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"})


def test_every_operation_replies_as_json_lines_do_and_as_its_schema_says():
    rates = {"uplink_bps": 1e6, "downlink_bps": 1e6, "at_s": 1}
    requests = {
        "submit": SUBMIT | {"ref": 7},
        "report": {"id": "job", "event": "finished", "task": "a", "at_s": 0.15},
        "get_plan": {"id": "job"},
        "status": {},
        "cancel": {"id": "job", "at_s": 0.2},
        "set_links": {"device": "d0", **rates},
        "add_server": {"server": "new", **rates},
        "add_device": {"device": "new", **rates},
        "get_site": {},
        "server_down": {"server": "new", "at_s": 1},
        "server_up": {"server": "new", "at_s": 1},
        "remove_server": {"server": "new", "at_s": 1},
        "remove_device": {"device": "new", "at_s": 1},
        "reset_clock": {"at_s": 0},
        "reset_estimates": {},
    }
    assert set(requests) == set(OPERATION_NAMES)
    client, service = create_client(), create_service()
    for operation, body in requests.items():
        reply = client.post(f"/v1/{operation}", json=body).raise_for_status().text
        assert reply == service.handle_line(json.dumps(body | {"op": operation}).encode())
        get_reply_model(operation).model_validate_json(reply)


def test_openapi_schema_describes_requests_and_resolves_its_references():
    response = create_client().get("/openapi.json")
    schema = response.json()
    assert set(schema["paths"]) == {"/healthz", *(f"/v1/{name}" for name in OPERATION_NAMES)}
    body = schema["paths"]["/v1/report"]["post"]["requestBody"]["content"]["application/json"]
    assert body["schema"]["required"] == ["id", "event", "at_s"]
    assert body["schema"]["properties"]["event"]["enum"] == ["started", "finished", "failed"]
    references = {part.split('"')[0] for part in response.text.split('"$ref": "')[1:]}
    assert references <= {
        f"#/components/schemas/{name}" for name in schema["components"]["schemas"]
    }


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", f"Basic {TOKEN}"])
def test_all_routes_but_healthz_need_the_token(authorization):
    client, headers = create_client(max_requests_per_s=1e-3), {"Authorization": authorization}
    assert client.post("/v1/submit", json=SUBMIT, headers=headers).status_code == 401
    for path in ("/metrics", "/openapi.json"):
        assert client.get(path, headers=headers).status_code == 401
    assert client.get("/healthz", headers=headers).json() == {"ok": True}
    assert client.post("/v1/status").json()["active"] == []  # the rate limit is not used up
    assert client.post("/v1/status").status_code == 429


def test_body_limit_applies_with_and_without_a_content_length():
    client = create_client(max_body_bytes=100)
    for content in (b" " * 101, iter([b" " * 60] * 2)):
        assert client.post("/v1/status", content=content).status_code == 413
    assert client.post("/v1/status", content=b"{}".ljust(100)).status_code == 200


def test_submit_refuses_a_file_path():
    path = ROOT / "examples" / "applications" / "door_camera.yaml"
    response = create_client().post("/v1/submit", json=SUBMIT | {"app": str(path), "ref": 1})
    assert response.status_code == 400
    assert response.json()["ref"] == 1 and "never a file path" in response.json()["error"]


def test_metrics_report_requests_load_misses_outages_and_the_policy():
    client = create_client()
    client.post("/v1/submit", json=SUBMIT | {"deadline_s": 0.2})
    client.post("/v1/submit", json=SUBMIT | {"at_s": 1, "id": "second"})
    client.post("/v1/submit", json={})
    client.post(
        "/v1/add_server", json={"server": 'a"\n', "at_s": 1.25, "uplink_bps": 0, "downlink_bps": 0}
    )
    client.post("/v1/server_down", json={"server": 'a"\n', "at_s": 1.25})
    values = {
        (sample.name.removeprefix("fedora_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    expected = {
        ("requests_total", "200", "submit"): 2,
        ("requests_total", "400", "submit"): 1,
        ("request_duration_seconds_count", "submit"): 3,
        ("resource_load", "edge", "server"): 1,
        ("resource_load", "d0", "downlink"): 0,
        ("resource_backlog_seconds", "edge", "server"): 0.05,
        ("deadline_misses_total",): 1,
        ("applications_active",): 1,
        ("server_down", "edge"): 0,
        ("server_down", 'a"\n'): 1,
        ("policy_info", "aee"): 1,
    }
    assert {key: values[key] for key in expected} == approx(expected)


def test_token_bucket_refills_at_its_rate():
    times_s = iter([0, 0, 0, 0, 0.4, 0.6, 100, 100, 100])
    bucket = TokenBucket(2, lambda: next(times_s))
    assert [bucket.try_acquire() for _ in range(8)] == [1, 1, 0, 0, 1, 1, 1, 0]


def test_load_token_creates_a_private_file_and_refuses_a_short_token(tmp_path):
    path = tmp_path / "new" / "token"
    assert load_token(path) == load_token(path) != load_token(tmp_path / "other")
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_text("\n")
    with pytest.raises(InputError, match="at least 16"):
        load_token(path)


def test_open_listener_defaults_to_loopback():
    with open_listener("0") as listener:
        assert format_url(listener).startswith("http://127.0.0.1:")
    for address in ("", "localhost", "70000", "127.0.0.1:-1"):
        with pytest.raises(InputError, match=r"\[HOST:\]PORT"):
            open_listener(address)
