"""Scenario files: a site's servers, devices, link rates and applications."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, RootModel, model_validator

from envs.common.errors import InputError, add_error_context
from envs.common.fields import Fraction, NonNegativeFloat, PositiveFloat, PositiveInt
from envs.common.garbage_collection import pause_garbage_collection
from envs.model.application import LOCAL, Application, Task
from envs.model.scenario import Device, Reservation, Scenario, Server
from envs.readers.applications import load_document, read_application
from envs.readers.documents import read_document
from envs.readers.limits import MAX_DEVICES, MAX_SERVERS
from envs.readers.loaded import LoadedApplication
from envs.readers.native import NATIVE_NOTE
from envs.readers.records import Name, Record, format_names, validate_record
from envs.readers.units import DEFAULT_UNITS, UnitSettings

PAPER_SERVER_HZ = 2.4e9
SHARE_TOLERANCE = 1e-9
IDLE_APPLICATION = Application("idle", (Task("idle", 0),))


class _Reservation(Record):
    start_s: NonNegativeFloat
    finish_s: NonNegativeFloat
    share: Annotated[Fraction, Field(gt=0)] = 1.0

    @model_validator(mode="after")
    def _check_order(self) -> _Reservation:
        if self.finish_s < self.start_s:
            raise ValueError("finish_s is before start_s")
        return self


class _Server(Record):
    name: Name
    cpu_hz: PositiveFloat = PAPER_SERVER_HZ
    reserved: list[_Reservation] = Field(default_factory=list)
    backhaul_bps: PositiveFloat | None = None
    backhaul_latency_s: NonNegativeFloat = 0.0
    price_per_s: NonNegativeFloat = 0.0
    cloud: bool = False

    @model_validator(mode="after")
    def _check_cloud(self) -> _Server:
        if self.cloud and self.reserved:
            raise ValueError("a cloud has no capacity limit, so it takes no `reserved`")
        return self


class _Device(Record):
    name: Name
    app: Any = None
    uplink_bps: Any
    downlink_bps: Any
    cpu_hz: PositiveFloat | None = None
    kappa: PositiveFloat | None = None
    tx_power_w: PositiveFloat | None = None
    deadline_s: PositiveFloat | None = None
    energy_budget_j: PositiveFloat | None = None
    release_s: NonNegativeFloat = 0.0
    cpu_busy_until_s: NonNegativeFloat = 0.0
    uplink_busy_until_s: NonNegativeFloat = 0.0
    downlink_busy_until_s: NonNegativeFloat = 0.0


class _Scenario(Record):
    name: Name | None = None
    description: str | None = None
    servers: Annotated[list[_Server], Field(min_length=1, max_length=MAX_SERVERS)]
    devices: Annotated[list[_Device], Field(min_length=1, max_length=MAX_DEVICES)]
    subchannels: Annotated[PositiveInt, Field(le=MAX_DEVICES)] | None = None


class _Rates(RootModel[dict[str, Annotated[NonNegativeFloat, Field(allow_inf_nan=False)]]]):
    pass


@pause_garbage_collection()
def read_scenario(
    source: str | Path | Mapping[str, Any], units: UnitSettings = DEFAULT_UNITS, idle: bool = False
) -> Scenario:
    """Paths of applications start from the file's directory; in a mapping, from the working one.

    With `idle`, only the site is read: its devices need no `app`.
    """
    if isinstance(source, Mapping):
        return _build_scenario(source, "scenario", Path(), units, idle)
    document = read_document(source)
    with add_error_context(source):
        return _build_scenario(document, str(source), Path(source).parent, units, idle)


def parse_link_rates(rates: Any, servers: list[str]) -> tuple[float, ...]:
    """A rate per server, from a list, a map by server name, or one number for all."""
    if isinstance(rates, list | tuple):
        if len(rates) != len(servers):
            raise InputError(f"it needs one rate per server ({len(servers)}), not {len(rates)}")
        by_name = dict(zip(servers, rates, strict=True))
    elif isinstance(rates, Mapping):
        by_name = {str(name): rate for name, rate in rates.items()}
        if unknown := [name for name in by_name if name not in servers]:
            raise InputError(
                f"unknown server {format_names(unknown)}; "
                f"those with a radio are {format_names(servers)}"
            )
        if missing := [name for name in servers if name not in by_name]:
            raise InputError(f"no rate for server {format_names(missing)}; 0 means unreachable")
    else:
        by_name = dict.fromkeys(servers, rates)
    validated = validate_record(_Rates, by_name).root
    return tuple(validated[name] for name in servers)


def check_allowed_on(application: Application, servers: list[str]) -> None:
    placements = [LOCAL, *servers]
    for task in application.tasks:
        for placement in task.allowed_on or ():
            if placement not in placements:
                raise InputError(
                    f"task {task.name!r} is allowed on {placement!r}, which is not one of "
                    f"{format_names(placements, max_count=8)}"
                )


def _build_scenario(
    document: Any, name: str, directory: Path, units: UnitSettings, idle: bool
) -> Scenario:
    if document is None:
        raise InputError("the file is empty")
    if isinstance(document, Mapping) and document.keys() & {"tasks", "task_graph", "workflow"}:
        raise InputError("this is an application; a scenario has servers and devices with an app")
    record = validate_record(_Scenario, document)
    server_names = [server.name for server in record.servers]
    _check_unique("server", server_names)
    _check_unique("device", [device.name for device in record.devices])
    if LOCAL in server_names:
        raise InputError(f"a server cannot be called {LOCAL!r}: that means a task's own device")
    edge_names = [server.name for server in record.servers if not server.cloud]
    if not edge_names:
        raise InputError("servers: devices reach a cloud through an edge server, and there is none")

    applications = _ApplicationCache(directory, units)
    devices = []
    for device in record.devices:
        values = dict(device)
        location = f"devices[{device.name!r}]"
        for link in ("uplink_bps", "downlink_bps"):
            with add_error_context(f"{location}.{link}"):
                rates = parse_link_rates(values[link], edge_names)
                by_name = dict(zip(edge_names, rates, strict=True))
                values[link] = tuple(by_name.get(each, max(rates)) for each in server_names)
        with add_error_context(f"{location}.app"):
            if device.app is None and not idle:
                raise InputError("field required")
            values["app"] = (
                IDLE_APPLICATION if idle else applications.load_application(device.app, device.name)
            )
            check_allowed_on(values["app"], server_names)
        devices.append(Device(**values))
    servers = tuple(_build_server(server) for server in record.servers)
    return Scenario(
        record.name or name,
        servers,
        tuple(devices),
        tuple(applications.notes),
        subchannels=record.subchannels,
    )


class _ApplicationCache:
    """Reads each file once, however many devices run it, and collects the notes."""

    def __init__(self, directory: Path, units: UnitSettings) -> None:
        self.directory = directory
        self.units = units
        self.by_path: dict[str | Path, Application] = {}
        self.notes: list[str] = []

    def load_application(self, app: Any, device: str) -> Application:
        if isinstance(app, Application):
            return app
        if not isinstance(app, str | Path):
            return self._record_notes(load_document(app, self.units, device), device)
        if app not in self.by_path:
            loaded = read_application(self.directory / app, self.units)
            self.by_path[app] = self._record_notes(loaded, str(app))
        return self.by_path[app]

    def _record_notes(self, loaded: LoadedApplication, source: str) -> Application:
        self.notes += [f"{source}: {note}" for note in loaded.notes if note != NATIVE_NOTE]
        return loaded.application


def _build_server(record: _Server) -> Server:
    reserved = tuple(Reservation(**dict(reservation)) for reservation in record.reserved)
    changes = [(reservation.start_s, reservation.share) for reservation in reserved]
    changes += [(reservation.finish_s, -reservation.share) for reservation in reserved]
    load = 0.0
    for time_s, change in sorted(changes):
        load += change
        if load > 1 + SHARE_TOLERANCE:
            raise InputError(
                f"servers[{record.name!r}].reserved: the shares add up to {load:g} at "
                f"{time_s:g} s; the maximum is 1"
            )
    network = record.backhaul_bps, record.backhaul_latency_s, record.price_per_s, record.cloud
    return Server(record.name, record.cpu_hz, reserved, *network)


def _check_unique(kind: str, names: list[str]) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{kind} {name!r} is defined twice")
