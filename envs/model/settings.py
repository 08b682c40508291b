"""Settings of the offloading model. docs/model.md says which defaults are the paper's."""

from itertools import cycle
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from envs.common.fields import (
    Fraction,
    NonNegativeFloat,
    Number,
    OneOrMore,
    PerUnit,
    PositiveFloat,
    PositiveInt,
    Range,
    Settings,
    declare_omittable,
)
from envs.model.mobility_settings import MobilitySettings
from envs.model.scenario import Server
from envs.readers.limits import MAX_DEVICES
from envs.readers.trace_settings import TraceSettings
from envs.readers.units import UnitSettings

Family = Literal["linear", "branching", "grid", "star", "tree", "mixed"]


Subchannels = Annotated[PositiveInt, Field(le=MAX_DEVICES)]
NonNegativePerUnit = Annotated[OneOrMore[NonNegativeFloat], Field(min_length=1)]


def _coerce_switch(value: Any) -> Any:
    """`true` stands for the section's defaults, and `false` for none."""
    return ({} if value else None) if isinstance(value, bool) else value


class CloudSettings(Settings):
    name: Annotated[str, Field(min_length=1)] = "cloud"
    cpu_hz: PositiveFloat = 5e9  # for each task
    backhaul_bps: PositiveFloat | None = 2e8
    backhaul_latency_s: NonNegativeFloat = 0.025
    price_per_s: NonNegativeFloat = 1.0


class SiteSettings(Settings):
    devices: Annotated[PositiveInt, Field(le=1000)] = 10
    servers: Annotated[PositiveInt, Field(le=64)] = 3
    server_names: OneOrMore[str] = []  # for `allowed_on`; edge-0, edge-1, ... if left out
    device_cpu_hz: PerUnit = [1e9]
    server_cpu_hz: PerUnit = [2.4e9]
    kappa: PerUnit = [1e-27]
    device_tx_power_w: PerUnit = [0.2]
    server_tx_power_w: PerUnit = [1.0]
    deadline_s: PositiveFloat | Annotated[list[PositiveFloat], Field(min_length=1)] | None = (
        None  # None: see `compute_default_limits`
    )
    energy_budget_j: PositiveFloat | None = None
    airtime_s: NonNegativeFloat | None = None  # C5, per server and episode; None is unlimited
    min_share: Annotated[Fraction, Field(gt=0)] = 0.1
    timing: Literal["timeline", "serial"] = "timeline"
    delay_weight: NonNegativeFloat = 0.5
    energy_weight: NonNegativeFloat = 0.5
    backhaul_bps: PerUnit | None = declare_omittable(None)  # per server; None is unlimited
    backhaul_latency_s: NonNegativePerUnit = declare_omittable([0.0])
    price_per_s: NonNegativePerUnit = declare_omittable([0.0])  # per CPU second
    price_weight: NonNegativeFloat = declare_omittable(1.0)
    cloud: Annotated[CloudSettings | None, BeforeValidator(_coerce_switch)] = declare_omittable(
        None
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> SiteSettings:
        if self.delay_weight + self.energy_weight == 0:
            raise ValueError("delay_weight and energy_weight cannot both be 0")
        if self.server_names and len(set(self.server_names) - {"local"}) != self.servers:
            raise ValueError(f"server_names needs {self.servers} different names, none 'local'")
        if self.cloud and self.cloud.name in ("local", *self._list_edge_names()):
            raise ValueError(f"cloud.name {self.cloud.name!r} names another placement")
        return self

    @property
    def server_count(self) -> int:
        """The edge servers and the cloud."""
        return self.servers + (self.cloud is not None)

    def build_servers(self) -> list[Server]:
        """The edge servers, then the cloud."""
        columns: list[Any] = [self.server_cpu_hz, [()], self.backhaul_bps or [None]]
        columns += [self.backhaul_latency_s, self.price_per_s]
        edges = list(map(Server, self._list_edge_names(), *map(cycle, columns), strict=False))
        return edges + ([Server(**dict(self.cloud), is_cloud=True)] if self.cloud else [])

    def _list_edge_names(self) -> list[str]:
        return self.server_names or [f"edge-{index}" for index in range(self.servers)]


class ChannelSettings(Settings):
    gain_db: Range[Number] = (-70.0, -5.0)
    bandwidth_hz: PositiveFloat = 2e6
    noise_w: PositiveFloat = 1e-10
    trace: TraceSettings | None = None  # measured links, in place of the random gains
    mobility: Annotated[MobilitySettings | None, BeforeValidator(_coerce_switch)] = (
        declare_omittable(None)
    )
    subchannels: Subchannels | None = declare_omittable(None)  # per direction; None is unlimited

    @model_validator(mode="after")
    def _check_one_rate_source(self) -> ChannelSettings:
        if self.trace and self.mobility:
            raise ValueError("trace and mobility both give the rates: set only one of them")
        return self

    @property
    def has_rate_series(self) -> bool:
        return bool(self.mobility or (self.trace and self.trace.replay))


class WorkloadSettings(Settings):
    tasks: Range[Annotated[PositiveInt, Field(le=10_000)]] = (5, 30)
    cycles: Range[PositiveFloat] = (1e6, 1e8)
    output_bytes: Range[NonNegativeFloat] = (5e3, 3e5)
    family: Family | None = None  # None: site i takes the i-th family, in rotation
    own_family_share: Fraction = 0.7
    workflow_share: Fraction = 0.0  # of the generated episodes, whose graphs resemble workflows
    files: OneOrMore[str] = []  # files, directories or globs, in place of generated graphs
    history: str | None = None  # the state file of `serve`, in place of generated episodes
    units: UnitSettings = UnitSettings()
    estimate_error: Annotated[NonNegativeFloat, Field(le=2)] = (
        0.0  # sigma of log(actual / declared)
    )
    arrival_rate_hz: PositiveFloat | None = None  # Poisson arrivals per device; None: all at time 0
    arrivals_per_device: Annotated[PositiveInt, Field(le=1000)] = 8  # in an episode, on average


class OffloadingSettings(Settings):
    """Everything that defines the episodes of one site."""

    site: SiteSettings = SiteSettings()
    channel: ChannelSettings = ChannelSettings()
    workload: WorkloadSettings = WorkloadSettings()

    def list_network_keys(self) -> list[str]:
        """The settings that add a backhaul, a price, a cloud, a shared cell or varying rates."""
        site, channel = self.site, self.channel
        values = {
            "site.backhaul_bps": any(site.backhaul_bps or ()),
            "site.backhaul_latency_s": any(site.backhaul_latency_s[: site.servers]),
            "site.price_per_s": any(site.price_per_s[: site.servers]),
            "site.cloud": site.cloud,
            "channel.subchannels": channel.subchannels,
            "channel.mobility": channel.mobility,
            "channel.trace.replay": channel.trace and channel.trace.replay,
        }
        return [key for key, value in values.items() if value]

    @model_validator(mode="after")
    def _check_timing(self) -> OffloadingSettings:
        keys = ["workload.arrival_rate_hz"] if self.workload.arrival_rate_hz else []
        if self.site.timing == "serial" and (keys := keys + self.list_network_keys()):
            raise ValueError(f"{keys[0]} needs site.timing=timeline")
        return self

    @model_validator(mode="after")
    def _check_server_positions(self) -> OffloadingSettings:
        positions = self.channel.mobility.server_positions_m if self.channel.mobility else []
        if len(positions) not in (0, self.site.servers):
            raise ValueError(
                f"channel.mobility.server_positions_m needs one position per server "
                f"({self.site.servers}), not {len(positions)}"
            )
        return self
