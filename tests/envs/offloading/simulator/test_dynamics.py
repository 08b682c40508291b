"""The dynamics, on cases worked by hand and on random ones against the independent checker."""

from itertools import product

import numpy as np
import pytest
from plan_checker import check_capacity, check_plan
from pytest import approx
from scenarios import CHAIN, get_spans, one_server, random_scenario, run_actions

import fedora_flwr
from envs.model.settings import OffloadingSettings
from envs.offloading import rewards
from envs.offloading.baselines.heuristics import (
    HEURISTICS,
    Greedy,
    build_heuristic,
    compute_best_local_hz,
    tune_greedy,
)
from envs.offloading.metrics import compute_composite, compute_costs, compute_metrics
from envs.offloading.workloads.workload import Workload
from envs.readers.scenario import read_scenario


def test_local_time_and_energy_follow_the_frequency():
    _, plan = run_actions(one_server(CHAIN), [(0, 1), (0, 0.5)])
    # b: 2e8 cycles at 0.5 GHz take 0.4 s and 1e-27 * 2e8 * 0.25e18 = 0.05 J.
    assert (plan["delay_s"], plan["energy_j"], plan["cost"]) == approx((0.5, 0.15, 0.325))


def test_offloading_pays_for_both_transfers():
    _, plan = run_actions(one_server(CHAIN), [(0, 1), (1, 1)])
    assert get_spans(plan["devices"][0]["tasks"]) == approx(np.array([[0, 0.1], [0.2, 0.3]]))
    assert get_spans(plan["devices"][0]["transfers"]) == approx(
        np.array([[0.1, 0.2], [0.3, 0.325]])
    )
    assert (plan["delay_s"], plan["energy_j"]) == approx((0.325, 0.1 + 0.2 * 0.1))


@pytest.mark.parametrize(
    ("shares", "second"),
    [((1, 1), [0.3, 0.4]), ((0.5, 0.5), [0.2, 0.4]), ((0.5, 0.8), [0.4, 0.525])],
)
def test_tasks_overlap_on_a_server_only_if_their_shares_fit(shares, second):
    decisions = [(0, 1), (0, 1), (1, shares[0]), (1, shares[1])]
    _, plan = run_actions(one_server(CHAIN, CHAIN), decisions)
    assert get_spans(plan["devices"][1]["tasks"])[1] == approx(second)


@pytest.mark.parametrize(("reserved_from", "start"), [(0.31, 0.2), (0.29, 0.6)])
def test_a_task_takes_a_gap_only_if_it_fits_whole(reserved_from, start):
    document = one_server(CHAIN)
    document["servers"][0]["reserved"] = [{"start_s": reserved_from, "finish_s": 0.6}]
    _, plan = run_actions(document, [(0, 1), (1, 1)])
    assert plan["devices"][0]["tasks"][1]["start_s"] == approx(start)


def test_an_item_goes_up_once_for_all_its_readers():
    fork = [*CHAIN, {"name": "c", "cycles": 1e8, "after": ["a"]}]
    _, plan = run_actions(one_server(fork), [(0, 1), (1, 1), (1, 1)])
    moves = [(move["data"], move["direction"]) for move in plan["devices"][0]["transfers"]]
    assert moves == [("a", "up"), ("b", "down")]
    assert plan["delay_s"] == approx(0.35)


def test_tasks_are_taken_by_upward_rank():
    tasks = [
        {"name": "big", "cycles": 3e8},
        {"name": "tail", "cycles": 2.5e8, "after": ["head"]},
        {"name": "head", "cycles": 1e8},
    ]
    _, plan = run_actions(one_server(tasks), [(0, 1)] * 3)
    assert [task["name"] for task in plan["devices"][0]["tasks"]] == ["head", "big", "tail"]


def test_delay_counts_from_the_release_and_waits_for_what_is_reserved():
    busy = {"release_s": 1, "cpu_busy_until_s": 1.2, "uplink_busy_until_s": 1.5}
    _, plan = run_actions(one_server(CHAIN, **busy), [(0, 1), (1, 1)])
    assert plan["delay_s"] == approx(0.725)  # up from 1.5, run from 1.6, down from 1.7


def test_serial_timing_sums_and_scales_shares_down():
    state, plan = run_actions(
        one_server(CHAIN, CHAIN), [(0, 1), (0, 1), (1, 1), (1, 0.25)], serial=True
    )
    # 1.25 is asked, so shares become 0.8 and 0.2. b's own 50 kB take 0.05 s up and 0.025 s down.
    assert [device["delay_s"] for device in plan["devices"]] == approx([0.3, 0.675])
    assert plan["energy_j"] == approx(0.1 + 0.2 * 0.05)
    assert compute_metrics(state)["composite"] == approx(
        plan["cost"] + 0.5
    )  # one overbooking, two devices
    rises = (0.2 + 0.575) / 2
    assert rewards.compute_eq21_rewards(state)[-1] == approx(
        1 - 0.5 * rises / 1.5 - 0.5 * 0.01 - 0.25
    )


def test_eq21_charges_a_miss_once_at_the_last_task():
    state, _ = run_actions(one_server(CHAIN, deadline_s=0.25), [(0, 1), (1, 1)])
    first = 1 - 0.5 * 0.1 / 0.25 - 0.5 * 0.1
    last = 0 - 0.5 * 0.225 / 0.25 - 0.5 * 0.02 - 0.075 / 0.25
    assert rewards.compute_eq21_rewards(state) == approx([first, last])
    assert compute_metrics(state)["completion_rate"] == 0


