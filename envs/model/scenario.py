"""A site at one moment, with its applications and its link rates as measured."""

from dataclasses import dataclass

from envs.model.application import Application


@dataclass(frozen=True)
class Reservation:
    start_s: float
    finish_s: float
    share: float = 1.0


@dataclass(frozen=True)
class Server:
    name: str
    cpu_hz: float
    reserved: tuple[Reservation, ...] = ()
    backhaul_bps: float | None = None  # of its link to the site's switch; None is unlimited
    backhaul_latency_s: float = 0.0
    price_per_s: float = 0.0  # per CPU second
    is_cloud: bool = False  # it has no capacity limit, and no radio
    # The use of its backhaul by other applications.
    egress_reserved: tuple[Reservation, ...] = ()
    ingress_reserved: tuple[Reservation, ...] = ()


@dataclass(frozen=True)
class Device:
    name: str
    app: Application
    uplink_bps: tuple[
        float, ...
    ]  # one per server; 0 is unreachable. Of a cloud's, only that counts
    downlink_bps: tuple[float, ...]
    # None takes the site's setting.
    cpu_hz: float | None = None
    kappa: float | None = None
    tx_power_w: float | None = None
    deadline_s: float | None = None
    energy_budget_j: float | None = None
    release_s: float = 0.0
    # The processor and the links are unavailable until these times.
    cpu_busy_until_s: float = 0.0
    uplink_busy_until_s: float = 0.0
    downlink_busy_until_s: float = 0.0
    # Their use by other applications. A plan may use the gaps.
    cpu_reserved: tuple[Reservation, ...] = ()
    uplink_reserved: tuple[Reservation, ...] = ()
    downlink_reserved: tuple[Reservation, ...] = ()


@dataclass(frozen=True)
class Scenario:
    name: str
    servers: tuple[Server, ...]
    devices: tuple[Device, ...]
    notes: tuple[str, ...] = ()  # what was assumed or scaled in reading the applications
    offered_load: float = 0.0  # of recent arrivals; see envs/offloading/simulator/load.py
    subchannels: int | None = None  # the cell's concurrent transfers per direction; None: no limit
    # The use of the cell by other applications. A subchannel is a share of 1 / `subchannels`.
    uplink_reserved: tuple[Reservation, ...] = ()
    downlink_reserved: tuple[Reservation, ...] = ()
