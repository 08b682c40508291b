"""A secure run across a lossy network: the server and each site have a network namespace."""

import pytest
from deployed_in_process import TINY
from described_sites import assert_same_policy
from namespaces import Network, needs_namespaces
from real_federation import RealFederation

from fedora_flwr.runs.directory import RunDirectory

pytestmark = [pytest.mark.deployment, needs_namespaces]
LOSS_PERCENT = 2


@pytest.fixture
def federation(tmp_path):
    with Network("server", "a", "b", "c", "late") as network:
        federation = RealFederation(tmp_path, "a", "b", "c", "site.devices=3", network=network)
        try:
            yield federation
        finally:
            federation.close()


def test_secure_run_survives_packet_loss_a_partition_and_a_killed_site(federation, tmp_path):
    network, run = federation.network, RunDirectory(tmp_path / "run")
    for name in ("server", "a", "b", "c"):
        federation.start(name)
    network.set_packet_loss("server", LOSS_PERCENT)
    federation.wait_until_online()
    round_1, round_3 = (federation.hold_training("a", count) for count in (1, 3))
    round_4 = federation.hold_training("b", 4)
    settings = [*TINY, "rounds=4", "evaluation.every=9", "privacy.secure_aggregation=true"]
    federation.start_training(*settings, "hooks=gate", "--out", run.path)

    round_1.wait_until_reached()
    federation.run_on_server("deploy", "add", federation.server, "late", "site.devices=3")
    file = federation.get_bundle("late") / "site.yaml"
    file.write_text(file.read_text().replace("aggregation: false", "aggregation: true"))
    round_2 = federation.hold_training("late", 1)
    federation.start("late")
    federation.wait_until_online()
    round_1.release()

    round_2.wait_until_reached()  # it has shared its keys, and the others mask with them
    network.set_packet_loss("late", 100)
    round_2.release()
    round_3.wait_until_reached()
    network.set_packet_loss("late", LOSS_PERCENT)
    federation.wait_until_online()
    round_3.release()

    round_4.wait_until_reached()
    federation.kill("b")
    assert federation.wait_for_exit("train") == 0, federation.read_log("train")

    assert [entry["left_out"] for entry in run.read_history()] == [
        {},
        {"late": "it went offline"},
        {"late": "it is not connected"},
        {"b": "it went offline"},
    ]
    summary = run.read_summary()
    assert summary["undelivered"] == ["b"] and summary["sites"] == {}
    for name in ("a", "c", "late"):
        assert_same_policy(run.path, federation.get_bundle(name) / "state")
    assert network.count_dropped_packets("server") > 0
