"""Lookahead features: hand-computed values, causality, and bounds on any scenario."""

import numpy as np
import pytest
from in_process import run_trainer
from plan_checker import check_plan
from pytest import approx
from scenarios import random_scenario
from tiny_runs import prepare_tiny_run

import fedora_flwr
from envs.model.application import Application, Item, Task
from envs.model.scenario import Device, Scenario, Server
from envs.model.settings import OffloadingSettings, SiteSettings
from envs.offloading.observations.base import BASE_FEATURE_COUNT
from envs.offloading.observations.forecast import compute_forecast, estimate_path_end_s
from envs.offloading.observations.graph_statistics import (
    UPLOADED,
    compute_graph_statistics,
    compute_untransferred_fraction,
    update_statistics,
)
from envs.offloading.observations.lookahead import fill_lookahead_features, prepare_lookahead
from envs.offloading.observations.observer import View, run_decisions
from envs.offloading.observations.partitioning import fix_placement, receive_messages
from envs.offloading.plan import pack_scenario
from envs.offloading.simulator.dynamics import commit_task, preview_task, reset_episodes
from envs.offloading.simulator.state import DOWN, UP
from envs.offloading.workloads.workload import Randomization, Workload
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.policy_file import read_policy

FILES = {"files": str(ROOT / "examples/applications")}


def build_state(tasks, items):
    """A 1 GHz device, a 2 GHz server, and 0.1 s for 100 kB."""
    device = Device("d", Application("app", tuple(tasks), tuple(items)), (8e6,), (8e6,))
    state = pack_scenario(Scenario("one", (Server("edge", 2e9),), (device,)), SiteSettings())
    reset_episodes(state)
    return state


def build_diamond():
    """The decision order is a, b, c, d."""
    tasks = Task("a", 1e8), Task("b", 4e8), Task("c", 2e8), Task("d", 1e8)
    items = (
        Item("table", 200_000, None, ("b", "c")),
        Item("x", 100_000, "a", ("b", "c")),
        Item("y", 50_000, "b", ("d",)),
        Item("z", 20_000, "c", ("d",)),
        Item("answer", 10_000, "d", (), True),
    )
    return build_state(tasks, items)


def collect_observations(state, outlook=True):
    """The observations of each decision, under fixed random actions."""
    rng, steps = np.random.default_rng(0), []

    def select_actions(observations, masks):
        steps.append(observations.copy())
        return (rng.random(masks.shape) * masks).argmax(axis=1), rng.uniform(
            0.1, 1, len(observations)
        )

    order = run_decisions(
        state,
        np.zeros((len(state.tasks), 0), np.float32),
        select_actions,
        View(has_lookahead=outlook),
    )
    return np.concatenate(steps)[np.argsort(order)]


def test_compute_graph_statistics_matches_hand_computed_diamond():
    tasks = compute_graph_statistics(build_diamond()).tasks
    assert tasks["upstream_cycles"].tolist() == [0, 1e8, 1e8, 5e8]
    assert tasks["blocked_cycles"].tolist() == [7e8, 1e8, 1e8, 0]  # after b, c is unblocked
    assert tasks["dependent_cycles"].tolist() == [7e8, 5e7, 5e7, 0]
    assert tasks["remaining_input_bits"].tolist() == [16e5, 8e5, 0, 0]
    assert tasks["pinned_s"].tolist() == [0.1, 0, 0, 0]
    # d takes 0.1 s locally, or 0.05 s plus 0.01 s for its result on the server; b 0.2 s there.
    assert tasks["downstream_s"][:, UP] == approx([0.26, 0.06, 0.06, 0])
    assert tasks["downstream_s"][:, DOWN] == approx([0.36, 0.1, 0.08, 0])


def test_compute_graph_statistics_sums_the_items_of_an_edge():
    items = [Item(name, 100_000, "a", ("b",)) for name in "xyz"]
    tasks = compute_graph_statistics(build_state([Task("a", 1e8), Task("b", 8e8)], items)).tasks
    assert tasks["downstream_s"][0, DOWN] == approx(0.3 + 0.4)


def test_propagate_messages_clips_gain_to_transfer_time():
    # On idle servers d gains 0.07 s, more than the transfer time of either input.
    assert prepare_lookahead(build_diamond()).tasks["incoming_messages_s"][:, 0] == approx(
        [0.1, 0.05, 0.02, 0]
    )


def build_join(**second_options):
    """a and b each pass 1 s of data to c. The decision order is a, b, c."""
    items = [Item(f"in {name}", 0, None, (name,)) for name in "ab"]
    items += [Item(f"out {name}", 1e6, name, ("c",)) for name in "ab"]
    return build_state([Task("a", 2e8), Task("b", 1e8, **second_options), Task("c", 1e8)], items)


def test_propagate_messages_favours_the_side_of_a_pinned_sibling():
    assert prepare_lookahead(build_join()).tasks["incoming_messages_s"][0, 0] == approx(
        0.08 + 0.08
    )  # b and c gain on a server
    assert prepare_lookahead(build_join(allowed_on=("local",))).tasks["incoming_messages_s"][
        0, 0
    ] == approx(0.08 - 1)


@pytest.mark.parametrize(("placement", "incoming_messages_s"), [(0, 0.08 - 1), (1, 1)])
def test_fix_placement_favours_the_side_of_a_committed_sibling(placement, incoming_messages_s):
    state = build_join()
    statistics = prepare_lookahead(state)
    commit_task(state, 0, placement, 1.0)
    fix_placement(state, statistics, 0)
    receive_messages(state, statistics, 1)
    assert statistics.tasks["incoming_messages_s"][1, 0] == approx(incoming_messages_s)


