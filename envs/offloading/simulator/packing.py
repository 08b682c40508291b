"""Graphs and hardware become a `SimulatorState`, with tasks in round-robin order."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from envs.common.compiled import compiled
from envs.model.graphs import DEVICE, Graphs, compute_offsets
from envs.model.scenario import Server
from envs.model.settings import SiteSettings
from envs.offloading.simulator.link_rates import RateSeries
from envs.offloading.simulator.load import fill_offered_loads
from envs.offloading.simulator.ordering import fill_order_fields, invert_permutation
from envs.offloading.simulator.state import (
    CELL,
    EPISODE,
    FORWARD,
    ITEM,
    LINK,
    LOAD_SEGMENT,
    LOCAL,
    NONE,
    RATE_SAMPLE,
    REPLICA,
    RESOURCE,
    SERVER,
    TASK,
    UP,
    SimulatorState,
)

# The paper's largest application has 30 tasks of 5.05e7 cycles on average.
REFERENCE_CYCLES = 30 * 5.05e7
DEADLINE_S, ENERGY_BUDGET_J = 1.5, 1.0


class Sites(NamedTuple):
    """All that an episode needs beside its graphs. `apps` has one record per graph."""

    devices: np.ndarray  # [episodes, devices]
    servers: np.ndarray  # [episodes, servers]
    apps: np.ndarray  # by episode and arrival batch; episode, device, release and limits filled in
    arrival_batches: np.ndarray  # [apps]: indices 0, 1, ... through all the episodes
    reservations: np.ndarray  # by episode
    reservation_counts: np.ndarray  # [episodes]


def pack_servers(servers: Sequence[Server]) -> np.ndarray:
    """One SERVER record each."""
    records = np.zeros(len(servers), SERVER)
    for field in ("cpu_hz", "backhaul_latency_s", "price_per_s", "is_cloud"):
        records[field] = [getattr(server, field) for server in servers]
    records["backhaul_bps"] = [server.backhaul_bps or np.inf for server in servers]
    return records


def compute_default_limits(
    cycles: np.ndarray, site: SiteSettings, device_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Deadlines and budgets: as set, else growing with work beyond the paper's largest."""
    growth = np.maximum(1.0, cycles / REFERENCE_CYCLES)
    return (
        np.take(site.deadline_s, device_indices, mode="wrap")
        if site.deadline_s
        else DEADLINE_S * growth,
        np.full_like(growth, site.energy_budget_j)
        if site.energy_budget_j
        else ENERGY_BUDGET_J * growth,
    )


