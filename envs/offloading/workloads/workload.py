"""Samples the episodes of one site: applications, arrivals and channels."""

import math
from typing import NamedTuple

import numpy as np

from envs.model.graphs import Graphs, concatenate_graphs
from envs.model.settings import OffloadingSettings, SiteSettings
from envs.offloading.simulator.execution import sample_size_factors
from envs.offloading.simulator.link_rates import RateSeries
from envs.offloading.simulator.packing import (
    Sites,
    compute_default_limits,
    pack_episodes,
    pack_servers,
)
from envs.offloading.simulator.state import (
    APP,
    DEVICE,
    RESERVATION,
    SimulatorState,
)
from envs.offloading.workloads.channels import Channel
from envs.offloading.workloads.deadlines import tighten_deadlines
from envs.offloading.workloads.generator import FAMILIES, generate_graphs, sample_families
from envs.offloading.workloads.history import Split
from envs.offloading.workloads.history_episodes import HistorySampler
from envs.offloading.workloads.placement_rules import build_placement_rules
from envs.offloading.workloads.workflows import (
    compute_mean_task_count,
    distort_graph,
    generate_similar_graph,
)
from envs.readers import load_applications

# Of the episodes with other graphs: those in which all devices run the same one, as a fleet does.
ONE_GRAPH_SHARE = 0.85
MAX_ARRIVAL_FACTOR = 1.2  # on load and size; under arrivals, more would saturate the site
DISTORTED_SHARE = 0.35  # of the other graphs; the rest are generated


def get_server_names(site: SiteSettings) -> list[str]:
    return [server.name for server in site.build_servers()]


class Randomization(NamedTuple):
    """Training episodes that differ from the site, so that a policy serves other sites too."""

    probability: float = 0.0  # per episode; half of these differ in load and half in size
    load_range: tuple[float, float] = (1.0, 1.0)  # times the devices, or the arrival rate
    size_range: tuple[float, float] = (1.0, 1.0)  # times the tasks of a generated application
    other_graphs: float = 0.0  # the probability that other graphs replace an episode's files
    tight_deadlines: float = 0.0  # the probability that some of an episode's deadlines are redrawn

    def sample_factors(
        self, rng: np.random.Generator, episode_count: int, max_factor: float
    ) -> np.ndarray:
        """[2, episodes]: the factors on load and on size.

        Large factors are rare in proportion, so that each range of them yields as many tasks.
        """
        low, high = np.minimum([self.load_range, self.size_range], max_factor).T[:, :, None]
        factors = 1 / rng.uniform(1 / high, 1 / low, (2, episode_count))
        is_varied = rng.random(episode_count) < self.probability
        is_chosen = rng.integers(2, size=episode_count) == [[0], [1]]
        return np.where(is_varied & is_chosen, factors, 1.0)


