"""A scenario becomes a simulator state of one episode, and the scheduled state a plan."""

from typing import Any, NamedTuple

import numpy as np

from envs.common.errors import InputError
from envs.common.garbage_collection import pause_garbage_collection
from envs.model.application import LOCAL as LOCAL_NAME
from envs.model.application import Item
from envs.model.graphs import compute_offsets, concatenate_graphs
from envs.model.scenario import Scenario
from envs.model.settings import SiteSettings
from envs.offloading.metrics import compute_costs, compute_delays, has_prices
from envs.offloading.simulator.execution import execute_plan
from envs.offloading.simulator.packing import (
    Sites,
    compute_default_limits,
    pack_episodes,
    pack_servers,
)
from envs.offloading.simulator.state import (
    APP,
    CELL,
    DEVICE,
    DOWN,
    LOCAL,
    NONE,
    RESERVATION,
    UP,
    SimulatorState,
)
from envs.offloading.workloads.placement_rules import build_placement_rules

Plan = dict[str, Any]
RESOURCES = ("cpu", "uplink", "downlink")
SERVER_FIELDS = ["cpu_hz", "backhaul_bps", "backhaul_latency_s", "price_per_s", "is_cloud"]


class Labels(NamedTuple):
    apps: list[str]
    servers: list[str]
    tasks: list[str]  # by decision; those beyond its end are not decided yet
    items: list[tuple[int, Item]]  # each with its application


def pack_scenario(scenario: Scenario, site: SiteSettings) -> SimulatorState:
    """`site` gives the weights, and the values that the scenario leaves out."""
    scenario_devices = scenario.devices

    def get_column(field: str, defaults: Any) -> list[float]:
        values = [getattr(device, field) for device in scenario_devices]
        fallback = np.resize(defaults, len(scenario_devices))
        return [b if a is None else a for a, b in zip(values, fallback, strict=True)]

    devices = np.zeros((1, len(scenario_devices)), DEVICE)
    devices["cpu_hz"] = get_column("cpu_hz", site.device_cpu_hz)
    devices["kappa"] = get_column("kappa", site.kappa)
    devices["tx_power_w"] = get_column("tx_power_w", site.device_tx_power_w)
    for resource in RESOURCES:
        devices[f"{resource}_busy_s"] = get_column(f"{resource}_busy_until_s", 0.0)
    servers = pack_servers(scenario.servers)[None]
    reservations = np.array(
        [
            (index, NONE, NONE, reservation.start_s, reservation.finish_s, reservation.share)
            for index, server in enumerate(scenario.servers)
            for reservation in server.reserved
        ]
        + [
            (NONE, index, resource, reservation.start_s, reservation.finish_s, 1.0)
            for index, device in enumerate(scenario_devices)
            for resource, name in enumerate(RESOURCES)
            for reservation in getattr(device, f"{name}_reserved")
        ]
        + _list_shared_link_reservations(scenario),
        RESERVATION,
    )

    apps = np.zeros(len(scenario_devices), APP)
    apps["device"], apps["release_s"] = (
        np.arange(len(scenario_devices)),
        get_column("release_s", 0.0),
    )
    deadlines, budgets = compute_default_limits(
        np.array([each.app.total_cycles for each in scenario_devices]), site, apps["device"]
    )
    apps["deadline_s"] = get_column("deadline_s", deadlines)
    apps["energy_budget_j"] = get_column("energy_budget_j", budgets)

    graphs = concatenate_graphs([device.app.graph for device in scenario_devices])
    links = np.empty((len(scenario_devices), len(scenario.servers), 2))
    links[..., UP] = [device.uplink_bps for device in scenario_devices]
    links[..., DOWN] = [device.downlink_bps for device in scenario_devices]
    names = [server.name for server in scenario.servers]
    state = pack_episodes(
        graphs,
        Sites(
            devices,
            servers,
            apps,
            np.zeros(len(scenario_devices), np.int64),
            reservations,
            np.array([len(reservations)]),
        ),
        site.model_copy(update={"timing": "timeline"}),  # `serial` timing gives no schedule
        np.repeat(links, graphs.task_counts, axis=0),
        np.concatenate([build_placement_rules(device.app, names) for device in scenario_devices]),
        scenario.subchannels,
    )
    state.apps["offered_load"] = scenario.offered_load
    for unplaceable in state.tasks[~state.allowed.any(axis=1)][:1]:
        task = [task for device in scenario_devices for task in device.app.tasks][
            unplaceable["source"]
        ]
        device_name = scenario_devices[unplaceable["app"]].name
        raise InputError(
            f"{scenario.name}: task {task.name!r} of {device_name!r} is allowed "
            f"only on {', '.join(task.allowed_on or ())}, "
            "which that device cannot reach"
        )
    return state


