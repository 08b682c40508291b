"""Independent devices, stepped together. No random draw depends on an action.

So policies evaluated with the same seed get the same tasks, gains and charging states.
"""

import numpy as np

from envs.power.costs import Outcome, compute_outcome
from envs.power.settings import PowerSettings

BITS, DEADLINE_S, PRIORITY = range(3)  # a task's columns; an empty slot is all zeros
DEVICE_FEATURES = 6


class Devices:
    def __init__(self, model: PowerSettings, count: int, rng: np.random.Generator) -> None:
        self.model, self.count, self.rng = model, count, rng
        self.epoch = 0
        self.battery, self.resources = np.ones(count), np.ones(count)
        self.charging = np.zeros(count, np.bool_)
        self.queue = np.zeros((count, model.queue_length, 3))  # earliest deadline first
        self._begin_epoch()

    @property
    def ended(self) -> bool:
        return self.epoch >= self.model.epochs

    def compute_level_outcomes(self) -> Outcome:
        """The outcome of each power level in the current state: [levels, devices]."""
        return self._compute_outcome(np.arange(self.model.power_levels)[:, None])

    def step(self, levels: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Serve each queue's first task. Returns the costs, and the counts of lost tasks."""
        model = self.model
        result = self._compute_outcome(levels)
        self.battery = self._quantize_fractions(result.battery, model.battery_steps)
        self.resources = self._quantize_fractions(result.resources, model.resource_steps)
        switch_probability = np.where(self.charging, model.charging_stops, model.charging_starts)
        self.charging = self.charging ^ (self.rng.random(self.count) < switch_probability)

        self.queue[:, 0] = 0
        self.queue[..., DEADLINE_S] -= model.epoch_s * (self.queue[..., BITS] > 0)
        expired = self.queue[..., DEADLINE_S] < 0
        self.queue[expired] = 0
        self.epoch += 1
        refused_count = self._begin_epoch()
        lost_counts = {
            "dropped": result.dropped * 1,
            "cancelled": expired.sum(axis=1),
            "refused": refused_count,
        }
        return result.cost, lost_counts

    def observe(self) -> np.ndarray:
        """The paper's state (G, Q, R, B), the charging flag and the remaining time, in [-1, 1].

        The flags of infeasible levels are a function of that state, but a discontinuous one,
        which a network approximates poorly.
        """
        model = self.model
        min_gain, max_gain = min(model.gains), max(model.gains)
        device_features = [
            np.log(self.gain / min_gain) / (np.log(max_gain / min_gain) or 1),
            self.battery,
            self.resources,
            self.charging,
            np.full(self.count, 1 - self.epoch / model.epochs),
            (self.queue[..., BITS] > 0).mean(axis=1),
        ]
        infeasible = self.compute_level_outcomes().dropped.T
        task_scales = [max(model.task_bits), model.max_deadline_s + model.deadline_noise_s or 1, 1]
        task_features = (self.queue / task_scales).reshape(self.count, -1)
        features = np.column_stack([*device_features, infeasible, task_features])
        return 2 * features.astype(np.float32) - 1

    def _compute_outcome(self, levels: np.ndarray) -> Outcome:
        bits = self.queue[:, 0, BITS]
        return compute_outcome(
            self.model, levels, bits, self.gain, self.battery, self.resources, self.charging
        )

    def _begin_epoch(self) -> np.ndarray:
        """Sample the gains and the arrivals. Returns the counts that a full queue rejected."""
        model, rng, shape = self.model, self.rng, self.queue.shape[:2]
        self.gain = rng.choice(model.gains, self.count)
        arrivals = rng.poisson(model.arrival_rate_hz * model.epoch_s, self.count)
        priority = rng.random(shape)
        deadline_s = model.max_deadline_s * priority + model.deadline_noise_s * rng.random(shape)
        new_tasks = np.stack([rng.choice(model.task_bits, shape), deadline_s, priority], axis=2)
        free = self.queue[..., BITS] == 0
        filled = free & (free.cumsum(axis=1) <= arrivals[:, None])
        self.queue[filled] = new_tasks[filled]
        sort_keys = np.where(self.queue[..., BITS] > 0, self.queue[..., DEADLINE_S], np.inf)
        self.queue = self.queue[np.arange(self.count)[:, None], sort_keys.argsort(kind="stable")]
        return arrivals - filled.sum(axis=1)

    def _quantize_fractions(self, fractions: np.ndarray, steps: int) -> np.ndarray:
        """Unbiased stochastic rounding, because `drain_j` is only a tenth of a step."""
        return np.floor(fractions * steps + self.rng.random(self.count)) / steps
