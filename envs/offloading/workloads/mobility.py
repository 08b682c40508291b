"""Device positions over time, and the channel gains that follow from them.

A position is a complex number x + iy, in metres. docs/model.md gives each formula's source.
"""

import math

import numpy as np

from envs.common.compiled import compiled
from envs.model.mobility_settings import MobilitySettings
from envs.readers.positions import load_tracks

# Random waypoint starts from a uniform position, which is not its stationary distribution.
WARM_UP_LEG_COUNT = 4


class Mobility:
    def __init__(self, settings: MobilitySettings, server_count: int) -> None:
        self.settings = settings
        self._tracks = load_tracks(settings.files, settings.columns, settings.decimal)
        low, high = np.zeros(2), np.array(settings.area_m)
        self.notes = []
        if self._tracks:
            points = np.concatenate([track.positions_m for track in self._tracks])
            low, high = points.min(axis=0), points.max(axis=0)
            self.notes.append(
                f"The positions have {len(self._tracks):,} tracks, "
                f"within {high[0] - low[0]:g} m by {high[1] - low[1]:g} m."
            )
        positions = settings.server_positions_m or place_servers(low, high, server_count)
        self.server_positions = np.array(positions) @ [1, 1j]

    def sample_positions(self, rng: np.random.Generator, count: int, step_count: int) -> np.ndarray:
        """[devices, steps]."""
        times_s = self.settings.step_s * np.arange(step_count)
        match self.settings.model:
            case "random_waypoint":
                return sample_random_waypoint(rng, self.settings, count, times_s)
            case "gauss_markov":
                return sample_gauss_markov(rng, self.settings, count, step_count)
        positions = np.empty((count, step_count), np.complex128)
        for row, index in zip(positions, rng.integers(len(self._tracks), size=count), strict=True):
            track = self._tracks[index]
            offset_s = rng.uniform(0, max(0.0, track.times_s[-1] - times_s[-1]))
            points = np.ascontiguousarray(track.positions_m).view(np.complex128)[:, 0]
            row[:] = np.interp(offset_s + times_s, track.times_s, points)
        return positions

    def sample_gains_db(self, rng: np.random.Generator, positions: np.ndarray) -> np.ndarray:
        """[devices, servers, steps]: minus the path loss and the shadowing."""
        settings = self.settings
        distances_m = np.abs((positions[:, None] - self.server_positions[:, None]).astype("c8"))
        shadowing = rng.standard_normal(distances_m.shape, np.float32)
        moves_m = np.abs(np.diff(positions)).astype(np.float32)
        correlate_noise(shadowing, np.exp(moves_m / -settings.shadowing_distance_m))
        return -compute_path_loss_db(distances_m, settings) - settings.shadowing_db * shadowing


def place_servers(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    """[servers, 2]: the centres of equal parts of a rectangle, divided along its longer side."""
    fractions = np.full((count, 2), 0.5)
    fractions[:, np.argmax(high - low)] = (np.arange(count) + 0.5) / count
    return low + fractions * (high - low)


def compute_path_loss_db(distances_m: np.ndarray, settings: MobilitySettings) -> np.ndarray:
    """The log-distance model, L0 + 10 n log10(d / 1 m); L0 within 1 m."""
    slope_db = 10 * settings.path_loss_exponent
    return settings.reference_loss_db + slope_db * np.log10(np.maximum(distances_m, 1))


def sample_random_waypoint(
    rng: np.random.Generator, settings: MobilitySettings, count: int, times_s: np.ndarray
) -> np.ndarray:
    """[devices, times]: straight legs between uniform waypoints, each followed by a pause."""

    def sample_waypoints(leg_count: int) -> np.ndarray:
        return (rng.random((count, leg_count, 2)) * settings.area_m).view(np.complex128)[..., 0]

    low, high = settings.speed_mps
    mean_s_per_m = math.log(high / low) / (high - low) if high > low else 1 / low
    leg_s = 0.5 * max(settings.area_m) * mean_s_per_m + np.mean(settings.pause_s)
    offsets_s = leg_s * WARM_UP_LEG_COUNT * rng.uniform(0.5, 1, (count, 1))
    waypoints, knots_s = sample_waypoints(1), np.zeros((count, 1))
    while (knots_s[:, -1:] <= offsets_s + times_s[-1]).any():
        targets = sample_waypoints(max(3 * WARM_UP_LEG_COUNT, waypoints.shape[1] // 2))
        lengths_m = np.abs(np.diff(targets, prepend=waypoints[:, -1:]))
        spans_s = np.empty((*targets.shape, 2))
        spans_s[..., 0] = lengths_m / rng.uniform(*settings.speed_mps, targets.shape)
        spans_s[..., 1] = rng.uniform(*settings.pause_s, targets.shape)
        knots_s = np.hstack([knots_s, knots_s[:, -1:] + spans_s.reshape(count, -1).cumsum(axis=1)])
        waypoints = np.hstack([waypoints, targets.repeat(2, axis=1)])
    # With the devices' time axes laid end to end, one call interpolates them all.
    shifts_s = np.arange(count)[:, None] * (knots_s.max() + 1)
    return np.interp(
        shifts_s + offsets_s + times_s, (shifts_s + knots_s).ravel(), waypoints.ravel()
    )


def sample_gauss_markov(
    rng: np.random.Generator, settings: MobilitySettings, count: int, step_count: int
) -> np.ndarray:
    """[devices, steps]: v' = a v + (1 - a) mean + sqrt(1 - a^2) sigma w, reflected at the edges."""
    noise = rng.standard_normal((count, 2, step_count), np.float32)
    alpha = math.exp(-settings.step_s / settings.memory_s)
    correlate_noise(noise, np.full((count, step_count - 1), alpha, np.float32))
    headings = rng.uniform(0, 2 * math.pi, count)
    directions = np.stack([np.cos(headings), np.sin(headings)], axis=1)[..., None]
    steps_m = rng.uniform(*settings.speed_mps, (count, 1, 1)) * settings.step_s
    area_m = np.array(settings.area_m)[:, None]
    unbounded = area_m * rng.random((count, 2, 1))
    unbounded = unbounded + steps_m * (directions + settings.speed_deviation * noise).cumsum(axis=2)
    reflected = np.abs(unbounded - 2 * area_m * np.rint(unbounded / (2 * area_m)))
    return reflected[:, 0] + 1j * reflected[:, 1]


@compiled
def correlate_noise(noise: np.ndarray, correlations: np.ndarray) -> None:
    """In place, x[n] = r x[n - 1] + sqrt(1 - r^2) w[n], which keeps the variance at 1.

    `noise` is [devices, series, steps], and `correlations` is r for [devices, steps - 1].
    """
    for device in range(noise.shape[0]):
        for step in range(1, noise.shape[2]):
            correlation = correlations[device, step - 1]
            gain = math.sqrt(1 - correlation * correlation)
            for series in range(noise.shape[1]):
                previous = noise[device, series, step - 1]
                noise[device, series, step] = (
                    correlation * previous + gain * noise[device, series, step]
                )
