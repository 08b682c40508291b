"""Samples the radio rates of a site: random gains, a trace, or moving devices."""

import math

import numpy as np

from envs.common.errors import InputError
from envs.model.settings import ChannelSettings, SiteSettings
from envs.offloading.simulator.link_rates import RECENT_WINDOW_S, RateSeries, observe_links
from envs.offloading.simulator.state import DOWN, LINK, LOCAL, RATE_SAMPLE, UP
from envs.offloading.workloads.mobility import Mobility
from envs.readers.throughput_logs import Recording
from envs.readers.trace import load_trace

HORIZON_DEADLINES = 2  # devices move until this many deadlines after the last release
MAX_RATE_SAMPLES = 30_000_000  # of all the episodes that a site simulates at once
MIN_MOBILE_BPS = 1.0  # far from a server, Shannon's formula rounds to 0


def compute_shannon_rate(
    power_w: np.ndarray, gain_db: np.ndarray, channel: ChannelSettings
) -> np.ndarray:
    """Eq. 7 and 11."""
    gain = np.exp(gain_db * (math.log(10) / 10))
    return channel.bandwidth_hz * np.log2(1 + power_w * gain / channel.noise_w)


class Channel:
    def __init__(self, site: SiteSettings, settings: ChannelSettings) -> None:
        self._site, self._settings = site, settings
        self._mobility = Mobility(settings.mobility, site.servers) if settings.mobility else None
        self.notes = list(self._mobility.notes) if self._mobility else []
        self._trace_bps, self._replayed = None, None
        if settings.trace:
            trace = load_trace(settings.trace, settings.bandwidth_hz)
            self._trace_bps = trace.rates_bps[:, ::-1]  # to DOWN, UP
            self.notes += trace.notes
            if settings.trace.replay:
                self._replayed = pack_timelines(trace.timelines[::-1])

    def sample_rates(
        self,
        rng: np.random.Generator,
        apps: np.ndarray,
        task_counts: np.ndarray,
        rules: np.ndarray | None,
    ) -> tuple[np.ndarray, RateSeries | None]:
        """The rates [tasks, servers, direction] that schedulers know, and any that vary."""
        series = None
        if self._settings.has_rate_series:
            series = self._sample_series(rng, apps)
            rates, last_working = (
                np.repeat(each, task_counts, axis=0)
                for each in observe_series(series, apps["release_s"])
            )
            for tasks in _find_unplaceable_apps(rates, rules, task_counts):
                rates[tasks] = last_working[tasks]
        elif self._trace_bps is not None:
            rates = self._sample_trace(rng, self._trace_bps, task_counts, rules)
        else:
            power_w = np.repeat(self._get_powers_w(apps["device"]), task_counts, axis=0)
            gains_db = np.asarray(rng.uniform(*self._settings.gain_db, power_w.shape))
            rates = compute_shannon_rate(power_w, gains_db, self._settings)
        if self._site.cloud:  # reachable; `pack_episodes` gives it the rates of its gateway
            rates = np.pad(rates, ((0, 0), (0, 1), (0, 0)), constant_values=1)
        return rates, series

    def _get_powers_w(self, device_indices: np.ndarray) -> np.ndarray:
        """[devices, servers, direction]."""
        site = self._site
        power_w = np.empty((len(device_indices), site.servers, 2))
        device_power_w = np.take(site.device_tx_power_w, device_indices % site.devices, mode="wrap")
        power_w[..., UP] = device_power_w[:, None]
        power_w[..., DOWN] = np.resize(site.server_tx_power_w, site.servers)
        return power_w

    def _sample_trace(
        self,
        rng: np.random.Generator,
        trace_bps: np.ndarray,
        task_counts: np.ndarray,
        rules: np.ndarray | None,
    ) -> np.ndarray:
        """A sample lasts about as long as an application, so each link keeps one throughout."""
        server_count = self._site.servers
        sample_indices = rng.integers(len(trace_bps), size=(len(task_counts), server_count))
        rates = np.repeat(trace_bps[sample_indices], task_counts, axis=0)
        if unplaceable := _find_unplaceable_apps(rates, rules, task_counts):
            usable_bps = trace_bps[(trace_bps > 0).all(axis=1)]
            if not len(usable_bps):
                raise InputError("a task must run on a server, but the trace is one long outage")
            for tasks in unplaceable:
                rates[tasks] = usable_bps[rng.integers(len(usable_bps), size=server_count)]
        return rates

    def _sample_series(self, rng: np.random.Generator, apps: np.ndarray) -> RateSeries:
        """The applications of one device in one episode share its links."""
        stride = apps["device"].max() + 1
        keys, owners = np.unique(apps["episode"] * stride + apps["device"], return_inverse=True)
        if self._replayed:
            directions, samples = self._replayed
            links = np.tile(directions, (len(keys), self._site.servers, 1))
            period_s = samples["until_s"].max()
            links["offset_s"] = rng.uniform(0, period_s, (*links.shape[:2], 1))
        else:
            horizon_s = (apps["release_s"] + HORIZON_DEADLINES * apps["deadline_s"]).max()
            links, samples = self._sample_mobile_links(rng, keys % stride, horizon_s)
        return RateSeries(links[owners], samples)

    def _sample_mobile_links(
        self, rng: np.random.Generator, device_indices: np.ndarray, horizon_s: float
    ) -> RateSeries:
        """With `links` by device. The samples begin early enough to give time 0 a past."""
        assert self._mobility
        step_s = self._mobility.settings.step_s
        step_count = math.ceil((RECENT_WINDOW_S + horizon_s) / step_s) + 1
        links = np.zeros((len(device_indices), self._site.servers, 2), LINK)
        if links.size * step_count > MAX_RATE_SAMPLES:
            raise InputError(
                f"channel.mobility: {len(device_indices):,} devices that move for {horizon_s:g} s "
                f"need {links.size * step_count:,} rate samples; the limit is "
                f"{MAX_RATE_SAMPLES:,}. Use a longer step_s, a shorter deadline or fewer episodes"
            )
        positions = self._mobility.sample_positions(rng, len(device_indices), step_count)
        gains_db = self._mobility.sample_gains_db(rng, positions)[:, :, None]
        power_w = self._get_powers_w(device_indices).astype(np.float32)[..., None]
        samples = np.empty((*links.shape, step_count), RATE_SAMPLE)
        samples["until_s"] = step_s * np.arange(1, step_count + 1)
        rates = compute_shannon_rate(power_w, gains_db, self._settings)
        samples["bps"] = np.maximum(rates, MIN_MOBILE_BPS)
        links["first_sample"] = step_count * np.arange(links.size).reshape(links.shape)
        links["end_sample"] = links["first_sample"] + step_count
        links["offset_s"] = RECENT_WINDOW_S + rng.uniform(0, step_s, (len(links), 1, 1))
        return RateSeries(links, samples.ravel())


