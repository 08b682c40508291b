"""The validated form of a run's configuration. conf/default.yaml explains each key."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from clients.settings import FaultSettings, LearningSettings, SiteConfig
from envs.common.errors import add_error_context
from envs.common.fields import (
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Settings,
    declare_omittable,
    validate_model,
)
from fedora_flwr.config.layers import get_method_name, merge_configs, read_method_algorithm

Delta = Annotated[Fraction, Field(gt=0, lt=1)]


class StrategySettings(Settings):
    rule: str
    options: dict[str, Any]
    mu: NonNegativeFloat
    weighting: Literal["replay", "equal", "priority"]
    participation: Annotated[Fraction, Field(gt=0)]
    personal_parameters: list[Annotated[str, Field(min_length=1, max_length=200)]] = []
    local_fraction: Annotated[Fraction, Field(lt=1)] = 0.0
    compression: str | None = None
    compression_options: dict[str, Any] = {}
    compress_download: bool = True


class FederationSettings(Settings):
    quorum: Annotated[Fraction, Field(gt=0)]
    round_timeout_s: PositiveFloat | None
    join_timeout_s: PositiveFloat


class PrivacySettings(Settings):
    secure_aggregation: bool = False
    clipping_norm: PositiveFloat | None = None
    noise_multiplier: Annotated[PositiveFloat, Field(ge=0.001)] | None = None
    delta: Delta = 1e-5

    @model_validator(mode="after")
    def _check_noise_settings(self) -> PrivacySettings:
        if (self.clipping_norm is None) != (self.noise_multiplier is None):
            raise ValueError("set both clipping_norm and noise_multiplier, or neither")
        return self

    @property
    def is_enabled(self) -> bool:
        return self.secure_aggregation or self.noise_multiplier is not None


class SimulationSettings(Settings):
    ray_address: str | None
    cpus_per_site: PositiveInt
    gpus_per_site: NonNegativeFloat


class WandbSettings(Settings):
    mode: Literal["offline", "online", "disabled"]
    project: str
    entity: str | None
    group: str | None


class LocalWork(Settings):
    episodes: PositiveInt | None = None
    updates: NonNegativeInt | None = None
    time_budget_s: PositiveFloat | None = declare_omittable(None)


class EnvDifferences(Settings):
    kwargs: dict[str, Any] = {}


class SiteDifferences(Settings):
    name: str | None = None
    priority: PositiveFloat = 1.0
    site: dict[str, Any] = {}
    channel: dict[str, Any] = {}
    workload: dict[str, Any] = {}
    env: EnvDifferences = EnvDifferences()
    training: LocalWork = LocalWork()
    fault: FaultSettings | None = declare_omittable(None)


class Config(LearningSettings):
    method: str
    sites: Annotated[PositiveInt, Field(le=1000)]
    init: str | None
    per_site: list[SiteDifferences]
    strategy: StrategySettings
    federation: FederationSettings
    privacy: PrivacySettings = PrivacySettings()
    simulation: SimulationSettings
    wandb: WandbSettings

    @property
    def method_name(self) -> str:
        return get_method_name(self.method)

    @property
    def label(self) -> str:
        """The run's name in tables: the method, and whatever it runs beyond that method."""
        agent, details = self.agent, []
        if agent.is_custom or agent.kind != read_method_algorithm(self.method):
            details.append(agent.kind.rpartition(":")[2])
        if agent.network:
            details.append(agent.network.rpartition(":")[2])
        if self.learning_rounds < self.rounds:
            details.append("fine-tuned")
        return f"{self.method_name} ({', '.join(details)})" if details else self.method_name

    def build_site_configs(self) -> list[SiteConfig]:
        common = self.model_dump(include=set(LearningSettings.model_fields))
        entries = self.per_site or [SiteDifferences()]
        configs = []
        for index in range(self.sites):
            repetition, position = divmod(index, len(entries))
            entry = entries[position]
            name = f"{entry.name}-{repetition + 1}" if entry.name and repetition else entry.name
            overrides = entry.model_dump(exclude={"training"})
            overrides |= {"training": entry.training.model_dump(exclude_none=True)}
            overrides |= {"index": index, "sites": self.sites, "name": name or f"site-{index}"}
            with add_error_context(f"per_site[{position}]"):
                configs.append(validate_model(SiteConfig, merge_configs(common, overrides)))
        return configs
