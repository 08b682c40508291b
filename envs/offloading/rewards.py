"""The paper's Eq. 21, and the credit for each decision of a policy in round-robin order."""

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.observations.base import compute_time_unit
from envs.offloading.simulator.dynamics import compute_monetary_cost
from envs.offloading.simulator.state import LOCAL, SimulatorState

HALF_WEIGHT_APP_COUNT = 3.0  # applications per server at which a wait counts half
BUSY_WINDOW = 2.0  # in time units, before and after a task


@compiled
def compute_step_reward(state: SimulatorState, first_decision: int) -> float:
    """Eq. 21, for the finished round-robin step that begins at `first_decision`."""
    end_decision = state.tasks[first_decision].step_end_decision
    reward = 0.0
    for decision_index in range(first_decision, end_decision):
        reward += _compute_eq21_term(state, decision_index, end_decision - first_decision)
    return reward


@compiled
def _compute_eq21_term(state: SimulatorState, decision_index: int, step_size: int) -> float:
    """One task's term of Eq. 21, in a step of `step_size` tasks."""
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    episode = state.episodes[app.episode]
    delay_excess = max(0.0, task.app_delay_s / app.deadline_s - 1)
    energy_excess = max(0.0, task.app_energy_j / app.energy_budget_j - 1)
    averaged = 1.0 * (delay_excess == 0 and energy_excess == 0)
    averaged -= episode.delay_weight * task.delay_increase_s / app.deadline_s
    averaged -= episode.energy_weight * task.energy_j / app.energy_budget_j
    averaged -= episode.price_weight * compute_monetary_cost(state, decision_index, task.placement)
    penalty = delay_excess + energy_excess if decision_index == app.last_decision else 0.0
    # On a timeline a task waits for its share, so only `serial` timing can overbook.
    if episode.serial and decision_index == task.step_first_decision:
        for placement in range(LOCAL + 1, state.allowed.shape[1]):
            requested_share = 0.0
            for other in state.tasks[decision_index : task.step_end_decision]:
                requested_share += other.share * (other.placement == placement)
            penalty += max(0.0, requested_share - 1)
    return averaged / step_size - penalty


def compute_eq21_rewards(state: SimulatorState) -> np.ndarray:
    """Per decision, the reward of its step."""
    terms, step_indices = _compute_eq21_terms(state)
    return np.bincount(step_indices, terms)[step_indices]


def compute_eq21_return(state: SimulatorState) -> float:
    """The mean over episodes of the sum of Eq. 21: the reward of the paper's Fig. 4."""
    return float(_compute_eq21_terms(state)[0].sum()) / len(state.episodes)


def _compute_eq21_terms(state: SimulatorState) -> tuple[np.ndarray, np.ndarray]:
    """Each task's term and step. In any order, step t is an arrival batch's t-th tasks."""
    tasks = state.tasks
    batch_starts = np.append(0, state.apps["batch_end_decision"])[
        np.searchsorted(state.apps["arrival_batch"], state.apps["arrival_batch"])
    ]
    step_indices = batch_starts[tasks["app"]] + tasks["step"]
    terms = np.empty(len(tasks))
    _fill_eq21_terms(state, np.bincount(step_indices)[step_indices], terms)
    return terms, step_indices


def compute_credit_rewards(
    state: SimulatorState, congestion_penalty: float, violation_penalty: float
) -> np.ndarray:
    """Per decision, minus what the decision added to its own cost and to the others'.

    The unit is the cost of the application's mean task on its device, at the best frequency.
    """
    tasks, episode = state.tasks, state.episodes[0]
    apps = state.apps[tasks["app"]]
    units_s = _compute_time_units(state)[tasks["app"]]
    if episode["serial"]:
        others_s = _compute_imposed_slowdown_s(state)
    elif state.apps["batch_end_decision"][0] == episode["end_decision"]:
        others_s = congestion_penalty * _compute_imposed_waits_s(state, units_s)
    else:
        others_s = congestion_penalty * _compute_queueing_waits_s(state)
    w_d, w_e = episode["delay_weight"], episode["energy_weight"]
    cost = w_d * (tasks["bound_increase_s"] + others_s) + w_e * tasks["energy_j"]
    cost += episode["price_weight"] * _compute_monetary_costs(state)
    competitors_per_server = (
        tasks["step_end_decision"] - tasks["step_first_decision"] - 1
    ) / state.servers.shape[1]
    typical = (
        compute_typical_cost(competitors_per_server)
        * tasks["cycles"]
        * apps["task_count"]
        / apps["cycles"].clip(min=1)
    )
    is_last = np.arange(len(tasks)) == apps["last_decision"]
    return (
        typical
        - cost / (_compute_local_cost_rates(state)[tasks["app"]] * units_s)
        - violation_penalty * compute_violations(state) * is_last
    )


