"""Plans one arrival around the site's reservations."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from envs.common.errors import InputError, add_error_context
from envs.model.application import Application, Task
from envs.model.scenario import Device, Reservation, Scenario, Server
from envs.model.settings import SiteSettings
from envs.offloading.plan import Plan
from envs.offloading.simulator.load import decay_offered_load, update_offered_load
from envs.offloading.simulator.packing import compute_default_limits
from envs.offloading.workloads.history import IDEAL_NETWORK, Arrival
from envs.readers.scenario import check_allowed_on
from fedora_flwr.inference.online.jobs import Job, build_activities
from fedora_flwr.inference.online.learning import Estimator, apply_work
from fedora_flwr.inference.online.state import SiteState
from fedora_flwr.inference.online.topology import DEVICE_RESOURCES, LINKS, Interval

MAX_DELAY_S = 1e7


def describe_arrival(
    state: SiteState,
    app: Application,
    device: str,
    defaults: SiteSettings,
    deadline_s: float | None,
    energy_budget_j: float | None,
) -> Arrival:
    """A value comes from the request, or else from the device, or else from `defaults`."""
    topology = state.topology
    record = topology.get_device(device)
    deadlines, budgets = compute_default_limits(
        np.array([app.total_cycles]), defaults, np.zeros(1, np.int64)
    )

    def get_rates(direction: str) -> dict[str, float]:
        """A cloud has the rate of the best edge server."""
        edge_rates = record.get_rates(direction, topology.list_edge_servers(), state.now_s)
        max_rate = max(
            (rate for name, rate in edge_rates.items() if topology.is_up(name)), default=0.0
        )
        return {
            name: edge_rates.get(name, max_rate) * topology.is_up(name) for name in topology.servers
        }

    return Arrival(
        device,
        state.now_s,
        deadline_s or record.settings.get("deadline_s", float(deadlines[0])),
        energy_budget_j or record.settings.get("energy_budget_j", float(budgets[0])),
        record.settings.get("cpu_hz", defaults.device_cpu_hz[0]),
        record.settings.get("kappa", defaults.kappa[0]),
        record.settings.get("tx_power_w", defaults.device_tx_power_w[0]),
        {name: server.cpu_hz for name, server in topology.servers.items()},
        get_rates("uplink"),
        get_rates("downlink"),
        {
            name: each.network
            for name, each in topology.servers.items()
            if each.network != IDEAL_NETWORK
        },
        topology.subchannels,
    )


def plan_job(
    state: SiteState,
    estimator: Estimator,
    plan: Callable[[Scenario], Plan],
    app: Application,
    arrival: Arrival,
    confidence: float,
) -> Job:
    """A job that has no id yet and reserves nothing."""
    with add_error_context("app"):
        check_allowed_on(app, list(state.topology.servers))
    sequence = state.counters.arrival_count
    work, has_estimates = estimator.predict_work(app)
    margin = estimator.get_margin(sequence, has_estimates, confidence)
    scenario = _build_scenario(state, apply_work(app, work), arrival, margin)
    planned = plan(scenario)["devices"][0]
    check_duration(planned["delay_s"])
    if not math.isfinite(planned["energy_j"]):
        raise InputError("the application's energy_j is not finite: check kappa and tx_power_w")
    if not math.isfinite(planned.get("monetary_cost", 0.0)):
        raise InputError("the application's monetary_cost is not finite: check price_per_s")
    settings = state.topology.devices[arrival.device].settings
    busy_keys = (f"{resource}_busy_until_s" for resource in DEVICE_RESOURCES)
    return Job(
        sequence=sequence,
        id="",
        request_digest="",
        requested_at_s=state.now_s,
        app=app,
        arrival=arrival,
        work=work,
        activities=build_activities(app, planned, arrival),
        busy_until_s={key: settings.get(key, 0.0) for key in busy_keys},
        has_estimates=has_estimates,
        planned_delay_s=planned["delay_s"],
        promised_delay_s=margin * planned["delay_s"],
    )


def _build_scenario(
    state: SiteState, app: Application, arrival: Arrival, margin: float
) -> Scenario:
    """The policy aims at the deadline divided by `margin`, so that the promise can meet it."""
    keys = [
        (each, name) for name in arrival.server_cpu_hz for each in ("server", "egress", "ingress")
    ]
    keys += [("cell", direction) for direction in LINKS]
    keys += [(resource, arrival.device) for resource in DEVICE_RESOURCES]
    intervals = state.collect_reservations(keys, state.now_s)

    def get_reserved(resource: str, owner: str) -> tuple[Reservation, ...]:
        return tuple(Reservation(*each) for each in intervals[resource, owner])

    servers = tuple(
        Server(
            name,
            cpu_hz,
            get_reserved("server", name),
            *arrival.get_network(name),
            get_reserved("egress", name),
            get_reserved("ingress", name),
        )
        for name, cpu_hz in arrival.server_cpu_hz.items()
    )
    reserved: dict[str, Any] = {
        f"{resource}_reserved": _merge_intervals(intervals[resource, arrival.device])
        for resource in DEVICE_RESOURCES
    }
    device = Device(
        arrival.device,
        app,
        tuple(arrival.uplink_bps.values()),
        tuple(arrival.downlink_bps.values()),
        cpu_hz=arrival.cpu_hz,
        kappa=arrival.kappa,
        tx_power_w=arrival.tx_power_w,
        deadline_s=arrival.deadline_s / margin,
        energy_budget_j=arrival.energy_budget_j,
        release_s=arrival.release_s,
        **reserved,
    )
    return Scenario(
        app.name,
        servers,
        (device,),
        offered_load=_get_offered_load(state),
        subchannels=arrival.subchannels,
        uplink_reserved=get_reserved("cell", "uplink"),
        downlink_reserved=get_reserved("cell", "downlink"),
    )


def build_probe_scenario(state: SiteState) -> Scenario:
    """One task at the site's servers: a policy that cannot plan this cannot serve the site."""
    servers = tuple(
        Server(name, each.cpu_hz, (), *each.network)
        for name, each in state.topology.servers.items()
    )
    rates = (1e6,) * len(servers)
    device = Device("probe", Application("probe", (Task("probe", 1e6),)), rates, rates)
    return Scenario("site", servers, (device,))


def check_duration(duration_s: float) -> None:
    """Absurd amounts would block a resource for good, or overflow to infinity."""
    if not duration_s <= MAX_DELAY_S:
        raise InputError(
            f"the application would take {duration_s:g} s; the limit is {MAX_DELAY_S:g} s"
        )


def _get_offered_load(state: SiteState) -> float:
    counters = state.counters
    return decay_offered_load(counters.offered_load, state.now_s - counters.last_arrival_s)


def add_offered_load(state: SiteState, cycles: float) -> None:
    """The load is relative to the edge servers that are up, or to all if none is."""
    counters, topology = state.counters, state.topology
    servers = [topology.servers[name] for name in topology.list_edge_servers()]
    available = [server for server in servers if not server.is_down] or servers
    counters.offered_load = update_offered_load(
        counters.offered_load,
        state.now_s - counters.last_arrival_s,
        cycles,
        sum(server.cpu_hz for server in available),
    )
    counters.last_arrival_s = state.now_s


def _merge_intervals(intervals: Iterable[Interval]) -> tuple[Reservation, ...]:
    """A device's resource serves one activity at a time, at any share."""
    merged: list[list[float]] = []
    for start_s, finish_s, _ in sorted(intervals):
        if merged and start_s <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], finish_s)
        elif finish_s > start_s:
            merged.append([start_s, finish_s])
    return tuple(Reservation(*each) for each in merged)
