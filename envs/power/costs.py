"""Eq. 1 to 8 and 10: the cost of one action and the next state. All arguments broadcast."""

from typing import NamedTuple

import numpy as np

from envs.power.settings import PowerSettings

LOCAL = 0  # the power level that means no transmission
TOLERANCE = 1e-9  # a smaller shortfall is a rounding error


class Outcome(NamedTuple):
    cost: np.ndarray  # Eq. 8
    dropped: np.ndarray
    battery: np.ndarray  # remaining fraction of the capacity, before quantization
    resources: np.ndarray


def convert_dbm_to_watts(dbm: float) -> float:
    return 10 ** (dbm / 10) / 1000


def compute_transmit_power(model: PowerSettings, level: np.ndarray) -> np.ndarray:
    """Eq. 10."""
    return level * convert_dbm_to_watts(model.max_power_dbm) / (model.power_levels - 1)


def compute_local_cost(model: PowerSettings, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 1 to 3: the cost, and the battery energy consumed, in joules."""
    cycles = model.device_cycles_per_bit * bits
    power, latency = cycles * model.device_power_per_cycle, cycles / model.device_cpu_hz
    return (1 - model.beta) * power + model.beta * latency, power * latency


def compute_edge_cost(
    model: PowerSettings, bits: np.ndarray, gain: np.ndarray, power: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 4 to 7: the cost, and the battery energy consumed, in joules."""
    rate = (
        model.bandwidth_hz
        * np.log1p(power * gain / convert_dbm_to_watts(model.noise_dbm))
        / np.log(2)
    )
    cycles, transmission_s = model.edge_cycles_per_bit * bits, bits / rate
    edge_power, edge_latency = cycles * model.edge_power_per_cycle, cycles / model.edge_cpu_hz
    cost = (1 - model.beta) * (edge_power + power) + model.beta * (edge_latency + transmission_s)
    return cost, power * transmission_s


def compute_penalty(factor: float, shortfall: np.ndarray) -> np.ndarray:
    """Eq. 8's delta. The 1 keeps the penalty from vanishing with a small `shortfall`."""
    return np.where(shortfall > TOLERANCE, factor * (1 + shortfall), 0.0)


def compute_outcome(
    model: PowerSettings,
    level: np.ndarray,
    bits: np.ndarray,
    gain: np.ndarray,
    battery: np.ndarray,
    resources: np.ndarray,
    charging: np.ndarray,
) -> Outcome:
    """One epoch. `bits` is 0 for an empty queue; `battery` and `resources` are in [0, 1]."""
    local = level == LOCAL
    local_cost, local_j = compute_local_cost(model, bits)
    edge_cost, edge_j = compute_edge_cost(
        model, bits, gain, compute_transmit_power(model, np.maximum(level, 1))
    )
    battery_demand = np.where(local, local_j, edge_j) / model.battery_j
    resource_demand = local * bits * model.resources_per_bit
    battery_shortfall, resource_shortfall = battery_demand - battery, resource_demand - resources
    dropped = np.maximum(battery_shortfall, resource_shortfall) > TOLERANCE
    cost = (
        np.where(local, local_cost, edge_cost) * (bits > 0)
        + compute_penalty(model.battery_penalty, battery_shortfall)
        + compute_penalty(model.resource_penalty, resource_shortfall)
    )
    net_charge = (charging * model.charging_w * model.epoch_s - model.drain_j) / model.battery_j
    return Outcome(
        cost,
        dropped,
        np.clip(battery - ~dropped * battery_demand + net_charge, 0, 1),
        np.clip(resources - ~dropped * resource_demand + model.resource_recovery, 0, 1),
    )