def compute_violations(state: SimulatorState) -> np.ndarray:
    """Per decision, the limits that its application has passed so far.

    A miss counts in full from 10% over the limit; the ramp gives a slope to learn from.
    """
    tasks, apps = state.tasks, state.apps[state.tasks["app"]]
    limit_ratios = np.array(
        [tasks["app_delay_s"] / apps["deadline_s"], tasks["app_energy_j"] / apps["energy_budget_j"]]
    )
    return (10 * (limit_ratios - 1)).clip(0, 1).sum(axis=0)


def compute_typical_cost(competitors_per_server: np.ndarray) -> np.ndarray:
    """Of a mean task. No action changes it, and subtracting it keeps the values near zero."""
    return 0.3 + 0.7 * competitors_per_server / (competitors_per_server + 2.5)


def collect_outcomes(state: SimulatorState) -> dict[str, np.ndarray]:
    """Per decision, what a user's reward function is given."""
    tasks = state.tasks
    apps = state.apps[tasks["app"]]
    names = [
        "app",
        "share",
        "cycles",
        "ready_s",
        "start_s",
        "finish_s",
        "energy_j",
        "app_delay_s",
        "app_energy_j",
    ]
    return {
        **{name: tasks[name].copy() for name in names},
        "monetary_cost": _compute_monetary_costs(state),
        "place": tasks["placement"].copy(),
        "delay_rise_s": tasks["delay_increase_s"].copy(),
        "estimate_rise_s": tasks["bound_increase_s"].copy(),
        **{name: apps[name] for name in ("episode", "deadline_s", "energy_budget_j")},
        "is_last": np.arange(len(tasks)) == apps["last_decision"],
    }


def _compute_monetary_costs(state: SimulatorState) -> np.ndarray:
    costs = np.empty(len(state.tasks))
    _fill_monetary_costs(state, costs)
    return costs


@compiled
def _fill_monetary_costs(state: SimulatorState, costs: np.ndarray) -> None:
    for index, task in enumerate(state.tasks):
        costs[index] = compute_monetary_cost(state, index, task.placement)


def _compute_capacity_fractions(servers: np.ndarray) -> np.ndarray:
    """By placement, its part of the capacity that applications compete for."""
    cpu_hz = servers["cpu_hz"] * ~servers["is_cloud"]
    return np.append(0, cpu_hz / cpu_hz.sum())


def _compute_imposed_waits_s(state: SimulatorState, units_s: np.ndarray) -> np.ndarray:
    """The delay that each task's time on a server passes on to the applications beside it.

    A second on a busy server delays every unfinished application, by that server's part of
    the site's capacity. With many of them it matters less, since they use their own
    processors. On idle servers it delays nobody, so it falls with the measured load around it.
    """
    waits_s = np.zeros(len(state.tasks))
    for episode, servers in zip(state.episodes, state.servers, strict=True):
        first, end = episode["first_decision"], episode["end_decision"]
        decision_indices = first + np.flatnonzero(state.tasks["placement"][first:end] != LOCAL)
        if not len(decision_indices):
            continue
        apps = state.apps[episode["first_app"] : episode["end_app"]]
        starts_s, finishes_s = (
            state.tasks["start_s"][decision_indices],
            state.tasks["finish_s"][decision_indices],
        )
        others = len(apps) - 1 - np.searchsorted(np.sort(apps["finish_s"]), finishes_s)
        capacity_fractions = _compute_capacity_fractions(servers)[
            state.tasks["placement"][decision_indices]
        ]
        loads = capacity_fractions * state.tasks["share"][decision_indices]
        utilisation = _compute_surrounding_load(
            starts_s, finishes_s, loads, BUSY_WINDOW * units_s[decision_indices]
        )
        delay_factors = (
            others * capacity_fractions / (1 + others / len(servers) / HALF_WEIGHT_APP_COUNT)
        )
        waits_s[decision_indices] = (finishes_s - starts_s) * delay_factors * utilisation**2
    return waits_s