def test_estimate_path_end_includes_the_successors_upload():
    items = [Item("query", 0, None, ("a",)), Item("hits", 2e6, "a", ("b",))]
    state = build_state(
        [Task("a", 2e8), Task("b", 1e8)], [*items, Item("table", 1e6, None, ("b",))]
    )
    statistics = prepare_lookahead(state)
    forecast = compute_forecast(state, statistics, 0)
    ends_s = [
        estimate_path_end_s(
            state, statistics, 0, placement, preview_task(state, 0, placement, 1), forecast
        )
        for placement in (0, 1)
    ]
    # After a on the server, b either fetches the hits for 2 s or waits 1 s for the table.
    assert ends_s == approx([0.2 + 0.1, 1 + 0.05])


def test_update_statistics_tracks_pending_bits_by_side():
    state = build_diamond()
    statistics = compute_graph_statistics(state)
    for decision_index, placement in enumerate([0, 1, 0]):
        commit_task(state, decision_index, placement, 1.0)
        update_statistics(state, statistics, decision_index)
    pending_kb = statistics.tasks["pending_bits"] / 8000
    assert pending_kb[:, DOWN].tolist() == [0, 100, 0, 20]
    assert pending_kb[:, UP].tolist() == [0, 0, 50, 50]
    assert pending_kb[:, UPLOADED].tolist() == [0, 0, 100, 0]
    assert compute_untransferred_fraction(statistics, 2) == approx(10 / 110)
    assert statistics.tasks["app_offloaded_cycles"].tolist() == [0, 0, 4e8, 4e8]


def test_compute_forecast_ends_at_the_bottleneck():
    state = build_diamond()
    observations = collect_observations(state)
    reset_episodes(state)
    fill_lookahead_features(
        state, prepare_lookahead(state), np.array([0]), observations[:1], state.allowed[:1]
    )
    # The longest path takes 0.3 s and all the work 0.31 s, but the device must run a, and run
    # each other task or move its data.
    shared_s = 0.4 * 0.1 / 0.5 + 0.2 * 0.1 / 0.3 + 0.1 * 0.01 / 0.11
    assert state.tasks["forecast_s"][0] == approx((0.1 + shared_s) / 0.75)


@pytest.mark.parametrize("workload", [FILES, FILES | {"arrival_rate_hz": 2}])
def test_observations_are_independent_of_later_channels(workload):
    state = Workload(OffloadingSettings(workload=workload)).sample(np.random.default_rng(0), 1)
    before, decision_index = collect_observations(state), len(state.tasks) // 2
    state.rates[decision_index:] *= 3
    after = collect_observations(state)
    assert np.array_equal(before[:decision_index], after[:decision_index])
    assert not np.array_equal(before[decision_index], after[decision_index])


def test_observations_are_independent_of_later_arrivals():
    settings = OffloadingSettings(workload=FILES | {"arrival_rate_hz": 2})
    state = Workload(settings).sample(np.random.default_rng(0), 1)
    before, decision_index = collect_observations(state), state.apps["batch_end_decision"][5]
    for field in ("cycles", "site_cycles", "remaining_cycles", "critical_path_cycles"):
        state.tasks[field][decision_index:] *= 3
    assert np.array_equal(before[:decision_index], collect_observations(state)[:decision_index])


@pytest.mark.parametrize("site", [{}, {"timing": "serial"}, {"devices": 30, "airtime_s": 0.5}])
def test_observations_are_bounded_on_any_workflow(site):
    workload = Workload(OffloadingSettings(workload=FILES, site=site))
    observations = collect_observations(
        workload.sample(np.random.default_rng(0), 30, Randomization(0.5, (0.1, 2), (1, 1), 1))
    )
    assert np.abs(observations[..., :BASE_FEATURE_COUNT]).max() <= 1.5
    assert np.abs(observations).max() <= 4.5


def test_policy_with_lookahead_makes_feasible_plans(tmp_path):
    policy = fedora_flwr.load_policy(
        run_trainer(prepare_tiny_run(tmp_path, "agent.outlook=true")).path
    )
    for scenario in map(random_scenario, range(40)):
        assert np.abs(collect_observations(pack_scenario(scenario, SiteSettings()))).max() <= 4.5
        check_plan(scenario, policy.plan(scenario))


def test_a_run_inherits_lookahead_from_its_initial_policy(tmp_path):
    files = f"workload.files={FILES['files']}"
    base_run, lookahead_run = (
        run_trainer(prepare_tiny_run(tmp_path / n, *s))
        for n, s in (("a", []), ("b", ["agent.outlook=true"]))
    )
    for name, earlier_run, workload, outlook in (
        ("c", base_run, [files], False),
        ("d", lookahead_run, [], True),
    ):
        assert read_policy(earlier_run.path).config.agent.outlook == outlook
        later_run = run_trainer(
            prepare_tiny_run(tmp_path / name, f"init={earlier_run.path}", *workload)
        )
        assert (
            read_policy(later_run.path).network_spec == read_policy(earlier_run.path).network_spec
        )
    with pytest.raises(fedora_flwr.InputError, match=r"agent\.outlook"):
        prepare_tiny_run(tmp_path / "e", f"init={base_run.path}", "agent.outlook=true")
