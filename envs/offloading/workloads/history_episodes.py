"""Episodes that replay consecutive arrivals of a live site's history."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from envs.common.errors import InputError
from envs.model.graphs import Graphs, concatenate_graphs
from envs.model.settings import CloudSettings, OffloadingSettings
from envs.offloading.simulator.state import APP, DOWN, UP
from envs.offloading.workloads.history import (
    WORK_CODEC,
    HistoryRecord,
    Split,
    assign_split,
    decode_application,
    read_history,
)
from envs.offloading.workloads.placement_rules import build_placement_rules

TASK_COUNT_SAMPLE_SIZE = 50


class HistoryEpisodes(NamedTuple):
    apps: np.ndarray
    graphs: Graphs
    rules: np.ndarray  # [tasks, placements]
    rates: np.ndarray  # [tasks, servers, direction]


class HistorySampler:
    """`settings` is the argument with the recorded devices and servers as its hardware."""

    def __init__(self, settings: OffloadingSettings, path: str) -> None:
        _check_settings(settings)
        records = read_history(Path(path).expanduser())
        self._splits: dict[Split, list[HistoryRecord]] = {
            split: [each for each in records if assign_split(each.sequence) == split]
            for split in get_args(Split.__value__)
        }
        for split in (split for split, members in self._splits.items() if not members):
            raise InputError(
                f"workload.history: {path}: its {len(records)} served applications leave none to "
                f"{split} on; serve at least 8"
            )
        self._decode_application = lru_cache(maxsize=256)(decode_application)
        self.note = f"history: {len(records):,} served applications"
        latest = {record.arrival.device: record.arrival for record in records}
        self._device_indices = {name: index for index, name in enumerate(latest)}
        site = settings.site.model_copy(
            update={
                "devices": len(latest),
                "device_cpu_hz": [each.cpu_hz for each in latest.values()],
                "kappa": [each.kappa for each in latest.values()],
                "device_tx_power_w": [each.tx_power_w for each in latest.values()],
            }
            | _describe_servers(records)
        )
        self._server_names = [server.name for server in site.build_servers()]
        channel = settings.channel.model_copy(
            update={"subchannels": records[-1].arrival.subchannels}
        )
        self.settings = settings.model_copy(update={"site": site, "channel": channel})
        self._episode_length = site.devices * settings.workload.arrivals_per_device

    def sample_episodes(
        self, rng: np.random.Generator, split: Split, load_factors: np.ndarray
    ) -> HistoryEpisodes:
        """One episode per load factor: the records from a random one on, wrapping around."""
        pool, length = self._splits[split], self._episode_length
        first_indices = rng.integers(len(pool), size=(len(load_factors), 1))
        indices = ((first_indices + np.arange(length)) % len(pool)).ravel().tolist()
        records = [pool[index] for index in indices]
        gaps_s = np.reshape([record.gap_s for record in records], (-1, length))

        apps = np.zeros(len(records), APP)
        apps["episode"] = np.repeat(np.arange(len(load_factors)), length)
        apps["device"] = [self._device_indices[record.arrival.device] for record in records]
        apps["release_s"] = (gaps_s.cumsum(axis=1) / load_factors[:, None]).ravel()
        apps["deadline_s"] = [record.arrival.deadline_s for record in records]
        apps["energy_budget_j"] = [record.arrival.energy_budget_j for record in records]
        decoded = {index: self._decode_record(pool[index]) for index in set(indices)}
        graphs, rules, rates = zip(*(decoded[index] for index in indices), strict=True)
        return HistoryEpisodes(
            apps, concatenate_graphs(graphs), np.concatenate(rules), np.concatenate(rates)
        )

    def estimate_decision_count(self) -> float:
        """The mean number of tasks in a training episode."""
        pool = self._splits["train"]
        sample = pool[:: max(1, len(pool) // TASK_COUNT_SAMPLE_SIZE)]
        task_counts = [len(WORK_CODEC.validate_json(each.work_json).cycles) for each in sample]
        return self._episode_length * float(np.mean(task_counts))

    def _decode_record(self, record: HistoryRecord) -> tuple[Graphs, np.ndarray, np.ndarray]:
        app, arrival = self._decode_application(record.application_json), record.arrival
        work = WORK_CODEC.validate_json(record.work_json)
        graph = app.graph._replace(
            cycles=np.array(work.cycles, np.float64),
            item_bytes=np.array(work.item_bytes, np.float64),
        )
        rates = np.empty((len(app.tasks), len(self._server_names), 2))
        rates[..., UP] = [arrival.uplink_bps.get(name, 0.0) for name in self._server_names]
        rates[..., DOWN] = [arrival.downlink_bps.get(name, 0.0) for name in self._server_names]
        return graph, build_placement_rules(app, self._server_names), rates


def _describe_servers(records: list[HistoryRecord]) -> dict[str, Any]:
    """The fields of `SiteSettings` for every recorded server, as it was last seen."""
    latest = {name: each.arrival for each in records for name in each.arrival.server_cpu_hz}
    edges, clouds = {}, []
    for name, arrival in latest.items():
        values = {"cpu_hz": arrival.server_cpu_hz[name], **arrival.get_network(name)._asdict()}
        if values.pop("is_cloud"):
            clouds.append(CloudSettings(name=name, **values))
        else:
            edges[name] = values
    if len(clouds) > 1:
        raise InputError(f"workload.history: it has {len(clouds)} clouds; training takes one")
    network_keys = ("backhaul_bps", "backhaul_latency_s", "price_per_s")
    return {
        "servers": len(edges),
        "server_names": list(edges),
        "server_cpu_hz": [values["cpu_hz"] for values in edges.values()],
        **{key: [values[key] for values in edges.values()] for key in network_keys},
        "cloud": clouds[0] if clouds else None,
    }


def _check_settings(settings: OffloadingSettings) -> None:
    replaced = {
        "workload.files": settings.workload.files,
        "workload.arrival_rate_hz": settings.workload.arrival_rate_hz,
        "channel.trace": settings.channel.trace,
        "channel.mobility": settings.channel.mobility,
    }
    for key in (key for key, value in replaced.items() if value):
        raise InputError(f"workload.history replaces {key}: set only one of them")
    if settings.site.timing != "timeline":
        raise InputError("workload.history needs site.timing=timeline")
