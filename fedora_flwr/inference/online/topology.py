"""The servers, devices and links of a site."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from envs.common.errors import InputError, add_error_context
from envs.model.scenario import Device, Reservation, Server
from envs.offloading.plan import describe_network
from envs.offloading.workloads.history import IDEAL_NETWORK, ServerNetwork
from envs.readers.limits import MAX_DEVICES
from envs.readers.scenario import parse_link_rates, read_scenario

type Rates = float | list[float] | Mapping[str, float]

LINKS = ("uplink", "downlink")
DEVICE_RESOURCES = ("cpu", *LINKS)
_DEVICE_SETTINGS = (
    *("cpu_hz", "kappa", "tx_power_w", "deadline_s", "energy_budget_j"),
    *(f"{resource}_busy_until_s" for resource in DEVICE_RESOURCES),
)
MIN_RATE, MAX_RATE = 1.0, 1e15  # in Hz or bit/s
LINK_DECAY = 0.9  # per measured transfer
LINK_MEASUREMENT_TTL_S = 600.0  # a link that plans avoid is not measured again


class Interval(NamedTuple):
    start_s: float
    finish_s: float
    share: float


class Link(NamedTuple):
    """One direction between a device and a server, with decayed sums over its transfers."""

    declared_bps: float = 0.0
    measured_bits: float = 0.0
    measured_duration_s: float = 0.0
    measured_at_s: float = 0.0

    def get_rate(self, now_s: float) -> float:
        if not self._is_measured(now_s):
            return self.declared_bps
        return min(max(self.measured_bits / self.measured_duration_s, MIN_RATE), MAX_RATE)

    def add_measurement(self, bits: float, duration_s: float, now_s: float) -> Link:
        decay = LINK_DECAY * self._is_measured(now_s)
        return Link(
            self.declared_bps,
            decay * self.measured_bits + bits,
            decay * self.measured_duration_s + duration_s,
            now_s,
        )

    def _is_measured(self, now_s: float) -> bool:
        is_recent = abs(now_s - self.measured_at_s) <= LINK_MEASUREMENT_TTL_S
        return is_recent and self.measured_duration_s > 0 and self.declared_bps > 0


UNREACHABLE = Link()


@dataclass(frozen=True)
class ServerRecord:
    cpu_hz: float
    reserved: tuple[Interval, ...] = ()  # by the site file
    is_down: bool = False
    network: ServerNetwork = IDEAL_NETWORK


@dataclass(frozen=True)
class DeviceRecord:
    settings: dict[str, float]  # the scalar fields of `Device` that are set
    reserved: dict[str, tuple[Interval, ...]]  # by the site file, per resource
    links: dict[str, dict[str, Link]]  # by direction and server

    def get_link(self, direction: str, server: str) -> Link:
        return self.links[direction].get(server, UNREACHABLE)

    def get_rates(self, direction: str, servers: Iterable[str], now_s: float) -> dict[str, float]:
        return {server: self.get_link(direction, server).get_rate(now_s) for server in servers}

    def replace_links(self, direction: str, links: Mapping[str, Link]) -> DeviceRecord:
        return replace(self, links=self.links | {direction: self.links[direction] | dict(links)})


@dataclass
class Topology:
    servers: dict[str, ServerRecord]
    devices: dict[str, DeviceRecord]
    subchannels: int | None = None  # by the site file

    def list_edge_servers(self) -> list[str]:
        """Those with a radio. Devices have links to these only."""
        return [name for name, server in self.servers.items() if not server.network.is_cloud]

    def get_server(self, name: str) -> ServerRecord:
        if name not in self.servers:
            raise InputError(f"unknown server {name!r}")
        return self.servers[name]

    def get_device(self, name: str) -> DeviceRecord:
        if name not in self.devices:
            raise InputError(f"unknown device {name!r}")
        return self.devices[name]

    def is_up(self, server: str) -> bool:
        return server in self.servers and not self.servers[server].is_down

    def set_rates(self, device: str, direction: str, rates: Rates) -> None:
        """A mapping may name only some servers. A changed rate discards the link's measurements."""
        record, names = self.get_device(device), self.list_edge_servers()
        current = {name: record.get_link(direction, name).declared_bps for name in names}
        with add_error_context(f"{direction}_bps"):
            complete = current | dict(rates) if isinstance(rates, Mapping) else rates
            links = _build_links(names, parse_link_rates(complete, names))
        changed = {name: link for name, link in links.items() if link.declared_bps != current[name]}
        self.devices[device] = record.replace_links(direction, changed)

    def add_server(
        self,
        entry: Mapping[str, Any],
        uplink_bps: float | Mapping[str, float] | None,
        downlink_bps: float | Mapping[str, float] | None,
    ) -> None:
        """`entry` is a server as a site file describes it. The rates are by device name."""
        name = entry["name"]
        servers = [*({"name": each} for each in self.servers), entry]
        device = {"name": "device", "uplink_bps": 0, "downlink_bps": 0}
        self.servers[name] = read_topology({"servers": servers, "devices": [device]}).servers[name]
        for direction, rates in zip(LINKS, (uplink_bps, downlink_bps), strict=True):
            if entry["cloud"] and rates is not None:
                raise InputError(f"{direction}_bps: a cloud has no radio, and takes no rates")
            if entry["cloud"]:
                continue
            if rates is None:
                raise InputError(f"{direction}_bps: field required")
            by_device = rates if isinstance(rates, Mapping) else dict.fromkeys(self.devices, rates)
            for device_name, rate in by_device.items():
                self.set_rates(device_name, direction, {name: rate})

    def add_device(self, entry: Mapping[str, Any]) -> None:
        """`entry` is a device as a site file describes it."""
        if entry["name"] in self.devices:
            raise InputError(f"device {entry['name']!r} exists already")
        if len(self.devices) >= MAX_DEVICES:
            raise InputError(f"the site has {MAX_DEVICES:,} devices, which is the limit")
        servers = [{"name": name} for name in self.list_edge_servers()]
        self.devices |= read_topology({"servers": servers, "devices": [entry]}).devices

    def describe(self, now_s: float) -> dict[str, Any]:
        servers = [
            {"name": name, "cpu_hz": server.cpu_hz, "down": server.is_down}
            | describe_network(*server.network)
            for name, server in self.servers.items()
        ]
        edge_servers = self.list_edge_servers()
        devices = [
            {"name": name, **device.settings}
            | {f"{each}_bps": device.get_rates(each, edge_servers, now_s) for each in LINKS}
            for name, device in self.devices.items()
        ]
        cell = {"subchannels": self.subchannels} if self.subchannels else {}
        return {"servers": servers, "devices": devices, **cell}

    def remove_server(self, name: str) -> None:
        self.servers.pop(name, None)
        for device, record in self.devices.items():
            links = {
                direction: {server: link for server, link in links.items() if server != name}
                for direction, links in record.links.items()
            }
            self.devices[device] = replace(record, links=links)

    def apply_edits(self, old: Topology, new: Topology) -> None:
        """Apply the difference between two versions of the site file, and keep all else."""
        self.subchannels = new.subchannels
        for name in old.servers.keys() - new.servers.keys():
            self.remove_server(name)
        for name in old.devices.keys() - new.devices.keys():
            self.devices.pop(name, None)
        for name, server in new.servers.items():
            if server != old.servers.get(name):
                self.servers[name] = replace(server, is_down=self.servers.get(name, server).is_down)
        for name, device in new.devices.items():
            previous = old.devices.get(name)
            if device == previous:
                continue
            merged = replace(device, links=self.devices.get(name, device).links)
            for direction in LINKS:
                edited = {
                    server: link
                    for server, link in device.links[direction].items()
                    if previous is None or link != previous.links[direction].get(server)
                }
                merged = merged.replace_links(direction, edited)
            self.devices[name] = merged


