"""The keyword arguments of the power-control environment."""

from typing import Annotated

from pydantic import Field

from envs.common.fields import (
    Fraction,
    NonNegativeFloat,
    Number,
    PositiveFloat,
    PositiveInt,
    Settings,
)

UniformValues = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]  # each is equally likely
Decibels = Annotated[Number, Field(ge=-250, le=250)]


class PowerSettings(Settings):
    # The paper's values: Table I and section V.
    epochs: PositiveInt = 20
    task_bits: UniformValues = (5e3, 10e3, 15e3, 20e3)
    arrival_rate_hz: NonNegativeFloat = 5.0
    queue_length: Annotated[PositiveInt, Field(le=1000)] = 10
    gains: UniformValues = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.4, 1.5)
    bandwidth_hz: PositiveFloat = 1e5
    noise_dbm: Decibels = -110.0
    max_power_dbm: Decibels = 23.0
    power_levels: Annotated[PositiveInt, Field(ge=2, le=1000)] = 10
    beta: Fraction = 0.5
    device_cycles_per_bit: PositiveFloat = 600.0
    edge_cycles_per_bit: PositiveFloat = 500.0
    device_power_per_cycle: NonNegativeFloat = 6e-7
    edge_power_per_cycle: NonNegativeFloat = 1e-8
    device_cpu_hz: PositiveFloat = 5e8
    edge_cpu_hz: PositiveFloat = 4e9
    battery_j: PositiveFloat = 0.1
    drain_j: NonNegativeFloat = 5e-4  # per epoch
    charging_w: NonNegativeFloat = 0.08
    battery_steps: PositiveInt = 20  # of 5%
    resource_steps: PositiveInt = 50  # of 2%

    # Values that the paper does not specify.
    epoch_s: PositiveFloat = 0.2
    max_deadline_s: NonNegativeFloat = 1.0
    deadline_noise_s: NonNegativeFloat = 0.1
    charging_starts: Fraction = 0.2  # probability per epoch
    charging_stops: Fraction = 0.2
    resources_per_bit: NonNegativeFloat = 2e-5  # as a fraction of all the device's resources
    resource_recovery: Fraction = 0.1  # per epoch
    battery_penalty: NonNegativeFloat = 1.0
    resource_penalty: NonNegativeFloat = 1.0
