from dataclasses import replace

import numpy as np
import pytest
from plan_checker import check_capacity, check_plan
from pytest import approx
from scenarios import random_scenario

import fedora_flwr
from envs.model.application import Application, Task
from envs.model.scenario import Device, Reservation, Scenario, Server
from envs.model.settings import OffloadingSettings
from envs.offloading.baselines.heuristics import Greedy
from envs.offloading.simulator.state import DOWN, LOCAL, NONE, UP
from envs.offloading.workloads.workload import Workload


@pytest.mark.parametrize(("cycles", "expected_start_s"), [(1e9, 1.0), (1.1e9, 3.0)])
def test_a_local_task_takes_the_first_gap_that_fits(cycles, expected_start_s):
    reserved = (Reservation(0, 1), Reservation(2, 3))
    app = Application("app", (Task("task", cycles),))
    device = Device("device", app, (1e6,), (1e6,), cpu_reserved=reserved)
    plan = fedora_flwr.load_policy("heft").plan(Scenario("site", (Server("edge", 1e9),), (device,)))
    assert plan["devices"][0]["tasks"][0]["start_s"] == approx(expected_start_s)


@pytest.mark.parametrize("seed", range(10))
def test_plans_avoid_the_reservations_of_a_device(seed):
    rng = np.random.default_rng(seed)
    scenario = random_scenario(seed)

    def sample_reservations():
        return tuple(Reservation(*pair) for pair in np.sort(rng.uniform(0, 1, 12)).reshape(-1, 2))

    names = ("cpu_reserved", "uplink_reserved", "downlink_reserved")
    devices = [
        replace(device, **{name: sample_reservations() for name in names})
        for device in scenario.devices
    ]
    scenario = replace(scenario, devices=tuple(devices))
    check_plan(scenario, fedora_flwr.load_policy("sjf").plan(scenario))


def test_arrivals_on_one_device_use_gaps_and_never_overlap():
    settings = {
        "site": {"devices": 1},
        "workload": {"arrival_rate_hz": 5, "arrivals_per_device": 60},
    }
    state = Workload(OffloadingSettings.model_validate(settings)).sample(
        np.random.default_rng(0), 1
    )
    Greedy()(state)
    local = state.tasks[state.tasks["placement"] == LOCAL]
    assert (np.diff(local["start_s"]) < 0).any()
    check_capacity([(*span, 1) for span in local[["start_s", "finish_s"]].tolist()])
    for direction in (DOWN, UP):
        sent = state.replicas[state.replicas[:, direction]["server"] != NONE, direction]
        check_capacity([(*span, 1) for span in sent[["sent_s", "available_at_s"]].tolist()])