def read_topology(site: str | Path | Mapping[str, Any]) -> Topology:
    """`site` is a scenario whose devices need no `app`."""
    scenario = read_scenario(site, idle=True)
    servers = {}
    for server in scenario.servers:
        with add_error_context(f"servers[{server.name!r}].cpu_hz"):
            _check_rate(server.cpu_hz)
        with add_error_context(f"servers[{server.name!r}].backhaul_bps"):
            _check_rate(server.backhaul_bps or MAX_RATE)
        network = ServerNetwork(*(getattr(server, field) for field in ServerNetwork._fields))
        servers[server.name] = ServerRecord(
            server.cpu_hz, _to_intervals(server.reserved), network=network
        )
    devices = {}
    for device in scenario.devices:
        with add_error_context(f"devices[{device.name!r}]"):
            devices[device.name] = _build_device_record(device, scenario.servers)
    return Topology(servers, devices, scenario.subchannels)


def _build_device_record(device: Device, servers: tuple[Server, ...]) -> DeviceRecord:
    if device.cpu_hz is not None:
        with add_error_context("cpu_hz"):
            _check_rate(device.cpu_hz)
    links = {}
    for direction in LINKS:
        with add_error_context(f"{direction}_bps"):
            pairs = zip(servers, getattr(device, f"{direction}_bps"), strict=True)
            rates = {server.name: rate for server, rate in pairs if not server.is_cloud}
            links[direction] = _build_links(list(rates), tuple(rates.values()))
    return DeviceRecord(
        {key: value for key in _DEVICE_SETTINGS if (value := getattr(device, key))},
        {name: _to_intervals(getattr(device, f"{name}_reserved")) for name in DEVICE_RESOURCES},
        links,
    )


def _build_links(servers: list[str], rates: tuple[float, ...]) -> dict[str, Link]:
    for rate in filter(None, rates):
        _check_rate(rate)
    return {server: Link(rate) for server, rate in zip(servers, rates, strict=True)}


def _check_rate(rate: float) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise InputError(f"a rate must be between {MIN_RATE:g} and {MAX_RATE:g} (got {rate:g})")


def _to_intervals(reservations: tuple[Reservation, ...]) -> tuple[Interval, ...]:
    return tuple(Interval(each.start_s, each.finish_s, each.share) for each in reservations)