def pack_episodes(
    graphs: Graphs,
    sites: Sites,
    site: SiteSettings,
    rates: np.ndarray,
    rules: np.ndarray | None,
    subchannels: int | None = None,
    series: RateSeries | None = None,
) -> SimulatorState:
    """`rates` [tasks, servers, direction] and `rules` [tasks, placements] follow `graphs`.

    `rules` is each task's `allowed_on`; a row with nothing set leaves the task open. A cloud's
    rates only say whether it is reachable, and become its gateway's. Episodes have equal servers.
    """
    apps, servers = sites.apps, sites.servers[0]
    is_cloud = servers["is_cloud"]
    for cloud in np.flatnonzero(is_cloud):
        gateway_rates = reduce(np.maximum, (rates[:, edge] for edge in np.flatnonzero(~is_cloud)))
        rates[:, cloud] = gateway_rates * (rates[:, cloud] > 0)
    apps["arrival_batch"] = sites.arrival_batches
    tasks, decision_index_of = _build_tasks(graphs, apps)
    edges = decision_index_of[graphs.edges]
    successors = _group_by_owner(tasks, "successor", edges[:, 0], edges[:, 1])
    items, reads, item_apps = _build_items(graphs, tasks, decision_index_of)

    episode_count, server_count = sites.servers.shape
    episodes = np.zeros(episode_count, EPISODE)
    for name, owners in (
        ("app", apps["episode"]),
        ("decision", apps["episode"][tasks["app"]]),
        ("item", apps["episode"][item_apps]),
        ("reservation", np.repeat(np.arange(episode_count), sites.reservation_counts)),
    ):
        _set_slices(episodes, name, owners)
    episodes["delay_weight"], episodes["energy_weight"] = site.delay_weight, site.energy_weight
    episodes["min_share"], episodes["serial"] = site.min_share, site.timing == "serial"
    episodes["airtime_s"] = np.inf if site.airtime_s is None else site.airtime_s
    episodes["price_weight"] = site.price_weight
    episodes["subchannel_share"] = 1 / subchannels if subchannels else 0.0
    has_backhaul = any((servers["backhaul_bps"] < np.inf) | (servers["backhaul_latency_s"] > 0))
    has_network = any((has_backhaul, subchannels, series, *is_cloud, *servers["price_per_s"]))
    episodes["has_backhaul"], episodes["has_network"] = has_backhaul, has_network
    episodes["has_cloud"] = is_cloud.any()

    max_reservations = (
        episodes["end_decision"] - episodes["first_decision"] + sites.reservation_counts
    ).max()
    resources = _allocate_resources(sites, np.bincount(item_apps, minlength=len(apps)))
    shared_links, segment_count = (
        np.zeros((episode_count, 0, 2), RESOURCE),
        resources["end_segment"].max(),
    )
    if has_network:
        read_counts = np.bincount(
            apps["episode"][tasks["app"]], tasks["end_read"] - tasks["first_read"]
        )
        shared_links = _allocate_shared_links(episodes, servers, read_counts, segment_count)
        segment_count = shared_links["end_segment"].max()
    state = SimulatorState(
        episodes=episodes,
        devices=sites.devices,
        servers=sites.servers,
        apps=apps,
        tasks=tasks,
        successors=successors,
        reads=reads,
        items=items,
        replicas=np.zeros((len(items), 2), REPLICA),
        rates=rates.take(tasks["source"], axis=0),
        allowed=_build_allowed(graphs, rates, rules).take(tasks["source"], axis=0),
        reservations=sites.reservations,
        load_profiles=np.empty(
            (episode_count, server_count, 2 * max_reservations + 1), LOAD_SEGMENT
        ),
        resources=resources,
        device_segments=np.empty(segment_count, LOAD_SEGMENT),
        shared_links=shared_links,
        forwards=np.zeros((len(items), server_count * has_backhaul), FORWARD),
        links=series.links if series else np.zeros((len(apps), 0, 2), LINK),
        rate_samples=series.samples if series else np.zeros(0, RATE_SAMPLE),
    )
    fill_order_fields(state, interleaved=True)
    fill_offered_loads(state)
    return state


def extract_graphs(state: SimulatorState) -> Graphs:
    """The state's graphs, each task with its output as one item. Enough for the GAT."""
    tasks, counts = state.tasks, state.apps["task_count"]
    decision_index_of = invert_permutation(tasks["source"])
    earlier = np.repeat(tasks["source"], tasks["end_successor"] - tasks["first_successor"])
    edges = np.stack([earlier, tasks["source"][state.successors]], axis=1)
    return Graphs(
        task_counts=counts,
        cycles=tasks["cycles"][decision_index_of],
        edges=edges,
        item_counts=counts,
        item_bytes=tasks["output_bits"][decision_index_of] / 8,
        item_producers=np.arange(len(tasks)),
        item_is_result=np.zeros(len(tasks), np.bool_),
        reads=edges,
    )