def _compute_surrounding_load(
    starts_s: np.ndarray, finishes_s: np.ndarray, loads: np.ndarray, margins_s: np.ndarray
) -> np.ndarray:
    """The mean total load over each reservation and a margin on either side."""
    times_s = np.concatenate([starts_s, finishes_s])
    order = np.argsort(times_s, kind="stable")
    load = np.concatenate([loads, -loads])[order].cumsum()
    busy_s = np.append(0, (load[:-1] * np.diff(times_s[order])).cumsum())
    since_s, until_s = np.maximum(starts_s - margins_s, times_s.min()), finishes_s + margins_s
    before_s, after_s = np.interp([since_s, until_s], times_s[order], busy_s)
    return (after_s - before_s) / (until_s - since_s)


def _compute_queueing_waits_s(state: SimulatorState) -> np.ndarray:
    """Under arrivals: the delay that each task's time on a server passes on to later ones.

    The queue behind an application is about as long as the one ahead of it, times the servers'
    utilisation. The task's own timing is excluded, since finishing sooner would not shorten it.
    """
    waits_s = np.zeros(len(state.tasks))
    for episode, servers in zip(state.episodes, state.servers, strict=True):
        decision_indices = slice(episode["first_decision"], episode["end_decision"])
        tasks, apps = (
            state.tasks[decision_indices],
            state.apps[episode["first_app"] : episode["end_app"]],
        )
        queue_lengths = np.arange(len(apps)) - np.searchsorted(
            np.sort(apps["finish_s"]), apps["release_s"]
        )
        capacity_fractions = _compute_capacity_fractions(servers)[tasks["placement"]]
        server_time_s = capacity_fractions * (tasks["finish_s"] - tasks["start_s"])
        utilisation = (server_time_s * tasks["share"]).sum() / apps["finish_s"].max()
        waits_s[decision_indices] = (
            server_time_s * queue_lengths[tasks["app"] - episode["first_app"]] * utilisation
        )
    return waits_s


def _compute_imposed_slowdown_s(state: SimulatorState) -> np.ndarray:
    """Under `serial` timing: exactly how much longer the others on its server ran for it."""
    tasks = state.tasks
    group = tasks["step_first_decision"] * state.allowed.shape[1] + tasks["placement"]
    run_s = tasks["finish_s"] - tasks["start_s"]
    requested_share = np.bincount(group, tasks["share"])[group]
    others_s = np.bincount(group, run_s)[group] - run_s
    slowdown_fractions = 1 - np.maximum(1, requested_share - tasks["share"]) / np.maximum(
        1, requested_share
    )
    return np.where(tasks["placement"] == LOCAL, 0, others_s * slowdown_fractions)


def _compute_local_cost_rates(state: SimulatorState) -> np.ndarray:
    """Per application, the least cost of one second of its device's work at full speed."""
    episode = state.episodes[0]
    devices = state.devices[state.apps["episode"], state.apps["device"]]
    shares = np.linspace(episode["min_share"], 1, 10)[:, None]
    energy_j = devices["kappa"] * devices["cpu_hz"] ** 3 * shares**2
    return (episode["delay_weight"] / shares + episode["energy_weight"] * energy_j).min(axis=0)


def _compute_time_units(state: SimulatorState) -> np.ndarray:
    units_s = np.empty(len(state.apps))
    _fill_time_units(state, units_s)
    return units_s


@compiled
def _fill_time_units(state: SimulatorState, units_s: np.ndarray) -> None:
    for app in range(len(units_s)):
        units_s[app] = compute_time_unit(state, app)


@compiled
def _fill_eq21_terms(state: SimulatorState, step_sizes: np.ndarray, terms: np.ndarray) -> None:
    for index in range(len(terms)):
        terms[index] = _compute_eq21_term(state, index, step_sizes[index])
