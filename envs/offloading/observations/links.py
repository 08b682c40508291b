"""Features of the network: the cloud, prices, the backhaul, the cell and the recent rates.

They follow the sequential features in a row, under `agent.link_features`.
"""

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.observations.base import compute_seconds_per_bit, compute_time_unit
from envs.offloading.observations.features import define_features
from envs.offloading.observations.lookahead import normalize_difference, softsign
from envs.offloading.simulator.dynamics import UP_INDEX, compute_outcome_cost, preview_task
from envs.offloading.simulator.network import get_recent_bps
from envs.offloading.simulator.state import CELL, DOWN, LOCAL, NONE, UP, Record, SimulatorState
from envs.offloading.simulator.timeline import compute_resource_load

# In the device's row, these describe the cheapest server.
SERVER_FEATURES = define_features(
    is_cloud="flag",
    weighted_price="task_time",
    backhaul_time="task_time",
    radio_time="task_time",
    output_download_time="task_time",
    uplink_over_recent="ratio",
    uplink_over_mean="ratio",
    cost_over_best_server="task_time",
)
SHARED_LINK_FEATURES = define_features(
    downlink_cell_backlog="mean_task_time",
    uplink_cell_backlog="mean_task_time",
    imminent_downlink_cell_load="ratio",
    imminent_uplink_cell_load="ratio",
    backhaul_backlog="mean_task_time",
    waiting_apps_per_subchannel="count",
    best_server_is_cloud="flag",
    best_server_cost_saving="task_time",
)
LINK_FEATURES = (*SERVER_FEATURES, *SHARED_LINK_FEATURES)
_SHARED_COLUMN, _END_COLUMN = len(SERVER_FEATURES), len(LINK_FEATURES)
IMMINENT_TASK_COUNT = 3.0  # the window of an imminent load, in mean tasks


@compiled
def fill_link_features(
    state: SimulatorState,
    queues: np.ndarray,
    decision_indices: np.ndarray,
    rows: np.ndarray,
    placements: np.ndarray,
) -> None:
    """Fill the first columns of `rows` [decisions, candidates, columns] for `placements`."""
    for index, decision_index in enumerate(decision_indices):
        task = state.tasks[decision_index]
        app = state.apps[task.app]
        episode, device = state.episodes[app.episode], state.devices[app.episode, app.device]
        unit_s = compute_time_unit(state, task.app)
        task_s = task.cycles / device.cpu_hz + 0.05 * unit_s
        task_cost = (episode.delay_weight + episode.energy_weight) * task_s
        best_row, min_cost, local_cost, costs = LOCAL, np.inf, 0.0, rows[index, :, _SHARED_COLUMN]
        for row_index, placement in enumerate(placements[index]):
            row = rows[index, row_index]
            for column in range(_END_COLUMN):
                row[column] = 0.0
            if placement == NONE:
                continue
            outcome = preview_task(state, decision_index, placement, 1.0)
            cost = compute_outcome_cost(episode, outcome) - episode.delay_weight * task.released_s
            if placement == LOCAL:
                local_cost = cost
                continue
            costs[row_index] = cost  # until the shared columns are filled
            if cost < min_cost:
                best_row, min_cost = row_index, cost
            down_bps, up_bps = state.rates[decision_index, placement - 1]
            row[0] = state.servers[app.episode, placement - 1].is_cloud
            row[1] = softsign(episode.price_weight * outcome.monetary_cost, 0.3 * task_cost)
            row[2] = softsign(outcome.backhaul_s, 0.5 * task_s)
            row[3] = softsign(outcome.upload_s + outcome.download_s, task_s)
            row[4] = softsign(task.output_bits / down_bps, task_s)
            recent_bps = get_recent_bps(state, decision_index, placement - 1, UP_INDEX)
            row[5] = 3 * normalize_difference(up_bps, recent_bps)
            row[6] = 2 * normalize_difference(
                up_bps * compute_seconds_per_bit(state, decision_index), 1.0
            )

        first_row = rows[index, LOCAL]
        for row_index in range(1, placements.shape[1]):
            if placements[index, row_index] != NONE:
                rows[index, row_index, 7] = softsign(costs[row_index] - min_cost, 0.5 * task_cost)
        for column in range(1, _SHARED_COLUMN):
            first_row[column] = rows[index, best_row, column]
        shared = first_row[_SHARED_COLUMN:]
        _fill_shared_link_features(state, app.episode, task.released_s, unit_s, shared)
        shared[5] = softsign(queues[task.app].app_count * episode.subchannel_share, 4.0)
        if best_row != LOCAL:
            shared[6] = rows[index, best_row, 0]
            shared[7] = softsign(local_cost - min_cost, task_cost)
        for row in rows[index, 1:]:
            for column in range(_SHARED_COLUMN, _END_COLUMN):
                row[column] = first_row[column]


@compiled
def _fill_shared_link_features(
    state: SimulatorState, episode_index: int, now_s: float, unit_s: float, out: np.ndarray
) -> None:
    if not state.episodes[episode_index].has_network:
        return
    links, segments = state.shared_links[episode_index], state.device_segments
    backhaul_s = 0.0
    for direction in (DOWN, UP):
        cell, until_s = links[CELL, direction], now_s + IMMINENT_TASK_COUNT * unit_s
        out[direction] = softsign(_compute_backlog_s(segments, cell, now_s), 3 * unit_s)
        out[2 + direction] = compute_resource_load(segments, cell, now_s, until_s)
        for link in links[CELL + 1 :, direction]:
            backhaul_s = max(backhaul_s, _compute_backlog_s(segments, link, now_s))
    out[4] = softsign(backhaul_s, 2 * unit_s)


@compiled
def _compute_backlog_s(segments: np.ndarray, link: Record, now_s: float) -> float:
    """The link's reserved time after `now_s`, times its share."""
    if link.segment_count <= 1:
        return 0.0
    last_s = segments[link.first_segment + link.segment_count - 1].from_s
    return max(0.0, last_s - now_s) * compute_resource_load(segments, link, now_s, last_s)