def compute_upward_ranks(graphs: Graphs) -> tuple[np.ndarray, np.ndarray]:
    """Per task, the cycles and the number of tasks on the longest path from it to the end."""
    count = len(graphs.cycles)
    earlier, later = graphs.edges[np.argsort(graphs.edges[:, 1], kind="stable")].T
    first_edge = np.searchsorted(later, np.arange(count + 1))
    successor_counts = np.bincount(earlier, minlength=count)
    ranks, heights = graphs.cycles.copy(), np.ones(count)
    queue = np.empty(count, np.int64)
    _fill_upward_ranks(
        graphs.cycles, earlier.copy(), first_edge, successor_counts, queue, ranks, heights
    )
    return ranks, heights


@compiled
def _fill_upward_ranks(
    cycles: np.ndarray,
    predecessors: np.ndarray,
    first_edge: np.ndarray,
    successor_counts: np.ndarray,
    queue: np.ndarray,
    ranks: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Kahn's algorithm, from the exits backwards."""
    queued = 0
    for task in range(len(cycles)):
        if successor_counts[task] == 0:
            queue[queued] = task
            queued += 1
    for position in range(len(cycles)):
        task = queue[position]
        for earlier in predecessors[first_edge[task] : first_edge[task + 1]]:
            ranks[earlier] = max(ranks[earlier], cycles[earlier] + ranks[task])
            heights[earlier] = max(heights[earlier], 1 + heights[task])
            successor_counts[earlier] -= 1
            if successor_counts[earlier] == 0:
                queue[queued] = earlier
                queued += 1


def _build_tasks(graphs: Graphs, apps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The task records in round-robin order, and the decision index of each task of `graphs`."""
    counts, offsets = graphs.task_counts, compute_offsets(graphs.task_counts)
    app_of = np.repeat(np.arange(len(counts)), counts)
    ranks, heights = compute_upward_ranks(graphs)
    # Height breaks ties topologically, which matters when a task has no cycles.
    by_rank = np.lexsort((-heights, -ranks, app_of))
    steps = np.arange(len(app_of)) - offsets[app_of]
    by_decision = np.argsort(apps["arrival_batch"][app_of] * counts.max() + steps, kind="stable")
    cumulative_cycles = np.cumsum(graphs.cycles[by_rank])
    remaining_cycles = cumulative_cycles[offsets + counts - 1][app_of] - cumulative_cycles

    tasks = np.zeros(len(app_of), TASK)
    source = tasks["source"] = by_rank[by_decision]
    tasks["app"], tasks["step"] = app_of[by_decision], steps[by_decision]
    tasks["cycles"], tasks["size_factor"] = graphs.cycles[source], 1.0
    tasks["critical_path_cycles"] = (ranks - graphs.cycles)[source]
    tasks["remaining_cycles"] = remaining_cycles[by_decision]

    apps["task_count"], apps["cycles"] = counts, np.add.reduceat(graphs.cycles, offsets)
    apps["critical_path_cycles"] = ranks[by_rank[offsets]]
    batch_sizes = np.bincount(apps["arrival_batch"], counts)
    apps["batch_end_decision"] = np.cumsum(batch_sizes)[apps["arrival_batch"]]
    return tasks, invert_permutation(source)


def _allocate_resources(sites: Sites, item_counts: np.ndarray) -> np.ndarray:
    """Give load segments to each device that has reservations or several applications."""
    apps, shape = sites.apps, sites.devices.shape
    on_device = sites.reservations["device"] != NONE
    episode_indices = np.repeat(np.arange(shape[0]), sites.reservation_counts)
    reserved = (episode_indices * shape[1] + sites.reservations["device"])[on_device]
    users = np.append(apps["episode"] * shape[1] + apps["device"], reserved)
    uses = np.append(np.maximum(apps["task_count"], item_counts), np.ones(len(reserved)))
    is_shared = np.bincount(users, minlength=sites.devices.size) > 1
    is_shared[reserved] = True
    sizes = is_shared * (2 * np.bincount(users, uses, sites.devices.size).astype(np.int64) + 1)
    return _build_resources(sizes.repeat(3)).reshape(*shape, 3)


def _allocate_shared_links(
    episodes: np.ndarray, servers: np.ndarray, read_counts: np.ndarray, first_segment: int
) -> np.ndarray:
    """Give load segments to the cell, if it is shared, and to each backhaul with a bandwidth."""
    is_limited = np.append(episodes[0]["subchannel_share"] > 0, servers["backhaul_bps"] < np.inf)
    uses = episodes["end_item"] - episodes["first_item"]
    uses += episodes["end_reservation"] - episodes["first_reservation"]
    # An item crosses the cell once and enters a server once, but may leave it for each reader.
    sizes = np.tile(2 * uses[:, None, None] + 1, (1, len(is_limited), 2))
    sizes[:, CELL + 1 :, UP] += 2 * read_counts.astype(np.int64)[:, None]
    sizes *= is_limited[:, None]
    return _build_resources(sizes.ravel(), first_segment).reshape(sizes.shape)


def _build_resources(segment_counts: np.ndarray, first_segment: int = 0) -> np.ndarray:
    resources = np.zeros(len(segment_counts), RESOURCE)
    resources["end_segment"] = first_segment + segment_counts.cumsum()
    resources["first_segment"] = resources["end_segment"] - segment_counts
    return resources


def _build_items(
    graphs: Graphs, tasks: np.ndarray, decision_index_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The item records, each task's reads, and each item's application.

    Empty items are left out: they need no transfer, and their dependencies stay as edges.
    """
    apps = np.repeat(np.arange(len(graphs.item_counts)), graphs.item_counts)
    made = graphs.item_producers != DEVICE
    producers = np.where(made, decision_index_of[graphs.item_producers], NONE)
    source = np.lexsort((producers, apps))
    source = source[graphs.item_bytes[source] > 0]
    items = np.zeros(len(source), ITEM)
    items["size_factor"] = 1.0
    items["source"], items["producer"] = source, producers[source]
    items["bits"], items["is_result"] = 8 * graphs.item_bytes[source], graphs.item_is_result[source]

    # Sorted by application and producer, each task's own items lie side by side.
    written = np.flatnonzero(made[source])
    writers = items["producer"][written]
    tasks["first_write"][writers[::-1]] = written[::-1]
    tasks["end_write"][writers] = written + 1
    tasks["output_bits"] = np.bincount(writers, items["bits"][written], len(tasks))

    item_index_of = np.full(len(apps), NONE)
    item_index_of[source] = np.arange(len(source))
    read, readers = item_index_of[graphs.reads[:, 0]], decision_index_of[graphs.reads[:, 1]]
    return (
        items,
        _group_by_owner(tasks, "read", readers[read != NONE], read[read != NONE]),
        apps[source],
    )


def _build_allowed(graphs: Graphs, rates: np.ndarray, rules: np.ndarray | None) -> np.ndarray:
    allowed = np.ones((len(rates), rates.shape[1] + 1), np.bool_)
    has_input = np.zeros(len(rates), np.bool_)
    has_input[graphs.edges[:, 1]] = has_input[graphs.reads[:, 1]] = True
    allowed[~has_input, LOCAL + 1 :] = False
    if rules is not None:
        has_rule = rules.any(axis=1)
        allowed[has_rule] = rules[has_rule]
    allowed[:, LOCAL + 1 :] &= (rates[..., 0] > 0) & (rates[..., 1] > 0)
    return allowed


def _group_by_owner(
    records: np.ndarray, name: str, owners: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Sort values by their owner, then ascending, and give each owner its slice."""
    _set_slices(records, name, owners)
    span = values.max(initial=0) + 1
    return np.sort(owners * span + values) % span


def _set_slices(records: np.ndarray, name: str, owners: np.ndarray) -> None:
    counts = np.bincount(owners, minlength=len(records))
    records[f"first_{name}"], records[f"end_{name}"] = compute_offsets(counts), np.cumsum(counts)
