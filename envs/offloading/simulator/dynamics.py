"""The dynamics: what a placement and a CPU share do to an episode, under both timings."""

import math
from typing import NamedTuple, cast

import numpy as np

from envs.common.compiled import compiled, compiled_out_of_line
from envs.offloading.simulator.network import (
    forward_item,
    get_origin_server,
    schedule_radio_transfer,
    select_gateway,
)
from envs.offloading.simulator.state import (
    CPU,
    DOWN,
    DOWNLINK,
    LOCAL,
    NONE,
    UP,
    UPLINK,
    Record,
    SimulatorState,
)
from envs.offloading.simulator.timeline import (
    CAPACITY,
    find_earliest_gap,
    reserve_capacity,
    reserve_resource,
    reset_resource,
)

# Numba would compile a function once for a literal True and again for False.
YES, NO = np.True_, np.False_
# Likewise for a literal integer.
CPU_INDEX, LOCAL_INDEX, NONE_INDEX, UP_INDEX = cast(
    list[int], list(np.array([CPU, LOCAL, NONE, UP]))
)


class Outcome(NamedTuple):
    ready_s: float  # the inputs are where the task runs
    start_s: float
    finish_s: float
    done_s: float  # its results are on the device too
    energy_j: float
    upload_s: float
    download_s: float
    backhaul_s: float  # for which its data loads backhaul links
    monetary_cost: float


@compiled
def compute_local_energy(kappa: float, cycles: float, cpu_hz: float) -> float:
    """Eq. 9."""
    return kappa * cycles * cpu_hz**2


@compiled
def compute_monetary_cost(state: SimulatorState, decision_index: int, placement: int) -> float:
    """The server's price times the task's CPU seconds, which no share changes."""
    if placement == LOCAL:
        return 0.0
    task = state.tasks[decision_index]
    server = state.servers[state.apps[task.app].episode, placement - 1]
    return server.price_per_s * task.cycles / server.cpu_hz


@compiled
def compute_outcome_cost(episode: Record, outcome: Outcome) -> float:
    """The cost that an application would have if it consisted of this task."""
    cost = episode.delay_weight * outcome.done_s + episode.energy_weight * outcome.energy_j
    return cost + episode.price_weight * outcome.monetary_cost


