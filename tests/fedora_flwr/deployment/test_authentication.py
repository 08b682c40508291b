"""A site acts only on the server's requests, and the server only on that site's replies."""

import copy

import numpy as np
import pytest
from deployed_in_process import DeployedGrid
from described_sites import assert_same_policy
from flwr.app import Array, Error, Message, RecordDict

from fedora_flwr.installation import compute_code_hash
from strategies.protocol import Failure, Request
from strategies.transport import serialization


@pytest.fixture
def grid(tmp_path, monkeypatch):
    monkeypatch.setattr("fedora_flwr.reporting.run_report.write_run_report", lambda *_: None)
    return DeployedGrid(tmp_path, ["a", "b"])


def test_site_handles_only_new_requests_that_its_server_signed_for_it(grid, tmp_path, monkeypatch):
    handled = []
    monkeypatch.setattr(
        "fedora_flwr.client_app._answer_deployed", lambda *_: handled.append(1) or RecordDict()
    )

    def build_content():
        request = Request(kind="round", run_id="x", sites=[], round=2, code=compute_code_hash())
        return serialization.pack_payload(request, {"model-shared": {"w": np.ones(2)}})

    def sign(change=lambda content: None, name="a", server=grid, sequence_number=5):
        message = server.build_signed_message(name, build_content(), sequence_number)
        change(message.content)
        return message

    def change_round(content):
        content["payload"]["json"] = content["payload"]["json"].replace('"round":2', '"round":3')

    def change_array(content):
        content["model-shared"]["w"] = Array(np.zeros(2))

    def change_sequence_number(content):
        content["signature"]["sequence_number"] = 6

    other_server = DeployedGrid(tmp_path / "other", ["a"])
    other_server.server.write(grid.server.read())  # it knows the site's public key
    of_earlier_run = sign()
    grid.run.run_id = other_server.run.run_id = 1
    for message in (
        Message(build_content(), 100, "train"),
        *(sign(name="b"), sign(server=other_server), of_earlier_run),
        *map(sign, (change_round, change_array, change_sequence_number)),
    ):
        assert "did not sign" in grid.deliver_message("a", message).error.reason
    assert not handled and not (grid.bundle("a") / "state").exists()

    assert not grid.deliver_message("a", sign()).has_error()
    for replay in (sign(), sign(sequence_number=4)):
        assert "repeats or precedes" in grid.deliver_message("a", replay).error.reason
    assert handled == [1]


def test_server_discards_forged_replies_and_waits_for_the_signed_one(grid):
    earlier_replies = {}

    def forge_replies(name, request, message, reply):
        earlier = earlier_replies.setdefault(name, reply)
        if not (name == "a" and request.train):
            return reply
        altered = copy.deepcopy(reply.content)
        first = next(iter(altered["model-shared"]))
        altered["model-shared"][first] = Array(altered["model-shared"][first].numpy() + 1)
        failure = serialization.pack_failure(Failure(reason="forged", is_bad_input=True))
        forgeries = [
            Message(altered, reply_to=message),
            grid.build_signed_reply("a", message, copy.deepcopy(altered), signer="b"),
            grid.build_signed_reply("a", message, failure, signer="b"),
            Message(earlier.content, reply_to=message),
            Message(Error(2, "forged"), reply_to=message),
        ]
        return [*forgeries, reply]

    attacked = grid.train("rounds=1", "federation.quorum=1", tamper=forge_replies)
    assert_same_policy(attacked.path, grid.train("rounds=1", out="undisturbed").path)