def test_spent_airtime_masks_the_server():
    _, plan = run_actions(
        one_server(CHAIN, CHAIN), [(0, 1), (0, 1), (1, 1), (1, 1)], airtime_s=0.15
    )
    assert [device["tasks"][1]["on"] for device in plan["devices"]] == ["edge", "local"]


def test_credit_adds_up_to_the_cost_and_charges_only_for_others():
    def sum_charges(state, wait_charge):
        reward_sum = rewards.compute_credit_rewards(state, wait_charge, 0)[
            state.tasks["app"] == 0
        ].sum()
        typical = 2 * rewards.compute_typical_cost(len(state.apps) - 1)
        return (typical - reward_sum) * 0.15 * 0.945  # the mean task's cost at 0.8 GHz

    alone, plan = run_actions(one_server(CHAIN), [(0, 1), (1, 1)])
    assert sum_charges(alone, 1) == approx(plan["cost"])
    crowded, _ = run_actions(one_server(CHAIN, CHAIN), [(0, 1), (0, 1), (1, 1), (1, 1)])
    assert sum_charges(crowded, 0) == approx(plan["cost"])
    assert sum_charges(crowded, 1) > sum_charges(crowded, 0)


def test_pack_scenario_names_a_task_with_no_valid_placement():
    pinned = [CHAIN[0], CHAIN[1] | {"allowed_on": "edge"}]
    with pytest.raises(fedora_flwr.InputError, match="task 'b' of 'd0'"):
        fedora_flwr.load_policy("greedy").plan(one_server(pinned, uplink_bps=0))


@pytest.mark.parametrize("name", [*HEURISTICS, "trained"])
def test_every_plan_passes_the_independent_checker(name, smoke_run):
    policy = fedora_flwr.load_policy(smoke_run.path if name == "trained" else name)
    for seed in range(300 if name == "are" else 40):
        scenario = random_scenario(seed)
        check_plan(scenario, policy.plan(scenario))


def test_check_plan_rejects_invalid_plans():
    scenario = read_scenario(one_server(CHAIN, CHAIN))
    for fault in ({"start_s": 0.2, "finish_s": 0.3}, {"cpu_hz": 1e9}, {"on": "local"}):
        plan = fedora_flwr.load_policy("aee").plan(scenario)
        plan["devices"][1]["tasks"][1] |= fault
        with pytest.raises(AssertionError):
            check_plan(scenario, plan)


@pytest.mark.parametrize("workload", [{}, {"arrival_rate_hz": 1.5, "arrivals_per_device": 2}])
def test_sampled_episodes_never_overbook(workload):
    rng = np.random.default_rng(1)
    state = Workload(OffloadingSettings(workload=workload), 5).sample(rng, 12)
    build_heuristic("are", rng, None)(state)
    apps = state.apps[state.tasks["app"]]
    assert (state.tasks["start_s"] >= apps["release_s"]).all()
    bookings = {}
    for task, app in zip(state.tasks, apps, strict=True):
        where = app["episode"], task["placement"] or -1 - app["device"]
        share = task["share"] if task["placement"] else 1
        bookings.setdefault(where, []).append((task["start_s"], task["finish_s"], share))
        for later in state.successors[task["first_successor"] : task["end_successor"]]:
            assert state.tasks[later]["start_s"] >= task["finish_s"]
    for each in bookings.values():
        check_capacity(each)


def test_compute_best_local_hz_matches_the_closed_form():
    assert compute_best_local_hz(0.5, 0.5, 1e-27) == approx(0.5 ** (1 / 3) * 1e9)


def test_heuristics_rank_by_cost_as_expected():
    rng = np.random.default_rng(0)
    workload = Workload(OffloadingSettings(workload={"own_family_share": 1 / 6}))
    state, cost = workload.sample(rng, 32), {}
    for name in HEURISTICS:
        build_heuristic(name, rng, lambda: workload.sample(rng, 32))(state)
        cost[name] = compute_costs(state).mean()
    assert sorted(cost, key=cost.get) == [
        "sjf-tuned",
        "sjf",
        "greedy-tuned",
        "greedy",
        "heft",
        "aee",
        "are",
        "ale",
    ]
    assert cost["ale"] == approx(state.apps["cycles"].mean() / 1e9)  # 1 s and 1 J per 1e9 cycles


@pytest.mark.parametrize(
    ("order", "axes"),
    [
        ("round_robin", [np.arange(0.5, 1.1, 0.1), np.arange(0, 6, 0.5), [0.0], [0.0]]),
        (
            "shortest_first",
            [[0.4, 0.5, 0.6, 0.7], [-1.0, -0.5, 0.0, 0.5], [0.0, 0.1, 0.2], [0.0, 0.3]],
        ),
    ],
)
def test_tune_greedy_is_as_good_as_a_dense_grid(order, axes):
    state = Workload(OffloadingSettings()).sample(np.random.default_rng(2), 32)

    def evaluate_rule(rule):
        rule(state)
        return compute_composite(state)

    grid = [Greedy(*point, order=order) for point in product(*axes)]
    assert evaluate_rule(tune_greedy(state, order)) <= 1.003 * min(map(evaluate_rule, grid))
