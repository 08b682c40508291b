"""The backhaul, the cloud and the shared cell: worked cases, and the independent checker."""

from copy import deepcopy

import numpy as np
import pytest
from plan_checker import check_plan
from pytest import approx
from scenarios import CHAIN, get_spans, one_server, random_network_scenario, run_actions, with_cloud

import fedora_flwr
from envs.model.settings import OffloadingSettings, SiteSettings
from envs.offloading import rewards
from envs.offloading.baselines.heuristics import Greedy, tune_greedy
from envs.offloading.baselines.search import improve_plan
from envs.offloading.metrics import compute_composite, compute_metrics
from envs.offloading.plan import build_plan, pack_scenario
from envs.offloading.simulator.dynamics import commit_task, preview_task, reset_episodes
from envs.offloading.workloads.workload import Workload
from envs.readers.scenario import read_scenario

LOCAL, EDGE, SECOND = (0, 1), (1, 1), (2, 1)
LONG_CHAIN = [*CHAIN, {"name": "c", "cycles": 2e8, "after": ["b"]}]


def two_servers(*apps):
    """50 kB between the servers take 0.05 s on the slower link, plus 0.003 s of latency."""
    document = one_server(*apps)
    document["servers"][0] |= {"backhaul_bps": 8e6, "backhaul_latency_s": 0.001}
    second = {"name": "second", "cpu_hz": 2e9, "backhaul_bps": 8e7, "backhaul_latency_s": 0.002}
    return document | {"servers": [*document["servers"], second]}


def list_routes(device):
    return [(each["data"], each["source"], each["target"]) for each in device["backhaul_transfers"]]


def test_data_between_servers_takes_both_latencies_and_the_slower_bandwidth():
    _, plan = run_actions(two_servers(LONG_CHAIN), [LOCAL, EDGE, SECOND])
    (device,) = plan["devices"]
    assert list_routes(device) == [("b", "edge", "second")]
    assert get_spans(device["backhaul_transfers"]) == approx(np.array([[0.3, 0.353]]))
    assert plan["delay_s"] == approx(0.453)


def test_data_that_stays_on_a_server_takes_no_time():
    _, plan = run_actions(two_servers(LONG_CHAIN), [LOCAL, EDGE, EDGE])
    assert (plan["delay_s"], list_routes(plan["devices"][0])) == (approx(0.4), [])


def test_an_uploaded_item_is_forwarded_once_to_each_other_server():
    fork = [CHAIN[0]] + [{"name": name, "cycles": 1e8, "after": ["a"]} for name in "bcd"]
    _, plan = run_actions(two_servers(fork), [LOCAL, EDGE, SECOND, SECOND])
    assert list_routes(plan["devices"][0]) == [("a", "edge", "second")]
    assert plan["delay_s"] == approx(0.2 + 0.103 + 0.05 + 0.05)


def test_the_cloud_is_reached_through_the_best_radio_link_in_each_direction():
    document = one_server(CHAIN, uplink_bps=[8e6, 4e6], downlink_bps=[8e6, 16e6])
    document["servers"].append({"name": "second"})
    _, plan = run_actions(with_cloud(document), [LOCAL, (3, 1)], price_weight=0.5)
    (device,) = plan["devices"]
    assert list_routes(device) == [("a", "edge", "cloud"), ("b", "cloud", "second")]
    assert [each["server"] for each in device["transfers"]] == ["edge", "second"]
    # a 0.1, up 0.1, backhaul 0.03, b 0.02, backhaul 0.025, down 0.025; 0.02 CPU s at a price of 2.
    assert (plan["delay_s"], plan["monetary_cost"]) == approx((0.3, 0.04))
    assert plan["cost"] == approx(0.5 * 0.3 + 0.5 * 0.12 + 0.5 * 0.04)


def test_cloud_tasks_overlap_but_their_data_queues_on_the_backhaul():
    _, plan = run_actions(with_cloud(one_server(CHAIN, CHAIN)), [LOCAL, LOCAL, SECOND, SECOND])
    spans = [get_spans(device["tasks"])[1] for device in plan["devices"]]
    assert np.array(spans) == approx(np.array([[0.23, 0.25], [0.24, 0.26]]))


def test_a_price_counts_cpu_seconds_at_any_share_and_enters_the_rewards():
    document = one_server(CHAIN)
    free, _ = run_actions(document, [LOCAL, (1, 0.5)])
    document["servers"][0]["price_per_s"] = 3
    priced, plan = run_actions(document, [LOCAL, (1, 0.5)])
    assert plan["monetary_cost"] == compute_metrics(priced)["monetary_cost"] == approx(0.3)
    assert rewards.compute_eq21_return(free) - rewards.compute_eq21_return(priced) == approx(0.3)
    assert rewards.collect_outcomes(priced)["monetary_cost"] == approx([0, 0.3])
    assert "monetary_cost" not in compute_metrics(free)


def test_uploads_to_the_cloud_spend_the_airtime_of_the_gateway():
    document = with_cloud(one_server(CHAIN, CHAIN))
    _, plan = run_actions(document, [LOCAL, LOCAL, SECOND, EDGE], airtime_s=0.15)
    assert [device["tasks"][1]["on"] for device in plan["devices"]] == ["cloud", "local"]


