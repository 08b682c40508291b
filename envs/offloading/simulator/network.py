"""Transfers on links that applications share: the cell, and the servers' backhaul."""

import math

import numpy as np

from envs.common.compiled import compiled, compiled_out_of_line
from envs.offloading.simulator.link_rates import compute_transfer_end_s
from envs.offloading.simulator.state import (
    CELL,
    DOWN,
    DOWNLINK,
    NONE,
    UP,
    UPLINK,
    Record,
    SimulatorState,
)
from envs.offloading.simulator.timeline import (
    find_conflict_end,
    find_earliest_gap,
    reserve_resource,
)


@compiled
def select_gateway(
    state: SimulatorState, decision_index: int, server_index: int, direction: int
) -> int:
    """The server whose radio carries data for `server_index`: itself, unless it is a cloud."""
    servers = state.servers[state.apps[state.tasks[decision_index].app].episode]
    gateway, max_rate = server_index, 0.0
    if servers[server_index].is_cloud:
        for index in range(len(servers)):
            rate = state.rates[decision_index, index, direction]
            if rate > max_rate and not servers[index].is_cloud:
                gateway, max_rate = index, rate
    return gateway


@compiled
def get_recent_bps(
    state: SimulatorState, decision_index: int, server_index: int, direction: int
) -> float:
    """The link's mean rate before the application's release; its rate, if that never changes."""
    gateway = select_gateway(state, decision_index, server_index, direction)
    if gateway >= state.links.shape[1]:
        return state.rates[decision_index, gateway, direction]
    return state.links[state.tasks[decision_index].app, gateway, direction].recent_bps


@compiled
def get_origin_server(state: SimulatorState, item: int) -> int:
    """The server to which the item was uploaded, or else the one that produced it."""
    uploaded_to = state.replicas[item, UP].server
    if uploaded_to != NONE:
        return uploaded_to
    return state.tasks[state.items[item].producer].placement - 1


@compiled
def schedule_radio_transfer(
    state: SimulatorState,
    decision_index: int,
    bits: float,
    direction: int,
    server_index: int,
    earliest_s: float,
    apply: np.bool_,
) -> tuple[float, float]:
    """The first interval in which the device's link and a subchannel are both free."""
    app_index = state.tasks[decision_index].app
    app = state.apps[app_index]
    episode, segments = state.episodes[app.episode], state.device_segments
    radio = state.resources[app.episode, app.device, UPLINK if direction == UP else DOWNLINK]
    cell, share = state.shared_links[app.episode, CELL, direction], episode.subchannel_share
    if episode.uses_rate_samples:
        link = state.links[app_index, server_index, direction]
        start_s, end_s = _find_sampled_gap(
            segments, radio, cell, share, state.rate_samples, link, earliest_s, bits
        )
    else:
        duration_s = bits / state.rates[decision_index, server_index, direction]
        start_s = _find_common_gap(segments, radio, 1.0, cell, share, earliest_s, duration_s)
        end_s = start_s + duration_s
    if apply:
        _reserve_both(segments, radio, 1.0, cell, share, start_s, end_s)
    return start_s, end_s


@compiled
def forward_item(
    state: SimulatorState,
    episode_index: int,
    item: int,
    source_index: int,
    target_index: int,
    available_at_s: float,
    free_s: float,
    apply: np.bool_,
) -> tuple[float, float, float]:
    """Send an item over the backhaul, unless the target has it or the two links are ideal.

    It takes latency(source) + latency(target) + bits / min(bandwidths), and starts after `free_s`.
    Returns its arrival time, the new `free_s`, and the time for which it loads the links.
    """
    if source_index == target_index or not state.episodes[episode_index].has_backhaul:
        return available_at_s, free_s, 0.0
    forward = state.forwards[item, target_index]
    if forward.available_at_s < math.inf:
        return forward.available_at_s, free_s, 0.0
    source = state.servers[episode_index, source_index]
    target = state.servers[episode_index, target_index]
    rate, latency_s = min(source.backhaul_bps, target.backhaul_bps), source.backhaul_latency_s
    latency_s += target.backhaul_latency_s
    sent_s, duration_s = available_at_s, state.items[item].bits / rate
    if duration_s > 0:
        segments = state.device_segments
        egress = state.shared_links[episode_index, source_index + 1, UP]
        ingress = state.shared_links[episode_index, target_index + 1, DOWN]
        egress_share, ingress_share = rate / source.backhaul_bps, rate / target.backhaul_bps
        sent_s = _find_common_gap(
            segments, egress, egress_share, ingress, ingress_share, max(sent_s, free_s), duration_s
        )
        free_s = sent_s + duration_s
        if apply:
            _reserve_both(segments, egress, egress_share, ingress, ingress_share, sent_s, free_s)
    arrival_s = sent_s + duration_s + latency_s
    if apply and duration_s + latency_s > 0:
        forward.sent_s, forward.available_at_s = sent_s, arrival_s
    return arrival_s, free_s, duration_s


@compiled_out_of_line
def _find_common_gap(
    segments: np.ndarray,
    first: Record,
    first_share: float,
    second: Record,
    second_share: float,
    start_s: float,
    duration_s: float,
) -> float:
    """The first time from `start_s` on at which both resources have their share free."""
    first_segments, second_segments = (
        segments[first.first_segment :],
        segments[second.first_segment :],
    )
    start_s = find_earliest_gap(
        first_segments, first.segment_count, start_s, duration_s, first_share
    )
    while True:
        second_s = find_earliest_gap(
            second_segments, second.segment_count, start_s, duration_s, second_share
        )
        if second_s == start_s:
            return start_s
        start_s = find_earliest_gap(
            first_segments, first.segment_count, second_s, duration_s, first_share
        )
        if start_s == second_s:
            return start_s


@compiled_out_of_line
def _find_sampled_gap(
    segments: np.ndarray,
    radio: Record,
    cell: Record,
    cell_share: float,
    samples: np.ndarray,
    link: Record,
    start_s: float,
    bits: float,
) -> tuple[float, float]:
    """Like `_find_common_gap`, for a duration that depends on the start."""
    while True:
        end_s = compute_transfer_end_s(samples, link, start_s, bits)
        next_start_s = max(
            find_conflict_end(segments, radio, start_s, end_s, 1.0),
            find_conflict_end(segments, cell, start_s, end_s, cell_share),
        )
        if next_start_s <= start_s:
            return start_s, end_s
        start_s = next_start_s


@compiled_out_of_line
def _reserve_both(
    segments: np.ndarray,
    first: Record,
    first_share: float,
    second: Record,
    second_share: float,
    start_s: float,
    finish_s: float,
) -> None:
    reserve_resource(segments, first, start_s, finish_s, first_share)
    reserve_resource(segments, second, start_s, finish_s, second_share)