def _list_shared_link_reservations(scenario: Scenario) -> list[tuple[Any, ...]]:
    """RESERVATION records. Those on a link without a limit are dropped: it has no load profile."""
    links = (
        {CELL: (scenario.downlink_reserved, scenario.uplink_reserved)}
        if scenario.subchannels
        else {}
    )
    for index, server in enumerate(scenario.servers, CELL + 1):
        if server.backhaul_bps:
            links[index] = server.ingress_reserved, server.egress_reserved
    return [
        (NONE, NONE, 2 * index + direction, each.start_s, each.finish_s, each.share)
        for index, reserved in links.items()
        for direction in (DOWN, UP)
        for each in reserved[direction]
    ]


def build_episode_plan(state: SimulatorState, servers: list[str], decided: int) -> Plan:
    """The plan of a drawn episode's first `decided` decisions. Its tasks and items are numbered.

    A complete plan has the times of its execution under time-varying rates.
    """
    if decided == len(state.tasks) and state.has_rate_series:
        state = execute_plan(state)
    first_task = compute_offsets(state.apps["task_count"])
    names = [
        f"t{source - first_task[app]}" for app, source in state.tasks[["app", "source"]].tolist()
    ]
    readers = np.zeros(len(state.items), np.int64)
    readers[state.reads] = np.repeat(
        state.tasks["app"], state.tasks["end_read"] - state.tasks["first_read"]
    )
    items = [
        (int(reader), Item("input", 0, None))
        if producer == NONE
        else (int(state.tasks["app"][producer]), Item(names[producer], 0, names[producer]))
        for reader, producer in zip(readers, state.items["producer"], strict=True)
    ]
    labels = Labels(
        [f"device-{device}" for device in state.apps["device"]], servers, names[:decided], items
    )
    return {"scenario": "episode", **_build_plan(state, labels)}


@pause_garbage_collection()
def build_plan(scenario: Scenario, state: SimulatorState) -> Plan:
    scenario_devices = scenario.devices
    names = [task.name for device in scenario_devices for task in device.app.tasks]
    items = [
        (app, item) for app, device in enumerate(scenario_devices) for item in device.app.items
    ]
    labels = Labels(
        [device.name for device in scenario_devices],
        [server.name for server in scenario.servers],
        [names[source] for source in state.tasks["source"].tolist()],
        [items[source] for source in state.items["source"].tolist()],
    )
    return {"scenario": scenario.name, **_build_plan(state, labels), "notes": list(scenario.notes)}


def _build_plan(state: SimulatorState, labels: Labels) -> Plan:
    delays_s, tasks, transfers = (
        compute_delays(state),
        _list_tasks(state, labels),
        _list_transfers(state, labels),
    )
    episode, is_priced = state.episodes[0], has_prices(state)
    forwards = _list_backhaul_transfers(state, labels) if episode["has_backhaul"] else None
    devices = []
    for index, app in enumerate(state.apps):
        device = state.devices[0, app["device"]]
        devices.append(
            {
                "name": labels.apps[index],
                "delay_s": float(delays_s[index]),
                **{
                    field: float(app[field])
                    for field in ("energy_j", "release_s", "deadline_s", "energy_budget_j")
                },
                "meets_deadline": bool(delays_s[index] <= app["deadline_s"]),
                "meets_budget": bool(app["energy_j"] <= app["energy_budget_j"]),
                **{f"{name}_busy_until_s": float(device[f"{name}_busy_s"]) for name in RESOURCES},
                "tasks": tasks[index],
                "transfers": transfers[index],
                **({"backhaul_transfers": forwards[index]} if forwards else {}),
                **({"monetary_cost": float(app["monetary_cost"])} if is_priced else {}),
            }
        )
    servers: list[dict[str, Any]] = [
        {"name": name, "cpu_hz": values[0], "reserved": []} | describe_network(*values[1:])
        for name, values in zip(
            labels.servers, state.servers[0][SERVER_FIELDS].tolist(), strict=True
        )
    ]
    on_servers = state.reservations[state.reservations["server"] != NONE]
    for server, _, _, start_s, finish_s, share in on_servers.tolist():
        servers[server]["reserved"].append(
            {"start_s": start_s, "finish_s": finish_s, "share": share}
        )
    return {
        "cost": float(compute_costs(state).mean()),
        "delay_s": float(delays_s.mean()),
        "energy_j": float(state.apps["energy_j"].mean()),
        **({"monetary_cost": float(state.apps["monetary_cost"].mean())} if is_priced else {}),
        **({"subchannels": round(1 / share)} if (share := episode["subchannel_share"]) else {}),
        "servers": servers,
        "devices": devices,
    }