@pytest.mark.parametrize(
    ("subchannels", "starts_s"), [(1, [0.1, 0.2, 0.3]), (2, [0.1, 0.1, 0.2]), (3, [0.1, 0.1, 0.1])]
)
def test_uploads_wait_for_a_subchannel_and_spend_no_energy_waiting(subchannels, starts_s):
    document = one_server(CHAIN, CHAIN, CHAIN) | {"subchannels": subchannels}
    _, plan = run_actions(document, [LOCAL] * 3 + [EDGE] * 3)
    assert [each["transfers"][0]["start_s"] for each in plan["devices"]] == approx(starts_s)
    assert (plan["energy_j"], plan["subchannels"]) == approx((0.12, subchannels))
    # The directions are independent: the first result returns during the third upload.
    assert plan["devices"][0]["delay_s"] == approx(0.325)


@pytest.mark.parametrize("name", ["are", "aee", "greedy", "sjf", "heft", "pretrained"])
def test_plans_on_random_networks_pass_the_independent_checker(name):
    policy = fedora_flwr.load_policy(name)
    for seed in range(150 if name in ("are", "aee") else 20):
        scenario = random_network_scenario(seed)
        check_plan(scenario, policy.plan(scenario))


def test_searched_plans_pass_the_checker_and_are_never_worse():
    improvement = 0.0
    for seed in range(25):
        scenario = random_network_scenario(seed)
        state = pack_scenario(scenario, SiteSettings())
        Greedy()(state)
        initial, ticks = compute_composite(state), iter(range(10**9))
        improve_plan(state, 4e-4, np.random.default_rng(0), clock=lambda t=ticks: 1e-5 * next(t))
        check_plan(scenario, build_plan(scenario, state))
        assert compute_composite(state) <= initial + 1e-9
        improvement += initial - compute_composite(state)
    assert improvement > 0


def test_preview_task_equals_the_commitment_on_random_networks():
    for seed in range(40):
        state, rng = (
            pack_scenario(random_network_scenario(seed), SiteSettings()),
            np.random.default_rng(seed),
        )
        reset_episodes(state)
        for index, task in enumerate(state.tasks):
            placement = int(rng.choice(np.flatnonzero(state.allowed[index])))
            outcome = preview_task(state, index, placement, 1.0)
            commit_task(state, index, placement, 1.0)
            assert (task["start_s"], task["backhaul_s"]) == (outcome.start_s, outcome.backhaul_s)


def test_check_plan_rejects_violations_of_each_network_rule():
    document = with_cloud(one_server(CHAIN, CHAIN))
    scenario = read_scenario(document)
    _, valid = run_actions(document, [LOCAL, LOCAL, SECOND, SECOND])
    check_plan(scenario, valid)
    faults = [
        lambda device: device["backhaul_transfers"].pop(),
        lambda device: device["backhaul_transfers"][0].update(start_s=0.22),
        lambda device: device["backhaul_transfers"][0].update(start_s=0.2, finish_s=0.23),
        lambda device: device.update(monetary_cost=0.0),
    ]
    for apply_fault in faults:
        plan = deepcopy(valid)
        apply_fault(plan["devices"][1])
        with pytest.raises(AssertionError):
            check_plan(scenario, plan)
    with pytest.raises(AssertionError, match="overbooked"):
        check_plan(read_scenario(document | {"subchannels": 1}), valid)


@pytest.mark.parametrize("policy", ["greedy", "sjf-tuned"])
@pytest.mark.parametrize(("price", "placement"), [(0, "cloud"), (1000, "edge")])
def test_schedulers_use_the_cloud_only_if_it_is_worth_its_price(policy, price, placement):
    tasks = [CHAIN[0], CHAIN[1] | {"cycles": 4e9, "allowed_on": ["edge", "cloud"]}]
    plan = fedora_flwr.load_policy(policy).plan(with_cloud(one_server(tasks), price_per_s=price))
    assert plan["devices"][0]["tasks"][1]["on"] == placement


def test_tune_greedy_puts_a_price_on_radio_time_in_a_congested_cell():
    settings = OffloadingSettings(channel={"subchannels": 1})
    state = Workload(settings, 5).sample(np.random.default_rng(0), 4)
    rule = tune_greedy(state, "shortest_first")
    rule(state)
    with_prices = compute_composite(state)
    Greedy(rule.speed, rule.price, rule.speed_slope, rule.price_slope, rule.order)(state)
    assert with_prices < compute_composite(state)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            one_server(CHAIN) | {"servers": [{"name": "far", "cloud": True}]},
            "through an edge server",
        ),
        (with_cloud(one_server(CHAIN), reserved=[{"start_s": 0, "finish_s": 1}]), "no `reserved`"),
        (
            with_cloud(one_server(CHAIN, uplink_bps={"edge": 1, "cloud": 1})),
            "with a radio are 'edge'",
        ),
        (with_cloud(one_server(CHAIN), backhaul_bps=0), "backhaul_bps"),
        (one_server(CHAIN) | {"subchannels": 0}, "subchannels"),
    ],
)
def test_read_scenario_rejects_an_invalid_network(document, message):
    with pytest.raises(fedora_flwr.InputError, match=message):
        read_scenario(document)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"site": {"cloud": True, "timing": "serial"}}, "site.cloud needs site.timing=timeline"),
        ({"site": {"cloud": {"name": "edge-0"}}}, "names another placement"),
        ({"channel": {"mobility": {"server_positions_m": [[0, 0]]}}}, "one position per server"),
        ({"channel": {"mobility": {"model": "file"}}}, "needs files"),
        ({"channel": {"mobility": {"speed_mps": 1e4}}}, "within one step_s"),
    ],
)
def test_settings_reject_an_invalid_network(settings, message):
    with pytest.raises(ValueError, match=message):
        OffloadingSettings(**settings)
