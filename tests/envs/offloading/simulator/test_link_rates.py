"""Rates that change with time: transfers, what schedulers see, and the execution of plans."""

import json
import random

import gymnasium as gym
import numpy as np
import pytest
from plan_checker import check_plan
from pytest import approx
from scenarios import CHAIN, get_spans, one_server, random_network_scenario, run_actions

import fedora_flwr
from envs.model.settings import OffloadingSettings, SiteSettings
from envs.offloading.baselines.heuristics import Greedy, build_heuristic
from envs.offloading.metrics import compute_metrics
from envs.offloading.plan import build_plan, pack_scenario
from envs.offloading.rewards import compute_eq21_return
from envs.offloading.simulator.execution import execute_plan
from envs.offloading.simulator.link_rates import RateSeries, compute_transfer_end_s
from envs.offloading.simulator.state import DOWN, UP
from envs.offloading.workloads.channels import observe_series, pack_timelines
from envs.offloading.workloads.workload import Workload
from envs.readers.scenario import read_scenario
from envs.readers.throughput_logs import Recording

PERIOD = [(1.0, 100.0), (2.0, 0.0), (1.0, 50.0)]  # (duration_s, bps): 150 bits in 4 s


def pack_periods(*periods):
    durations_and_rates = (np.transpose(period) for period in periods)
    return pack_timelines([Recording(None, bps, spans) for spans, bps in durations_and_rates])


def attach_series(state, series):
    """`series` has a link per application, server and direction, in that order."""
    state.episodes["has_network"] = True
    if not state.shared_links.size:
        state = state._replace(shared_links=np.zeros((1, 1, 2), state.shared_links.dtype))
    links = series.links.reshape(len(state.apps), -1, 2)
    return state._replace(links=links, rate_samples=series.samples)


def build_trace_workload(tmp_path, rows, workload=None, **trace):
    path = tmp_path / "trace.csv"
    path.write_text("t,rate\n" + "".join(f"{time},{rate}\n" for time, rate in rows))
    trace = {"files": str(path), "uplink": "rate", "time": "t", "unit": "Mbit/s"} | trace
    channel = {"trace": trace | {"replay": True}}
    return Workload(OffloadingSettings(channel=channel, workload=workload or {}))


@pytest.mark.parametrize(
    ("start_s", "bits", "end_s"),
    [
        (0.0, 50, 0.5),
        (0.0, 100, 1.0),  # the last bit passes before the outage
        (0.5, 75, 3.5),  # 50 bits, the outage, then 25 bits
        (2.0, 100, 4.5),  # it starts in the outage, and ends in the next period
        (0.0, 150e9 + 50, 4e9 + 0.5),
    ],
)
def test_compute_transfer_end_s_integrates_the_rate(start_s, bits, end_s):
    links, samples = pack_periods(PERIOD)
    assert compute_transfer_end_s(samples, links[0], start_s, float(bits)) == approx(
        end_s, abs=1e-5
    )


def test_observe_series_gives_the_present_the_recent_mean_and_the_last_working_rate():
    links, samples = pack_periods(PERIOD)
    series = RateSeries(np.tile(links, (3, 1)), samples)
    present, last_working = observe_series(series, np.array([0.5, 2.0, 3.5]))
    assert present.ravel().tolist() == [100, 0, 50]
    assert last_working.ravel().tolist() == [100, 100, 50]
    assert series.links["recent_bps"].ravel() == approx([(50 + 50) / 2, 100 / 2, 25 / 2])


def test_execute_plan_stretches_a_transfer_over_an_outage_and_charges_its_energy():
    state, planned = run_actions(one_server(CHAIN), [(0, 1), (1, 1)])
    uplink = [(0.15, 8e6), (0.2, 0.0), (10.0, 4e6)]
    actual = execute_plan(attach_series(state, pack_periods([(1.0, 16e6)], uplink)))
    plan = build_plan(read_scenario(one_server(CHAIN)), actual)
    # Half of the 800 kbit pass by 0.15 s, and the rest in 0.1 s after the outage.
    assert get_spans(plan["devices"][0]["transfers"]) == approx(
        np.array([[0.1, 0.45], [0.55, 0.575]])
    )
    assert (planned["delay_s"], plan["energy_j"]) == approx((0.325, 0.1 + 0.2 * 0.35))
    assert execute_plan(actual) is actual


def test_executed_plans_pass_the_independent_checker_under_random_rates():
    for seed in range(80):
        scenario, rng = random_network_scenario(seed), random.Random(seed)
        keys = [
            (device.name, server.name, direction)
            for device in scenario.devices
            for server in scenario.servers
            for direction in ("down", "up")
        ]
        periods = [
            [
                (rng.uniform(0.005, 0.2), bps)
                for bps in (3e7, rng.choice([0, 2e6]), rng.uniform(0, 9e7))
            ]
            for _ in keys
        ]
        series = pack_periods(*periods)
        series.links["offset_s"] = [rng.random() for _ in keys]
        truth = dict(zip(keys, zip(series.links["offset_s"], periods, strict=True), strict=True))
        state = attach_series(pack_scenario(scenario, SiteSettings()), series)
        build_heuristic("are", np.random.default_rng(seed), None)(state)

        def get_series(device, transfer, truth=truth):
            return truth[device.name, transfer["server"], transfer["direction"]]

        check_plan(scenario, build_plan(scenario, execute_plan(state)), get_series=get_series)


