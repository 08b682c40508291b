"""The plan search, on a clock that counts its readings, so that every result is reproducible."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from plan_checker import check_plan
from pytest import approx
from scenarios import CHAIN, one_server, random_scenario

import fedora_flwr
from envs.model.settings import OffloadingSettings, SiteSettings
from envs.offloading.baselines.annealing import (
    BEST,
    PENALTY,
    Window,
    anneal_window,
    replay_plan,
)
from envs.offloading.baselines.heuristics import Greedy, build_heuristic
from envs.offloading.baselines.search import extract_decisions, improve_plan, sample_moves
from envs.offloading.metrics import compute_composite, compute_costs, compute_delays
from envs.offloading.plan import build_plan, pack_scenario
from envs.offloading.simulator.dynamics import commit_tasks, reset_episodes
from envs.offloading.workloads.workload import Workload
from envs.readers.scenario import read_scenario


def run_search(state, reading_count, local_shares=None):
    """One reading of the clock stands for 0.1 ms. Returns the number of readings."""
    times = itertools.count(step=1e-4)
    improve_plan(
        state, reading_count * 1e-4, np.random.default_rng(0), local_shares, times.__next__
    )
    return round(next(times) / 1e-4)


def schedule_document(document, rule):
    state = pack_scenario(read_scenario(document), SiteSettings())
    rule(state)
    return state


def find_met_limits(state):
    apps = state.apps
    is_in_time = compute_delays(state) <= apps["deadline_s"]
    return np.array(
        [is_in_time, apps["energy_j"] <= apps["energy_budget_j"], apps["violations"] == 0]
    )


@pytest.mark.parametrize("name", ["heft", "are", "sjf"])
@pytest.mark.parametrize("airtime_s", [None, 0.1])
def test_improve_plan_is_feasible_and_never_worse(name, airtime_s):
    gains, rng = [], np.random.default_rng(0)
    for scenario in map(random_scenario, range(20)):
        devices = [
            replace(each, deadline_s=rng.uniform(0.1, 1.5), energy_budget_j=rng.uniform(0.05, 0.6))
            for each in scenario.devices
        ]
        scenario = replace(scenario, devices=tuple(devices))
        state = pack_scenario(scenario, SiteSettings(airtime_s=airtime_s))
        build_heuristic(name, rng, None)(state)
        initial = state.copy()
        run_search(state, 80)
        check_plan(scenario, build_plan(scenario, state))
        assert (find_met_limits(state) >= find_met_limits(initial)).all()
        gains.append(compute_composite(initial) - compute_composite(state))
    assert min(gains) >= 0 < np.median(gains)


def test_improve_plan_keeps_a_deadline_that_raises_the_cost():
    # The cheapest speed, 0.79 GHz, would take 0.126 s.
    state = schedule_document(one_server(CHAIN[:1], deadline_s=0.105), Greedy(speed=2.0))
    run_search(state, 50)
    assert 0.104 < compute_delays(state)[0] <= 0.105


def test_improve_plan_repairs_a_deadline_at_a_higher_cost():
    state = schedule_document(one_server(CHAIN[:1], deadline_s=0.105), Greedy())
    initial_cost = compute_costs(state)[0]
    run_search(state, 50)
    assert 0.104 < compute_delays(state)[0] <= 0.105
    assert compute_costs(state)[0] > initial_cost


def test_improve_plan_minimises_cost_under_an_infeasible_deadline():
    state = schedule_document(one_server(CHAIN[:1], deadline_s=0.05), Greedy(speed=2.0))
    run_search(state, 50)
    assert state.tasks["share"][0] == approx(0.5 ** (1 / 3), abs=0.01)


def test_improve_plan_moves_a_late_application_forwards():
    # The server takes 0.1 s for d0 and 0.2 s for d1, which must therefore go first.
    document = one_server(*([{"name": "a", "cycles": c, "allowed_on": "edge"}] for c in (2e8, 4e8)))
    document["devices"][1]["deadline_s"] = 0.21
    state = schedule_document(document, Greedy(order="shortest_first"))
    run_search(state, 100)
    assert compute_delays(state) == approx([0.3, 0.2])


def test_improve_plan_reorders_the_tasks_of_an_application():
    # By upward rank `long` is first. With `short` first, its 1 s upload overlaps `long`.
    tasks = [
        {"name": "long", "cycles": 1e9, "allowed_on": "local"},
        {"name": "short", "cycles": 1e8, "output_bytes": 1e6, "allowed_on": "local"},
        {"name": "reader", "cycles": 2e7, "after": ["short"], "allowed_on": "edge"},
    ]
    state = schedule_document(one_server(tasks, deadline_s=9, energy_budget_j=9), Greedy(speed=2.0))
    assert compute_delays(state) == approx([2.11])
    run_search(state, 50, np.array([1.0]))
    assert compute_delays(state) == approx([1.11])


def test_improve_plan_finds_the_enumerated_optimum():
    levels = np.array([0.5, 0.8, 1.0])
    state, costs = schedule_document(one_server(CHAIN, CHAIN), Greedy()), []
    for decisions in itertools.product([(1, 1.0), *((0, share) for share in levels)], repeat=4):
        reset_episodes(state)
        commit_tasks(state, np.arange(4), *map(np.array, zip(*decisions, strict=True)))
        costs.append(compute_costs(state).mean())
    Greedy(speed=2.0, price=50.0)(state)
    run_search(state, 100, levels)
    assert compute_costs(state).mean() == approx(min(costs))


def test_improve_plan_stops_at_its_time_limit_among_many_applications():
    state = Workload(OffloadingSettings(site={"devices": 200})).sample(np.random.default_rng(0), 1)
    Greedy()(state)
    assert 40 <= run_search(state, 40) < 70


@pytest.mark.parametrize("workload", [{}, {"arrival_rate_hz": 2}])
def test_anneal_window_value_equals_that_of_a_full_replay(workload):
    rng, no_levels = np.random.default_rng(0), np.zeros(0)
    settings = OffloadingSettings(workload=workload | {"tasks": 20}, site={"devices": 3})
    state = Workload(settings).sample(rng, 1)
    Greedy(speed=0.5, price=2.0, order="shortest_first")(state)
    initial_cost, plans = compute_costs(state).sum(), np.tile(extract_decisions(state), (3, 1))
    sequence = np.argsort(state.apps["last_decision"])
    end = int(state.apps["task_count"][sequence[0]])
    window = Window(0, end, sequence, np.array([0.0, 0.1]), 0.0, 1.0, 0.02, 1.0, no_levels)
    reset_episodes(state)
    moves = sample_moves(rng, 500)
    penalties = np.zeros(len(sequence), PENALTY)
    value = anneal_window(
        state, state.copy(), state.copy(), plans, window, penalties, moves, 1e-3, np.inf
    )
    reset_episodes(state)
    replay_plan(state, plans[BEST], no_levels)
    assert value == approx(compute_costs(state).sum(), rel=1e-12)
    assert value < initial_cost


def test_policy_plan_searches_for_search_ms():
    scenario, policy = random_scenario(0), fedora_flwr.load_policy("ale")
    assert policy.plan(scenario, search_ms=1)["cost"] < policy.plan(scenario)["cost"]