def pack_timelines(timelines: tuple[Recording, ...]) -> RateSeries:
    """With one link per timeline."""
    links, parts = np.zeros(len(timelines), LINK), []
    for timeline in timelines:
        samples = np.empty(len(timeline.rates_bps), RATE_SAMPLE)
        samples["until_s"], samples["bps"] = timeline.durations_s.cumsum(), timeline.rates_bps
        parts.append(samples[np.diff(samples["until_s"], prepend=0) > 0])
        if not parts[-1]["bps"].any():
            raise InputError("channel.trace.replay: one direction of the trace is one long outage")
    counts = np.array([len(part) for part in parts])
    links["end_sample"], links["first_sample"] = counts.cumsum(), counts.cumsum() - counts
    return RateSeries(links, np.concatenate(parts))


def observe_series(series: RateSeries, releases_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shaped like `series.links`: the rates at each release, and the last ones above 0."""
    links = series.links
    present, last_working = np.empty((2, *links.shape))
    link_releases_s = np.repeat(releases_s, links.size // len(links))
    observe_links(
        series.samples, links.ravel(), link_releases_s, present.ravel(), last_working.ravel()
    )
    return present, last_working


def _find_unplaceable_apps(
    rates: np.ndarray, rules: np.ndarray | None, task_counts: np.ndarray
) -> list[slice]:
    """The tasks of each application with a task that an outage leaves nowhere to run."""
    if rules is None:
        return []
    reachable = (rates > 0).all(axis=2)
    if rules.shape[1] > 1 + rates.shape[1]:  # the cloud, which any edge server leads to
        reachable = np.column_stack([reachable, (rates > 0).any(axis=1).all(axis=1)])
    is_unplaceable = (
        rules.any(axis=1) & ~rules[:, LOCAL] & ~(rules[:, LOCAL + 1 :] & reachable).any(axis=1)
    )
    ends = task_counts.cumsum()
    app_indices = np.unique(np.searchsorted(ends, np.flatnonzero(is_unplaceable), side="right"))
    return [slice(ends[index] - task_counts[index], ends[index]) for index in app_indices]
