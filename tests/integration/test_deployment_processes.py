"""nginx, a SuperLink and three sites, started from generated bundles.

The tests share them, and run in order. The server starts from the first release's database.
"""

import http.client
import json
import os
import socket
import sqlite3
import ssl
import time
from contextlib import closing

import httpx
import in_process
import numpy as np
import psutil
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from described_sites import NAMES, assert_same_policy, write_description
from flwr.app import Message, Metadata
from flwr.app.message import remove_content_from_message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_to_proto
from flwr.proto.control_pb2 import RegisterNodeRequest, StartRunRequest, StopRunRequest
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    PullMessagesRequest,
    PushMessagesRequest,
    RegisterNodeFleetRequest,
)
from flwr.proto.node_pb2 import Node
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.inflatable.inflatable_protobuf_utils import make_push_object_fn_protobuf
from flwr.supercore.inflatable.inflatable_utils import push_objects
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from real_federation import RealFederation, run_command
from stored_bundles import install_stored_server, read_node_ids

from fedora_flwr.deployment.bundles import ServerBundle
from fedora_flwr.deployment.control import connect_to_superlink
from fedora_flwr.deployment.keys import create_node_key
from fedora_flwr.deployment.site_socket import CRASH_REASON
from fedora_flwr.errors import RunFailed
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.directory import RunDirectory
from strategies.protocol import Failure
from strategies.transport import serialization
from strategies.transport.framing import split_into_frames

pytestmark = pytest.mark.deployment
COMMON = ["agent.gat.embedding=0", "wandb.mode=disabled", "federation.round_timeout_s=500"]
PROTOBUF = {"Content-Type": "application/protobuf"}
OTHER_UID = 65534


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    directory = tmp_path_factory.mktemp("federation")
    federation = RealFederation(directory, "--config", write_description(directory))
    install_stored_server(ServerBundle(federation.server))
    try:
        for name in ("server", *NAMES):
            federation.start(name)
        federation.wait_until_online()
        yield federation
    finally:
        federation.close()


def read_key(federation, name):
    return (federation.get_bundle(name) / "node.key").read_bytes()


def connect_as_site(federation, private_key):
    """A client of the proxy that has what a site's bundle holds, and its public key."""
    key = load_ssh_private_key(private_key, None)
    authority = (federation.get_bundle("yard") / "ca.crt").read_bytes()
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    arguments = (f"localhost:{federation.port}", False, authority, [signer])
    return (
        FleetHttpClient.from_server_address(*arguments),
        ControlHttpClient.from_server_address(*arguments),
        public_key_to_bytes(key.public_key()),
    )


def expect_refusal(call, request):
    with pytest.raises(httpx.HTTPStatusError) as refused:
        call(request)
    return refused.value.response


def test_site_bundle_can_neither_submit_a_run_nor_register_a_node(federation):
    fleet, control, _ = connect_as_site(federation, read_key(federation, "yard"))
    new_key = create_node_key()[1].encode()
    for call, request in [
        (control.StartRun, StartRunRequest()),
        (control.RegisterNode, RegisterNodeRequest(public_key=new_key)),
        (fleet.RegisterNode, RegisterNodeFleetRequest(public_key=new_key)),
    ]:
        response = expect_refusal(call, request)
        assert (response.status_code, response.headers["server"]) == (403, "nginx")
        assert "403 Forbidden" in response.text  # the proxy's own page: the SuperLink saw nothing

    trust = ssl.create_default_context(cafile=federation.get_bundle("yard") / "ca.crt")
    for path, status in {
        "/v1/runtime/acquire-task": 403,
        "/v1/fleet/../control/list-nodes": 403,
        "/v1/fleet/%2e%2e/control/list-nodes": 403,
        "/v1/control/list-nodes/../../fleet/pull-messages": 401,  # reaches the fleet's route
    }.items():
        connection = http.client.HTTPSConnection("localhost", federation.port, context=trust)
        connection.request("POST", path, b"", PROTOBUF)
        assert connection.getresponse().status == status, path
        connection.close()


def test_control_client_tolerates_stopping_a_run_that_has_just_ended(federation, monkeypatch):
    bundle, listings = ServerBundle(federation.server), iter([[404], []])
    with connect_to_superlink(bundle) as control:
        monkeypatch.setattr(control, "list_unfinished_runs", lambda: next(listings))
        control.stop_runs()
    with (
        pytest.raises(RunFailed, match="refused a request"),
        connect_to_superlink(bundle) as control,
    ):
        control.client.StopRun(StopRunRequest(run_id=404))


