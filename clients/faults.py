"""Simulated faults of a site's update, for testing the robust aggregators."""

import numpy as np

from clients.settings import FaultSettings
from strategies.protocol import Arrays


def corrupt_update(update: Arrays, fault: FaultSettings, rng: np.random.Generator) -> Arrays:
    """`update` is y - x. Noise has `fault.scale` times the root mean square of each array."""
    match fault.kind:
        case "sign_flip":
            return {name: -fault.scale * array for name, array in update.items()}
        case "scaling":
            return {name: fault.scale * array for name, array in update.items()}
        case "noise":
            return {
                name: array
                + fault.scale
                * np.sqrt(np.square(array).mean())
                * rng.standard_normal(array.shape, np.float32)
                for name, array in sorted(update.items())
            }
        case "wrong_reward":  # it has had its effect in training
            return update
