"""The online scheduler on a site with a backhaul, a cloud and a shared cell."""

import random

import numpy as np
import pytest
from plan_checker import check_backhaul_capacity, check_cell, check_device
from pytest import approx
from scenarios import CHAIN, get_spans, one_server, random_application, with_cloud

from envs.model.scenario import Device
from envs.model.settings import OffloadingSettings
from envs.offloading.workloads.workload import Workload
from envs.readers.scenario import read_scenario
from fedora_flwr import InputError, Scheduler
from fedora_flwr.inference.http.schemas import Plan

APP = {"tasks": [CHAIN[0], CHAIN[1] | {"allowed_on": "cloud"}]}
SITE = with_cloud(one_server(CHAIN, CHAIN))


def test_a_later_arrival_waits_for_the_backhaul_but_not_for_the_cloud():
    scheduler = Scheduler("heft", SITE)
    first, second = (scheduler.submit(APP, device, 0) for device in ("d0", "d1"))
    assert get_spans(first["backhaul_transfers"]) == approx(np.array([[0.2, 0.23], [0.25, 0.275]]))
    assert get_spans(second["tasks"])[1] == approx([0.24, 0.26])
    assert second["monetary_cost"] == approx(0.04)
    Plan.model_validate(second)


def test_a_later_arrival_waits_for_a_subchannel_also_after_a_restart(tmp_path):
    site, path = SITE | {"subchannels": 1}, tmp_path / "state.sqlite"
    with Scheduler("heft", site, path) as scheduler:
        first = scheduler.submit(APP, "d0", 0)
    with Scheduler("heft", site, path) as scheduler:
        assert scheduler.get_plan(first["id"]) == first
        assert get_spans(scheduler.submit(APP, "d1", 0)["transfers"])[0] == approx([0.2, 0.3])
        assert scheduler.get_site()["subchannels"] == 1


def test_reservations_in_a_cell_lapse_when_the_site_file_removes_it(tmp_path):
    site, path, app = one_server(CHAIN, CHAIN), tmp_path / "state.sqlite", {"tasks": CHAIN}
    with Scheduler("aee", site | {"subchannels": 1}, path) as scheduler:
        scheduler.submit(app, "d0", 0)
    with Scheduler("aee", site, path) as scheduler:
        assert get_spans(scheduler.submit(app, "d1", 0)["transfers"])[0] == approx([0.1, 0.2])


def test_a_late_backhaul_transfer_delays_what_follows_it():
    scheduler = Scheduler("heft", SITE)
    plan = scheduler.submit(APP, "d0", 0)
    (changed,) = scheduler.report(plan["id"], "finished", 0.5, data="a", target="cloud").changed
    assert changed["backhaul_transfers"][0]["reported"] == "finished"
    assert changed["delay_s"] == approx(0.5 + 0.02 + 0.025 + 0.025)
    assert scheduler.get_site()["devices"][0]["uplink_bps"] == {"edge": 8e6}
    with pytest.raises(InputError, match="no such transfer"):
        scheduler.report(plan["id"], "finished", 0.5, data="a", target="edge")


@pytest.mark.parametrize("server", ["edge", "cloud"])
def test_a_plan_breaks_if_the_cloud_or_its_gateway_goes_down(server):
    scheduler = Scheduler("heft", SITE)
    plan = scheduler.submit(APP, "d0", 0)
    assert scheduler.server_down(server, 0.01).broken == [plan["id"]]
    with pytest.raises(InputError, match="cannot reach"):
        scheduler.submit(APP, "d0", 0.02)


def test_add_server_adds_a_cloud_without_rates():
    scheduler = Scheduler("heft", one_server(CHAIN))
    with pytest.raises(InputError, match="takes no rates"):
        scheduler.add_server("cloud", 0, 1e6, 1e6, cloud=True)
    with pytest.raises(InputError, match="uplink_bps: field required"):
        scheduler.add_server("second", 0)
    scheduler.add_server("cloud", 0, cpu_hz=1e10, backhaul_latency_s=0.02, cloud=True)
    scheduler.add_device("new", 0, [8e6], [16e6])
    plan = scheduler.submit(APP, "new", 0)
    assert plan["delay_s"] == approx(0.285)
    assert scheduler.report(plan["id"], "started", 0, task="a").changed == []
    with pytest.raises(InputError, match="last server"):
        scheduler.remove_server("edge", 0)


@pytest.mark.parametrize("seed", range(4))
def test_retimed_plans_pass_the_independent_checker(seed):
    rng, site = random.Random(seed), with_cloud(one_server(*[CHAIN] * 6)) | {"subchannels": 2}
    site["servers"].insert(0, {"name": "second", "backhaul_bps": 2e7, "backhaul_latency_s": 0.01})
    scenario, scheduler = read_scenario(site), Scheduler("aee", site)
    servers = {server.name: server for server in scenario.servers}
    devices = [
        Device(each.name, random_application(rng), each.uplink_bps, each.downlink_bps)
        for each in scenario.devices
    ]
    ids = [scheduler.submit(device.app, device.name, 0)["id"] for device in devices]
    scheduler.cancel(ids[0], 0)
    first_task = scheduler.get_plan(ids[1])["tasks"][0]
    scheduler.report(ids[1], "failed", 0, task=first_task["name"])
    plans = [scheduler.get_plan(each) for each in ids[1:]]
    assert any(plan["revision"] for plan in plans)
    for device, plan in zip(devices[1:], plans, strict=True):
        check_device(device, plan, servers)
    check_cell(scenario, plans)
    check_backhaul_capacity(servers, plans)


def test_training_on_a_history_uses_the_recorded_network(tmp_path):
    path = tmp_path / "state.sqlite"
    with Scheduler("heft", SITE | {"subchannels": 2}, path) as scheduler:
        for second in range(8):
            scheduler.submit(APP, "d0", second)
    workload = Workload(OffloadingSettings(workload={"history": str(path)}))
    assert workload.settings.site.build_servers() == list(read_scenario(SITE).servers)
    state = workload.sample(np.random.default_rng(0), 1)
    assert state.episodes["subchannel_share"].tolist() == [0.5]
    assert state.allowed[1].tolist() == [False, False, True]