def test_only_the_server_listens_and_only_on_loopback(federation):
    addresses = {
        (name, connection.laddr.ip)
        for name in ("server", *NAMES)
        for process in federation.list_processes(name)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert addresses == {("server", "127.0.0.1")}


def test_superlink_admits_a_key_only_between_add_and_revoke(federation):
    unknown_node, _, key = connect_as_site(federation, create_node_key()[0])
    expect_refusal(
        unknown_node.ActivateNode, ActivateNodeRequest(public_key=key, heartbeat_interval=30)
    )

    run_command("deploy", "add", federation.server, "guest")
    guest, _, key = connect_as_site(federation, read_key(federation, "guest"))
    activation = ActivateNodeRequest(public_key=key, heartbeat_interval=30)
    pull = PullMessagesRequest(node=Node(node_id=guest.ActivateNode(activation).node_id))
    assert not guest.PullMessages(pull).messages_list
    assert expect_refusal(unknown_node.PullMessages, pull).status_code == 401

    run_command("deploy", "revoke", federation.server, "guest")
    assert expect_refusal(guest.PullMessages, pull).status_code == 401
    expect_refusal(guest.ActivateNode, activation)
    assert federation.get_states() == dict.fromkeys(NAMES, "online")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another Unix user")
def test_loopback_routes_refuse_another_unix_user(federation):
    def post(port, path, uid, headers=None):
        os.seteuid(uid)  # a socket belongs to the user who creates it
        try:
            client = socket.socket()
        finally:
            os.seteuid(0)
        connection = http.client.HTTPConnection("127.0.0.1", port)
        client.connect(("127.0.0.1", port))
        connection.sock = trust.wrap_socket(client, server_hostname="localhost")
        with closing(connection):
            connection.request("POST", path, b"", PROTOBUF | (headers or {}))
            return connection.getresponse().status

    def find_port(name):
        (port,) = [
            connection.laddr.port
            for process in federation.list_processes(name)
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN and process.name() != "nginx"
        ]
        return port

    trust = ssl.create_default_context(cafile=federation.server / "ca.crt")
    link_port = find_port("server")
    assert post(link_port, "/v1/control/list-nodes", 0) == 200
    with socket.create_connection(("127.0.0.1", link_port)) as owners_connection:
        disguise = {"X-Forwarded-For": "{}:{}".format(*owners_connection.getsockname())}
        for path in ("/v1/control/list-nodes", "/v1/control/start-run", "/v1/runtime/acquire-task"):
            assert post(link_port, path, OTHER_UID) == 403
            assert post(link_port, path, OTHER_UID, disguise) == 403
    assert post(link_port, "/v1/fleet/pull-messages", OTHER_UID) == 401  # it lacks a signature


def test_run_survives_a_killed_site_a_killed_site_process_and_a_killed_server(federation, tmp_path):
    run, state = RunDirectory(tmp_path / "run"), federation.get_bundle("yard") / "state"
    settings = ["rounds=3", "training.replay=99000", "refinement.after=null", "evaluation.every=9"]
    settings += [*COMMON, "federation.quorum=0.3", "hooks=gate"]
    round_2 = [federation.hold_training(name, 2) for name in ("yard", "line 7")]
    round_3, resumed_round_3 = (federation.hold_training("cameras", count) for count in (3, 4))

    federation.start_training("--preset", "smoke", *settings, "--out", run.path)
    for hold in round_2:
        hold.wait_until_reached()
    federation.kill("yard")
    for process in federation.list_processes("line 7"):
        if process.cmdline()[2:4] == ["-m", "fedora_flwr.deployment.resident"]:
            process.kill()
    round_3.wait_until_reached()
    federation.kill("server")
    round_3.release()
    assert federation.wait_for_exit("train") == 1
    assert "--resume" in federation.read_log("train")
    before = run.read_history()
    assert before[1]["left_out"] == {"line 7": CRASH_REASON, "yard": "it went offline"}

    federation.start("yard")  # before its server, which it must wait for
    federation.start("server")
    federation.wait_until_online()
    federation.start_training("--out", run.path, "--resume")
    resumed_round_3.wait_until_reached()
    federation.wait_for_line("yard", "round 3: trained")
    replay = {path.stem for path in state.glob("replay/*/experience-*")}
    assert {"experience-1", "experience-3"} <= replay
    resumed_round_3.release()
    assert federation.wait_for_exit("train") == 0, federation.read_log("train")

    history = run.read_history()
    assert history[:2] == before and list(history[2]["sites"]) == NAMES
    for name in NAMES:
        assert_same_policy(run.path, federation.get_bundle(name) / "state")
    assert not list(state.glob("replay/*"))
    scenario, policy = ROOT / "examples" / "site.yaml", state / "policy.safetensors"
    plan = run_command("plan", scenario, "--policy", policy, "--json").stdout
    assert json.loads(plan)["cost"] > 0


def forge_messages(federation, start):
    """With its own key, `yard` answers a request for `cameras`, and sends that site one."""
    node_ids = read_node_ids(ServerBundle(federation.server))

    def find_request():
        query = "SELECT message_id, run_id FROM message WHERE message_type = 'train' "
        query += "AND dst_node_id = ? AND created_at > ?"
        signed_id = (node_ids["cameras"] + 2**63) % 2**64 - 2**63
        with closing(sqlite3.connect(federation.server / "state" / "superlink.db")) as database:
            return database.execute(query, (signed_id, start)).fetchone()

    message_id, run_id = find_request()
    run_id, sender = int(run_id) % 2**64, Node(node_id=node_ids["yard"])
    fleet, _, _ = connect_as_site(federation, read_key(federation, "yard"))
    content = split_into_frames(serialization.pack_failure(Failure(reason="forged")))
    for recipient, reply_to in ((SUPERLINK_NODE_ID, message_id), (node_ids["cameras"], "")):
        metadata = Metadata(
            run_id, "", sender.node_id, recipient, reply_to, "", start, 600, "train"
        )
        message = Message(metadata=metadata, content=content)
        metadata.__dict__["_message_id"] = message.object_id
        request = PushMessagesRequest(
            node=sender,
            messages_list=[message_to_proto(remove_content_from_message(message))],
            message_object_trees=[get_object_tree(message)],
        )
        response = fleet.PushMessages(request)
        assert response.objects_to_push  # Flower itself accepts the message
        push = make_push_object_fn_protobuf(fleet.PushObject, sender, run_id, response.session_id)
        objects = get_all_nested_objects(message)
        push_objects(objects, push, object_ids_to_push=set(response.objects_to_push))


@pytest.fixture(scope="module")
def second_run(federation, tmp_path_factory):
    """A short run that needs every site, with forged messages."""
    directory, description = tmp_path_factory.mktemp("second"), federation.directory / "sites.yaml"
    settings = ["method=scaffold", "strategy.weighting=priority", "rounds=2", "seed=5", *COMMON]
    settings += ["federation.quorum=1"]
    run = RunDirectory(directory / "deployed")
    run.previous_policy = read_policy_bytes(federation)
    start, round_1 = time.time(), federation.hold_training("cameras", 1)
    federation.start_training(
        "--preset", "smoke", "--config", description, *settings, "hooks=gate", "--out", run.path
    )
    round_1.wait_until_reached()
    forge_messages(federation, start)
    round_1.release()
    assert federation.wait_for_exit("train") == 0, federation.read_log("train")
    run.simulated = in_process.train(
        directory / "simulated", *settings, "sites=3", config=description
    )
    return run


def read_policy_bytes(federation):
    file = federation.get_bundle("cameras") / "state" / "policy.safetensors"
    return file.read_bytes() if file.exists() else None


def test_deployed_run_equals_the_simulation_despite_forged_messages(federation, second_run):
    models = (run.read_checkpoint().model for run in (second_run, second_run.simulated))
    np.testing.assert_equal(*models)
    assert not any(entry["left_out"] for entry in second_run.read_history())
    assert "refused a request: the server did not sign" in federation.read_log("cameras")


def test_site_promotes_by_validation_score_and_rolls_back(federation, second_run):
    """Either run's policy may be the better one: both are short."""
    bundle = federation.get_bundle("cameras")
    assert second_run.previous_policy, "this test follows the one that trains the first policy"
    promotion = json.loads((bundle / "state" / "report.json").read_text())["promotion"]
    new, current = (promotion["validation"][name]["composite"] for name in ("new", "current"))
    assert promotion["promoted"] == (new <= current)
    if new > current:
        assert read_policy_bytes(federation) == second_run.previous_policy
        assert "cameras keeps its current policy" in federation.read_log("train")
        run_command("deploy", "promote", bundle)
    assert_same_policy(bundle / "state", second_run.path)
    run_command("deploy", "rollback", bundle)
    assert read_policy_bytes(federation) == second_run.previous_policy


def test_stopped_federation_leaves_no_process(federation):
    processes = [each for name in ("server", *NAMES) for each in federation.list_processes(name)]
    federation.close()
    assert not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
