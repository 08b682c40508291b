import numpy as np
import pytest
from pytest import approx

from envs.model.settings import OffloadingSettings
from envs.offloading.baselines.heuristics import Greedy, tune_greedy
from envs.offloading.metrics import compute_composite, compute_metrics
from envs.offloading.rewards import compute_eq21_return
from envs.offloading.simulator.load import TIME_CONSTANT_S
from envs.offloading.simulator.ordering import set_order
from envs.offloading.workloads.workload import Workload


def sample_state(episode_count=3, **settings):
    workload = Workload(OffloadingSettings.model_validate(settings))
    return workload.sample(np.random.default_rng(0), episode_count)


def list_applications(state):
    return state.tasks["app"][state.tasks["step"] == 0].tolist()


def test_shortest_first_decides_whole_applications_by_ascending_cycles():
    state = sample_state(1)
    set_order(state, "shortest_first")
    expected = np.argsort(state.apps["cycles"])
    assert (state.tasks["app"] == expected.repeat(state.apps["task_count"][expected])).all()


@pytest.mark.parametrize("order", ["shortest_first", "deadline"])
def test_set_order_back_to_round_robin_restores_the_state(order):
    state = sample_state()
    original = state.copy()
    set_order(state, order)
    set_order(state, "round_robin")
    for name in ("tasks", "apps", "successors", "reads", "items", "rates", "allowed"):
        assert np.array_equal(getattr(state, name), getattr(original, name)), name


def test_deadline_order_moves_only_an_urgent_application_forward():
    state = sample_state(1)
    by_cycles = np.argsort(state.apps["cycles"]).tolist()
    set_order(state, "deadline")
    assert list_applications(state) == by_cycles
    urgent = by_cycles[-1]
    state.apps["critical_path_cycles"][urgent], state.apps["deadline_s"][urgent] = 1e8, 0.4
    set_order(state, "deadline")
    sequence = list_applications(state)
    assert sequence.index(urgent) < 7
    assert [app for app in sequence if app != urgent] == by_cycles[:-1]


def test_set_order_keeps_arrivals_in_time_order():
    state = sample_state(1, workload={"arrival_rate_hz": 0.5})
    set_order(state, "shortest_first")
    assert list_applications(state) == list(range(80))


def test_eq21_return_does_not_depend_on_the_order_when_all_tasks_are_local():
    state, returns = sample_state(), []
    for order in ("round_robin", "shortest_first"):
        Greedy(price=1e9, order=order)(state)
        returns.append(compute_eq21_return(state))
    assert returns[0] == approx(returns[1])


def test_tuned_sjf_beats_tuned_greedy_on_the_default_site():
    state, composites = sample_state(8), []
    for order in ("round_robin", "shortest_first"):
        tune_greedy(state, order)(state)
        composites.append(compute_composite(state))
    assert composites[1] < 0.92 * composites[0]


def test_offered_load_is_the_decayed_work_of_earlier_arrivals():
    apps = sample_state(1, workload={"arrival_rate_hz": 0.5}).apps
    weights = np.exp((apps["release_s"][:-1] - apps["release_s"][-1]) / TIME_CONSTANT_S)
    expected = (weights * apps["cycles"][:-1]).sum() / 7.2e9 / TIME_CONSTANT_S
    assert apps["offered_load"][[0, -1]] == approx([0, expected])


def test_estimate_error_changes_the_outcome_but_not_the_plan():
    exact, noisy = sample_state(), sample_state(workload={"estimate_error": 0.5})
    for state in (exact, noisy):
        Greedy(price=1e9, speed=9)(state)
    assert (exact.tasks["finish_s"] == noisy.tasks["finish_s"]).all()
    actual_cycles = (noisy.tasks["cycles"] * noisy.tasks["size_factor"]).sum()
    assert compute_metrics(noisy)["delay_s"] == approx(actual_cycles / 1e9 / len(noisy.apps))
    assert np.log(noisy.tasks["size_factor"]).std() == approx(0.5, abs=0.05)