@compiled
def reset_episode(state: SimulatorState, episode_index: int) -> None:
    episode, segments = state.episodes[episode_index], state.device_segments
    episode.uses_rate_samples = False
    for index, device in enumerate(state.devices[episode_index]):
        device.cpu_free_s = device.cpu_busy_s
        device.uplink_free_s = device.uplink_busy_s
        device.downlink_free_s = device.downlink_busy_s
        for resource in state.resources[episode_index, index]:
            reset_resource(segments, resource)
    for link in state.shared_links[episode_index].flat:
        reset_resource(segments, link)
    for index, server in enumerate(state.servers[episode_index]):
        server.segment_count, server.users = 1, 0
        server.airtime_s = server.requested_share = 0.0
        idle = state.load_profiles[episode_index, index, 0]
        idle.from_s, idle.load = 0.0, 0.0
    for entry in state.reservations[episode.first_reservation : episode.end_reservation]:
        start_s, finish_s = entry.start_s, entry.finish_s
        if entry.server != NONE:
            _reserve_server(state, episode_index, entry.server, start_s, finish_s, entry.share)
            continue
        if entry.device != NONE:
            resource = state.resources[episode_index, entry.device, entry.resource]
        else:
            resource = state.shared_links[episode_index, entry.resource // 2, entry.resource % 2]
        reserve_resource(segments, resource, start_s, finish_s, entry.share)
    for app in state.apps[episode.first_app : episode.end_app]:
        device = state.devices[episode_index, app.device]
        app.finish_s = app.finish_lower_bound_s = app.release_s
        app.energy_j, app.monetary_cost, app.violations = 0.0, 0.0, 0
        app.cpu_free_s = max(device.cpu_busy_s, app.release_s)
        app.uplink_free_s = max(device.uplink_busy_s, app.release_s)
        app.downlink_free_s = max(device.downlink_busy_s, app.release_s)
    for task in state.tasks[episode.first_decision : episode.end_decision]:
        task.released_s = state.apps[task.app].release_s
    for item in range(episode.first_item, episode.end_item):
        for replica in state.replicas[item]:
            replica.server, replica.sent_s, replica.available_at_s = NONE, math.nan, math.inf
        for forward in state.forwards[item]:
            forward.available_at_s = math.inf
        if state.items[item].producer == NONE:
            state.replicas[item, DOWN].available_at_s = 0.0


@compiled
def reset_episodes(state: SimulatorState) -> None:
    for episode_index in range(len(state.episodes)):
        reset_episode(state, episode_index)


@compiled
def preview_task(
    state: SimulatorState, decision_index: int, placement: int, share: float
) -> Outcome:
    """Return the outcome that `commit_task` would have, and change nothing."""
    return _compute_outcome(state, decision_index, placement, share, NO)


@compiled
def is_valid_placement(state: SimulatorState, decision_index: int, placement: int) -> bool:
    """The action mask. C5 is waived only for a task that could otherwise run nowhere."""
    if not state.allowed[decision_index, placement]:
        return False
    if _fits_airtime(state, decision_index, placement):
        return True
    for other in range(state.allowed.shape[1]):
        if state.allowed[decision_index, other] and _fits_airtime(state, decision_index, other):
            return False
    return True


@compiled
def commit_task(state: SimulatorState, decision_index: int, placement: int, share: float) -> None:
    """Decide a task. An episode's decisions must come in order, and `placement` must be valid."""
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    episode = state.episodes[app.episode]
    task.placement, task.share = placement, min(1.0, max(episode.min_share, share))
    if not _fits_airtime(state, decision_index, placement):
        app.violations += 1
    outcome = _compute_outcome(state, decision_index, placement, task.share, YES)
    if placement != LOCAL:
        gateway = select_gateway(state, decision_index, placement - 1, UP_INDEX)
        state.servers[app.episode, gateway].airtime_s += outcome.upload_s
        server = state.servers[app.episode, placement - 1]
        server.requested_share += task.share
        server.users += 1
    if not episode.serial:
        _record_outcome(
            state,
            decision_index,
            outcome,
            task.critical_path_cycles / get_fastest_hz(state, task.app),
        )
    if decision_index == task.step_end_decision - 1:
        _end_step(state, decision_index)


@compiled
def commit_valid_task(
    state: SimulatorState, decision_index: int, placement: int, share: float
) -> None:
    """`commit_task`, with a masked placement replaced by the first valid one."""
    fallback = LOCAL_INDEX
    while not is_valid_placement(state, decision_index, placement):
        placement, fallback = fallback, fallback + 1
    commit_task(state, decision_index, placement, share)


@compiled
def commit_tasks(
    state: SimulatorState, decision_indices: np.ndarray, placements: np.ndarray, shares: np.ndarray
) -> None:
    for index, decision_index in enumerate(decision_indices):
        commit_valid_task(state, decision_index, placements[index], shares[index])


@compiled
def replay_episodes(
    state: SimulatorState, episode_indices: np.ndarray, uses_rate_samples: bool
) -> None:
    """Commit the placements and shares that the tasks hold again, from the start."""
    for episode_index in episode_indices:
        episode = state.episodes[episode_index]
        reset_episode(state, episode_index)
        episode.uses_rate_samples = uses_rate_samples
        for decision_index in range(episode.first_decision, episode.end_decision):
            task = state.tasks[decision_index]
            commit_task(state, decision_index, task.placement, task.share)


@compiled
def get_fastest_hz(state: SimulatorState, app_index: int) -> float:
    app = state.apps[app_index]
    fastest = state.devices[app.episode, app.device].cpu_hz
    for server in state.servers[app.episode]:
        fastest = max(fastest, server.cpu_hz)
    return fastest


@compiled
def _fits_airtime(state: SimulatorState, decision_index: int, placement: int) -> bool:
    """C5: the server's uplink airtime is not spent, and this task would not overdraw it."""
    episode_index = state.apps[state.tasks[decision_index].app].episode
    budget_s = state.episodes[episode_index].airtime_s
    if placement == LOCAL or budget_s == math.inf:
        return True
    return _fits_airtime_budget(state, decision_index, placement, budget_s)


@compiled_out_of_line
def _fits_airtime_budget(
    state: SimulatorState, decision_index: int, placement: int, budget_s: float
) -> bool:
    episode_index = state.apps[state.tasks[decision_index].app].episode
    gateway = select_gateway(state, decision_index, placement - 1, UP_INDEX)
    remaining_s = budget_s - state.servers[episode_index, gateway].airtime_s
    return (
        remaining_s > 0
        and preview_task(state, decision_index, placement, 1.0).upload_s <= remaining_s
    )


@compiled
def _compute_outcome(
    state: SimulatorState, decision_index: int, placement: int, share: float, apply: np.bool_
) -> Outcome:
    """`_schedule_task` is specialised twice, so that a site without a network skips its code."""
    episode = state.episodes[state.apps[state.tasks[decision_index].app].episode]
    if episode.serial:
        return _compute_serial_outcome(state, decision_index, placement, share, NO)
    if episode.has_network:
        return _schedule_task_on_network(state, decision_index, placement, share, apply)
    return _schedule_task(state, decision_index, placement, share, apply, NO)


@compiled_out_of_line
def _schedule_task_on_network(
    state: SimulatorState, decision_index: int, placement: int, share: float, apply: np.bool_
) -> Outcome:
    return _schedule_task(state, decision_index, placement, share, apply, YES)


@compiled
def _schedule_task(
    state: SimulatorState,
    decision_index: int,
    placement: int,
    share: float,
    apply: np.bool_,
    has_network: np.bool_,
) -> Outcome:
    """Eq. 4 to 15, with processors and links that are really occupied.

    On its device's processor and links an application appends to its own earlier uses, and takes
    the first gap that other applications have left. A task's backhaul transfers run in sequence.
    So no two transfers of a task compete, and a preview equals its commitment.
    With `apply`, the outcome enters the state.
    """
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    device = state.devices[app.episode, app.device]
    side = DOWN if placement == LOCAL else UP
    uplink_free_s, downlink_free_s, backhaul_free_s = app.uplink_free_s, app.downlink_free_s, 0.0

    ready_s, upload_s, download_s, backhaul_s = task.released_s, 0.0, 0.0, 0.0
    for item in state.reads[task.first_read : task.end_read]:
        available_at_s, server_index = state.replicas[item, side].available_at_s, placement - 1
        if available_at_s == math.inf:
            earliest_s, link_free_s = state.replicas[item, 1 - side].available_at_s, uplink_free_s
            if side == DOWN:
                server_index = state.tasks[state.items[item].producer].placement - 1
                link_free_s = downlink_free_s
            if has_network:
                source = server_index
                server_index = select_gateway(state, decision_index, source, side)
                if side == DOWN:
                    earliest_s, backhaul_free_s, busy_s = forward_item(
                        state,
                        app.episode,
                        item,
                        source,
                        server_index,
                        earliest_s,
                        backhaul_free_s,
                        apply,
                    )
                    backhaul_s += busy_s
            earliest_s = max(link_free_s, earliest_s)
            sent_s, available_at_s = _transfer_item(
                state, decision_index, item, side, server_index, earliest_s, apply, has_network
            )
            if side == UP:
                uplink_free_s = available_at_s
                upload_s += available_at_s - sent_s
            else:
                downlink_free_s = available_at_s
                download_s += available_at_s - sent_s
        elif has_network and side == UP:
            server_index = get_origin_server(state, item)
        if has_network and side == UP:
            available_at_s, backhaul_free_s, busy_s = forward_item(
                state,
                app.episode,
                item,
                server_index,
                placement - 1,
                available_at_s,
                backhaul_free_s,
                apply,
            )
            backhaul_s += busy_s
        ready_s = max(ready_s, available_at_s)

    is_cloud, monetary_cost = False, 0.0
    if placement == LOCAL:
        duration_s = task.cycles / (share * device.cpu_hz)
        earliest_s = max(ready_s, app.cpu_free_s)
        start_s = _use_device(state, task.app, CPU_INDEX, earliest_s, duration_s, apply)
        energy_j = compute_local_energy(device.kappa, task.cycles, share * device.cpu_hz)
    else:
        server = state.servers[app.episode, placement - 1]
        duration_s = task.cycles / (share * server.cpu_hz)
        segments = state.load_profiles[app.episode, placement - 1]
        start_s = find_earliest_gap(segments, server.segment_count, ready_s, duration_s, share)
        energy_j = device.tx_power_w * upload_s  # Eq. 15
        if has_network:
            is_cloud = server.is_cloud
            monetary_cost = compute_monetary_cost(state, decision_index, placement)

    done_s = finish_s = start_s + duration_s
    for item in range(task.first_write, task.end_write):
        if apply:
            state.replicas[item, side].available_at_s = finish_s
        if placement != LOCAL and state.items[item].is_result:
            earliest_s, server_index = finish_s, placement - 1
            if is_cloud:
                server_index = select_gateway(state, decision_index, placement - 1, 1 - side)
                earliest_s, backhaul_free_s, busy_s = forward_item(
                    state,
                    app.episode,
                    item,
                    placement - 1,
                    server_index,
                    finish_s,
                    backhaul_free_s,
                    apply,
                )
                backhaul_s += busy_s
            earliest_s = max(downlink_free_s, earliest_s)
            sent_s, done_s = _transfer_item(
                state, decision_index, item, 1 - side, server_index, earliest_s, apply, has_network
            )
            downlink_free_s, download_s = done_s, download_s + (done_s - sent_s)

    if apply:
        app.uplink_free_s, app.downlink_free_s = uplink_free_s, downlink_free_s
        device.uplink_free_s = max(device.uplink_free_s, uplink_free_s)
        device.downlink_free_s = max(device.downlink_free_s, downlink_free_s)
        if placement == LOCAL:
            app.cpu_free_s, device.cpu_free_s = finish_s, max(device.cpu_free_s, finish_s)
        elif not is_cloud:  # a cloud's load stays 0, so no task waits there
            _reserve_server(state, app.episode, placement - 1, start_s, finish_s, share)
        for later in state.successors[task.first_successor : task.end_successor]:
            state.tasks[later].released_s = max(state.tasks[later].released_s, finish_s)
    return Outcome(
        ready_s,
        start_s,
        finish_s,
        done_s,
        energy_j,
        upload_s,
        download_s,
        backhaul_s,
        monetary_cost,
    )


@compiled
def _transfer_item(
    state: SimulatorState,
    decision_index: int,
    item: int,
    direction: int,
    server: int,
    earliest_s: float,
    apply: np.bool_,
    has_network: np.bool_,
) -> tuple[float, float]:
    """Eq. 6 and 10, at the rate of the task that causes the transfer. Returns its start and end."""
    bits = state.items[item].bits
    if has_network:
        sent_s, end_s = schedule_radio_transfer(
            state, decision_index, bits, direction, server, earliest_s, apply
        )
    else:
        duration_s = bits / state.rates[decision_index, server, direction]
        link = UPLINK if direction == UP else DOWNLINK
        app_index = state.tasks[decision_index].app
        sent_s = _use_device(state, app_index, link, earliest_s, duration_s, apply)
        end_s = sent_s + duration_s
    if apply:
        replica = state.replicas[item, direction]
        replica.server, replica.sent_s, replica.available_at_s = server, sent_s, end_s
    return sent_s, end_s


@compiled
def _use_device(
    state: SimulatorState,
    app_index: int,
    resource_index: int,
    earliest_s: float,
    duration_s: float,
    apply: np.bool_,
) -> float:
    """Return the first time from `earliest_s` at which the resource is idle for `duration_s`."""
    app = state.apps[app_index]
    resource = state.resources[app.episode, app.device, resource_index]
    if resource.segment_count == 0:
        return earliest_s
    segments = state.device_segments[resource.first_segment :]
    start_s = find_earliest_gap(segments, resource.segment_count, earliest_s, duration_s, 1.0)
    if apply:
        reserve_resource(state.device_segments, resource, start_s, start_s + duration_s, 1.0)
    return start_s


@compiled
def _reserve_server(
    state: SimulatorState,
    episode_index: int,
    index: int,
    start_s: float,
    finish_s: float,
    share: float,
) -> None:
    server = state.servers[episode_index, index]
    segments = state.load_profiles[episode_index, index]
    server.segment_count = reserve_capacity(
        segments, server.segment_count, start_s, finish_s, share
    )


@compiled
def _compute_serial_outcome(
    state: SimulatorState, decision_index: int, placement: int, share: float, counted: np.bool_
) -> Outcome:
    """One term of Eq. 16 and 17. `counted`: `requested_share` includes this `share`."""
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    device = state.devices[app.episode, app.device]
    now_s = app.finish_s
    if placement == LOCAL:
        finish_s = now_s + task.cycles / (share * device.cpu_hz)
        energy_j = compute_local_energy(device.kappa, task.cycles, share * device.cpu_hz)
        return Outcome(now_s, now_s, finish_s, finish_s, energy_j, 0.0, 0.0, 0.0, 0.0)
    server = state.servers[app.episode, placement - 1]
    granted = share / max(1.0, server.requested_share + (0.0 if counted else share))
    upload_s = task.output_bits / state.rates[decision_index, placement - 1, UP]
    start_s = now_s + upload_s
    finish_s = start_s + task.cycles / (granted * server.cpu_hz)
    done_s = finish_s + task.output_bits / state.rates[decision_index, placement - 1, DOWN]
    energy_j, download_s = device.tx_power_w * upload_s, done_s - finish_s
    return Outcome(start_s, start_s, finish_s, done_s, energy_j, upload_s, download_s, 0.0, 0.0)


@compiled
def _end_step(state: SimulatorState, last_decision: int) -> None:
    """Under `serial` timing only now is it known how far the shares must be scaled down."""
    last = state.tasks[last_decision]
    episode_index = state.apps[last.app].episode
    if state.episodes[episode_index].serial:
        for decision_index in range(last.step_first_decision, last.step_end_decision):
            task = state.tasks[decision_index]
            _record_outcome(
                state,
                decision_index,
                _compute_serial_outcome(state, decision_index, task.placement, task.share, YES),
                0.0,
            )
        for server in state.servers[episode_index]:
            state.apps[last.app].violations += server.requested_share > CAPACITY
    for server in state.servers[episode_index]:
        server.requested_share, server.users = 0.0, 0


@compiled
def _record_outcome(
    state: SimulatorState, decision_index: int, outcome: Outcome, tail_s: float
) -> None:
    """Record a task's outcome in its application.

    `finish_lower_bound_s` is exact after the application's last task.
    """
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    task.ready_s, task.start_s, task.finish_s = outcome.ready_s, outcome.start_s, outcome.finish_s
    task.energy_j = outcome.energy_j
    task.radio_s, task.backhaul_s = outcome.upload_s + outcome.download_s, outcome.backhaul_s
    task.bound_increase_s = max(
        0.0, max(outcome.done_s, task.finish_s + tail_s) - app.finish_lower_bound_s
    )
    app.finish_lower_bound_s += task.bound_increase_s
    task.delay_increase_s = max(0.0, outcome.done_s - app.finish_s)
    app.finish_s = max(app.finish_s, outcome.done_s)
    app.energy_j += outcome.energy_j
    app.monetary_cost += outcome.monetary_cost
    task.app_delay_s, task.app_energy_j = app.finish_s - app.release_s, app.energy_j