class Workload:
    def __init__(self, settings: OffloadingSettings, site_index: int = 0) -> None:
        path = settings.workload.history
        self._history = HistorySampler(settings, path) if path else None
        self.settings = self._history.settings if self._history else settings
        family = settings.workload.family
        self.family = FAMILIES.index(family) if family else site_index % len(FAMILIES)
        files = load_applications(settings.workload.files, settings.workload.units)
        self.applications, self.notes = files.applications, files.notes
        self.notes += [self._history.note] if self._history else []
        self._channel = Channel(self.settings.site, self.settings.channel)
        self.notes += self._channel.notes
        self._servers = pack_servers(self.settings.site.build_servers())
        self._rules = [
            build_placement_rules(app, get_server_names(settings.site)) for app in self.applications
        ]

    @property
    def has_arrivals(self) -> bool:
        return bool(self._history or self.settings.workload.arrival_rate_hz)

    def sample(
        self,
        rng: np.random.Generator,
        episodes: int,
        randomization: Randomization | None = None,
        copies: int = 1,
        split: Split = "train",
    ) -> SimulatorState:
        """With `copies`, the same episodes follow again, with the same graphs and channels.

        `split` selects the records of a history. Other workloads differ by `rng` alone.
        """
        site = self.settings.site
        load, size = np.ones((2, episodes))
        if randomization:
            max_factor = MAX_ARRIVAL_FACTOR if self.has_arrivals else math.inf
            load, size = randomization.sample_factors(rng, episodes, max_factor)
        rules: np.ndarray | None
        series: RateSeries | None = None
        if self._history:
            apps, graphs, rules, rates = self._history.sample_episodes(rng, split, load)
            arrival_batches = np.arange(len(apps))
        else:
            apps, arrival_batches = self._sample_arrivals(rng, load)
            graphs, cycles, rules = self._sample_graphs(rng, size, apps["episode"], randomization)
            apps["deadline_s"], apps["energy_budget_j"] = compute_default_limits(
                cycles, site, apps["device"]
            )
            rates, series = self._channel.sample_rates(rng, apps, graphs.task_counts, rules)

        devices = np.zeros((episodes, max(site.devices, apps["device"].max() + 1)), DEVICE)
        for field, values in (
            ("cpu_hz", site.device_cpu_hz),
            ("kappa", site.kappa),
            ("tx_power_w", site.device_tx_power_w),
        ):
            devices[field] = np.resize(np.resize(values, site.devices), devices.shape[1])
        servers = np.tile(self._servers, (episodes, 1))

        no_reservations = np.zeros(0, RESERVATION), np.zeros(episodes, np.int64)
        sites = Sites(devices, servers, apps, arrival_batches, *no_reservations)
        if copies > 1:
            graphs, sites = concatenate_graphs([graphs] * copies), _repeat_sites(sites, copies)
            rates = np.concatenate([rates] * copies)
            rules = None if rules is None else np.concatenate([rules] * copies)
            series = series and series._replace(links=np.concatenate([series.links] * copies))
        subchannels = self.settings.channel.subchannels
        state = pack_episodes(graphs, sites, site, rates, rules, subchannels, series)
        if randomization and randomization.tight_deadlines:
            tighten_deadlines(state, rng, randomization.tight_deadlines, copies)
        if sigma := self.settings.workload.estimate_error:
            sample_size_factors(state, rng, sigma, copies)
        return state

    def estimate_decision_count(self, randomization: Randomization | None = None) -> float:
        """In an episode of the site's own load and size."""
        if self._history:
            return self._history.estimate_decision_count()
        site, workload = self.settings.site, self.settings.workload
        tasks = np.mean([len(app.tasks) for app in self.applications] or workload.tasks)
        if self.applications and randomization and not self.has_arrivals:
            tasks += (
                randomization.other_graphs
                * (1 - DISTORTED_SHARE)
                * (compute_mean_task_count() - tasks)
            )
        per_device = workload.arrivals_per_device if workload.arrival_rate_hz else 1
        return float(site.devices * per_device * tasks)

    def _sample_arrivals(
        self, rng: np.random.Generator, load: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The applications' episodes, devices and release times, and their arrival batches."""
        devices, workload = self.settings.site.devices, self.settings.workload
        if workload.arrival_rate_hz is None:
            counts = np.maximum(1, np.rint(devices * load).astype(np.int64))
            apps = np.zeros(counts.sum(), APP)
            apps["episode"] = np.repeat(np.arange(len(load)), counts)
            apps["device"] = np.concatenate([np.arange(count) for count in counts])
            return apps, apps["episode"].copy()
        # Each arrival is its own batch: it is planned at once, knowing nothing of later ones.
        shape = len(load), devices * workload.arrivals_per_device
        gaps_s = rng.exponential(1 / (workload.arrival_rate_hz * devices * load[:, None]), shape)
        apps = np.zeros(gaps_s.size, APP)
        apps["episode"] = np.repeat(np.arange(len(load)), shape[1])
        apps["device"] = rng.integers(devices, size=len(apps))
        apps["release_s"] = gaps_s.cumsum(axis=1).ravel()
        return apps, np.arange(len(apps))

    def _sample_graphs(
        self,
        rng: np.random.Generator,
        size: np.ndarray,
        episode_of: np.ndarray,
        randomization: Randomization | None,
    ) -> tuple[Graphs, np.ndarray, np.ndarray | None]:
        """Graphs, the cycles by which their default limits scale, and their placement rules."""
        workload, count = self.settings.workload, len(episode_of)
        if not self.applications:
            families = sample_families(rng, count, self.family, workload.own_family_share)
            counts = rng.integers(*workload.tasks, size=count, endpoint=True)
            if (size != 1).any():
                # A resized episode's applications are also more alike than usual, by chance.
                similarity = np.where(size == 1, 0, rng.random(len(size)) ** 0.5)[episode_of]
                counts = size[episode_of] * (
                    counts + similarity * (np.mean(workload.tasks) - counts)
                )
                counts = np.rint(counts).clip(min=1).astype(np.int64)
            if not workload.workflow_share:
                graphs = generate_graphs(rng, families, workload, counts)
                return graphs, graphs.task_counts * np.mean(workload.cycles), None
            chosen = [
                (
                    generate_graphs(
                        rng, families[index : index + 1], workload, counts[index : index + 1]
                    ),
                    np.zeros((counts[index], len(self._servers) + 1), np.bool_),
                )
                for index in range(count)
            ]
        else:
            indices = rng.integers(len(self.applications), size=count)
            chosen = [(self.applications[index].graph, self._rules[index]) for index in indices]
        probability = 0.0 if self.applications else workload.workflow_share
        if self.applications and randomization and not self.has_arrivals:
            probability = randomization.other_graphs
        if probability:
            for episode in np.flatnonzero(rng.random(len(size)) < probability):
                app_indices = np.flatnonzero(episode_of == episode)
                graph_count = 1 if rng.random() < ONE_GRAPH_SHARE else min(len(app_indices), 3)
                others = [_augment_graph(rng, *chosen[app]) for app in app_indices[:graph_count]]
                for app in app_indices:
                    chosen[app] = others[app % graph_count]
        return (
            concatenate_graphs([graph for graph, _ in chosen]),
            np.array([graph.cycles.sum() for graph, _ in chosen]),
            np.concatenate([rules for _, rules in chosen]),
        )


def _augment_graph(
    rng: np.random.Generator, graph: Graphs, rules: np.ndarray
) -> tuple[Graphs, np.ndarray]:
    if rng.random() < DISTORTED_SHARE:
        return distort_graph(rng, graph), rules
    other = generate_similar_graph(rng, graph)
    return other, np.zeros((len(other.cycles), rules.shape[1]), np.bool_)


def _repeat_sites(sites: Sites, copies: int) -> Sites:
    """Of sites without reservations."""
    repeated = Sites(*(np.concatenate([column] * copies) for column in sites))
    copy_of = np.repeat(np.arange(copies), len(sites.apps))
    repeated.apps["episode"] += copy_of * len(sites.servers)
    repeated.arrival_batches[:] += copy_of * (sites.arrival_batches[-1] + 1)
    return repeated