def describe_network(
    backhaul_bps: float | None, backhaul_latency_s: float, price_per_s: float, is_cloud: bool
) -> dict[str, Any]:
    """Those of a server's network keys in a scenario that differ from their defaults."""
    values = {
        "backhaul_bps": None if backhaul_bps == np.inf else backhaul_bps,
        "backhaul_latency_s": backhaul_latency_s,
        "price_per_s": price_per_s,
        "cloud": is_cloud,
    }
    return {key: value for key, value in values.items() if value}


def _list_tasks(state: SimulatorState, labels: Labels) -> list[list[dict[str, Any]]]:
    """Per application, by start time."""
    device_hz = state.devices["cpu_hz"][0, state.apps["device"]].tolist()
    server_hz = state.servers["cpu_hz"][0].tolist()
    records = state.tasks[["start_s", "finish_s", "app", "placement", "share"]].tolist()
    tasks: list[list[dict[str, Any]]] = [[] for _ in labels.apps]
    for (start_s, finish_s, app, placement, share), name in sorted(
        zip(records, labels.tasks, strict=False)
    ):
        tasks[app].append(
            {
                "name": name,
                "on": LOCAL_NAME if placement == LOCAL else labels.servers[placement - 1],
                "cpu_hz": share
                * (device_hz[app] if placement == LOCAL else server_hz[placement - 1]),
                "share": share,
                "start_s": start_s,
                "finish_s": finish_s,
            }
        )
    return tasks


def _list_transfers(state: SimulatorState, labels: Labels) -> list[list[dict[str, Any]]]:
    """Per application, by start time."""
    transferred, directions = np.nonzero(state.replicas["server"] != NONE)
    records = state.replicas[transferred, directions][
        ["sent_s", "available_at_s", "server"]
    ].tolist()
    transfers: list[list[dict[str, Any]]] = [[] for _ in labels.apps]
    for (start_s, finish_s, server), index, direction in sorted(
        zip(records, transferred.tolist(), directions.tolist(), strict=True)
    ):
        app, item = labels.items[index]
        transfers[app].append(
            {
                "data": item.name,
                "from": item.producer,
                "direction": "up" if direction == UP else "down",
                "server": labels.servers[server],
                "start_s": start_s,
                "finish_s": finish_s,
            }
        )
    return transfers


def _list_backhaul_transfers(state: SimulatorState, labels: Labels) -> list[list[dict[str, Any]]]:
    """Per application, by start time. An item always leaves from the first server that had it."""
    forwarded, targets = np.nonzero(state.forwards["available_at_s"] < np.inf)
    uploaded_to = state.replicas["server"][forwarded, UP]
    produced_on = state.tasks["placement"][state.items["producer"][forwarded]] - 1
    sources = np.where(uploaded_to != NONE, uploaded_to, produced_on)
    columns = state.forwards[forwarded, targets], forwarded, sources, targets
    transfers: list[list[dict[str, Any]]] = [[] for _ in labels.apps]
    for (start_s, finish_s), index, source, target in sorted(
        zip(*(column.tolist() for column in columns), strict=True)
    ):
        app, item = labels.items[index]
        transfers[app].append(
            {
                "data": item.name,
                "from": item.producer,
                "source": labels.servers[source],
                "target": labels.servers[target],
                "start_s": start_s,
                "finish_s": finish_s,
            }
        )
    return transfers