@pytest.mark.parametrize("name", ["sjf", "pretrained"])
def test_plans_do_not_depend_on_future_rates_but_scores_do(name):
    workload = Workload(OffloadingSettings(channel={"mobility": True}, site={"cloud": True}))
    states = [workload.sample(np.random.default_rng(0), 2) for _ in range(2)]
    states[1].rate_samples["bps"] /= 2
    for state in states:
        fedora_flwr.load_policy(name).schedule_episodes(state)
    assert states[0].tasks.tolist() == states[1].tasks.tolist()
    assert compute_metrics(states[0])["delay_s"] < compute_metrics(states[1])["delay_s"]


def test_a_replayed_trace_keeps_its_order_and_durations_and_a_device_keeps_its_offset(tmp_path):
    rows = [(0, 10), (1000, 0), (1500, 30), (2500, 20)]
    workload = build_trace_workload(tmp_path, rows, {"arrival_rate_hz": 1}, time_unit_s=0.001)
    state = workload.sample(np.random.default_rng(0), 1)
    assert state.rate_samples[:4].tolist() == [(1, 1e7), (1.5, 0), (2.5, 3e7), (3.5, 2e7)]
    offsets_s = state.links["offset_s"]
    assert len(np.unique(offsets_s)) == 3 * len(np.unique(state.apps["device"]))
    assert (offsets_s[..., UP] == offsets_s[..., DOWN]).all()
    phases_s = (offsets_s[..., UP] + state.apps["release_s"][:, None]) % 3.5
    expected = np.array([1e7, 0, 3e7, 2e7])[np.searchsorted([1, 1.5, 2.5], phases_s)]
    assert (state.rates[..., UP] == expected[state.tasks["app"]]).all()


def test_a_task_that_needs_a_server_waits_for_the_end_of_an_outage(tmp_path):
    path = tmp_path / "app.json"
    tasks = [CHAIN[0], CHAIN[1] | {"allowed_on": "edge-0"}]
    path.write_text(json.dumps({"tasks": tasks}))
    rows = [(0, 8), *((second, 0) for second in range(1, 10))]
    state = build_trace_workload(tmp_path, rows, {"files": str(path)}).sample(
        np.random.default_rng(0), 4
    )
    Greedy()(state)
    assert state.allowed.any(axis=1).all()
    assert 2 < compute_metrics(state)["delay_s"] < 30


def test_replay_rejects_a_trace_that_never_works(tmp_path):
    with pytest.raises(fedora_flwr.InputError, match="one long outage"):
        build_trace_workload(tmp_path, [(0, 0), (1, 0)])


def test_gymnasium_rewards_sum_to_the_return_under_the_true_rates():
    env = gym.make(
        "FedoraOffloading-v0", channel={"mobility": {"speed_mps": 20}}, site={"cloud": True}
    )
    env.reset(seed=0)
    env.action_space.seed(0)
    total, has_ended = 0.0, False
    while not has_ended:
        _, reward, has_ended, _, info = env.step(env.action_space.sample())
        total += reward
    state = env.unwrapped.stepper.state
    assert state.episodes["uses_rate_samples"].all() and "share_server_3" in info
    assert total == approx(compute_eq21_return(state))


def test_the_vector_environment_scores_each_episode_under_the_true_rates():
    settings = {"channel": {"mobility": True, "subchannels": 1}, "workload": {"tasks": [2, 4]}}
    envs = gym.make_vec("FedoraOffloading-v0", 3, site={"devices": 2}, **settings)
    envs.reset(seed=0)
    (stepper,) = envs.unwrapped._steppers
    stepper.state.rate_samples["bps"] = 1e3
    action, delays_s = {"placement": np.ones((3, 2), int), "share": np.ones((3, 2))}, []
    for _ in range(4):
        observation, _, terminated, _, infos = envs.step(action)
        assert envs.observation_space.contains(observation)
        delays_s += list(infos["delay_s"][terminated]) if terminated.any() else []
    # An upload has at least 5 kB, which takes 40 s at the true rate.
    assert len(delays_s) == 3 and min(delays_s) > 40


def test_a_scheduling_function_reads_the_present_and_the_recent_rates():
    seen = []

    def decide(decision):
        seen.append(decision.get_rates(1))
        return decision.places[0], 1.0

    overrides = ["channel.mobility.speed_mps=20", "evaluation.episodes=2"]
    fedora_flwr.evaluate(decide, preset="smoke", overrides=overrides)
    assert all(0 < each.uplink_bps < each.downlink_bps for each in seen)
    assert all(0 < each.recent_uplink_bps != each.uplink_bps for each in seen)
