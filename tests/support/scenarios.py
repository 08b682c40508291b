"""Random scenarios with everything that a scenario can hold."""

import random
from dataclasses import replace

import numpy as np

from envs.model.application import Application, Item, Task
from envs.model.scenario import Device, Reservation, Scenario, Server
from envs.model.settings import SiteSettings
from envs.offloading.plan import build_plan, pack_scenario
from envs.offloading.simulator.dynamics import commit_tasks, reset_episodes
from envs.readers.scenario import read_scenario


def random_application(rng, max_tasks=12, servers=()):
    names = [f"t{index}" for index in range(rng.randint(1, max_tasks))]
    tasks, items = [], []
    for index, name in enumerate(names):
        after = tuple(rng.sample(names[:index], min(index, rng.choice([0, 1, 1, 2, 3]))))
        allowed = rng.choice([None] * 8 + [("local",), tuple(servers) or None])
        tasks.append(Task(name, rng.choice([0] + [rng.uniform(1e6, 1e8)] * 9), after, allowed))
    for producer in [None, *names]:
        readers = [task.name for task in tasks if producer is None or producer in task.after]
        for copy in range(rng.choice([0, 1, 1, 2])):
            consumers = tuple(rng.sample(readers, rng.randint(0, min(3, len(readers)))))
            size = rng.choice([0] + [rng.uniform(5e3, 3e5)] * 9)
            items.append(Item(f"item{copy}", size, producer, consumers, rng.random() < 0.3))
    rng.shuffle(tasks)
    rng.shuffle(items)
    return Application("random", tuple(tasks), tuple(items))


def random_scenario(seed):
    rng = random.Random(seed)

    def sample_time_s(high):
        return rng.choice([0.0, rng.uniform(0, high)])

    servers = []
    for index in range(rng.randint(1, 4)):
        starts = [rng.uniform(0, 0.4) for _ in range(rng.choice([0, 2]))]
        reservations = tuple(
            Reservation(start, start + 0.1, rng.uniform(0.1, 0.5)) for start in starts
        )
        servers.append(Server(f"edge-{index}", rng.uniform(1e9, 4e9), reservations))

    def sample_rates():
        others = [rng.choice([0] + [rng.uniform(5e6, 6e7)] * 4) for _ in servers[1:]]
        return (rng.uniform(5e6, 6e7), *others)

    devices = tuple(
        Device(
            f"device-{index}",
            random_application(rng, servers=[server.name for server in servers]),
            sample_rates(),
            sample_rates(),
            cpu_hz=rng.choice([None, rng.uniform(5e8, 2e9)]),
            kappa=rng.choice([None, 3e-27]),
            tx_power_w=rng.choice([None, 0.5]),
            release_s=sample_time_s(0.3),
            cpu_busy_until_s=sample_time_s(0.3),
            uplink_busy_until_s=sample_time_s(0.3),
            downlink_busy_until_s=sample_time_s(0.3),
        )
        for index in range(rng.randint(1, 6))
    )
    return Scenario(f"seed {seed}", tuple(servers), devices)


def random_network_scenario(seed):
    """`random_scenario` with a random choice of backhauls, prices, clouds and a shared cell."""
    base, rng = random_scenario(seed), random.Random(-seed - 1)

    def sample_reservations(share):
        start_s = rng.uniform(0, 0.3)
        return (Reservation(start_s, start_s + 0.1, share),) * rng.randint(0, 1)

    clouds = [Server(f"cloud-{index}", 8e9, is_cloud=True) for index in range(rng.randint(0, 2))]
    servers = tuple(
        replace(
            server,
            backhaul_bps=rng.choice([None, 3e7, rng.uniform(1e7, 3e8)]),
            backhaul_latency_s=rng.choice([0.0, rng.uniform(0, 0.02)]),
            price_per_s=rng.choice([0.0, rng.uniform(0, 1)]),
            egress_reserved=sample_reservations(0.6),
            ingress_reserved=sample_reservations(1.0),
        )
        for server in (*base.servers, *clouds)
    )
    to_clouds = (1.0,) * len(clouds)
    devices = tuple(
        replace(
            device,
            uplink_bps=device.uplink_bps + to_clouds,
            downlink_bps=device.downlink_bps + to_clouds,
        )
        for device in base.devices
    )
    subchannels = rng.choice([None, 1, 2, 3])
    cell = {
        f"{direction}_reserved": sample_reservations(1 / (subchannels or 1))
        for direction in ("uplink", "downlink")
    }
    return replace(base, servers=servers, devices=devices, subchannels=subchannels, **cell)


def with_cloud(document, **cloud_values):
    """Adds a 10 GHz cloud: 100 kB take 0.01 s on its link, plus 0.02 s of latency."""
    cloud = {"name": "cloud", "cloud": True, "cpu_hz": 1e10, "price_per_s": 2}
    cloud |= {"backhaul_bps": 8e7, "backhaul_latency_s": 0.02} | cloud_values
    return document | {"servers": [*document["servers"], cloud]}


def run_actions(document, decisions, serial=False, **site):
    """`decisions` is a (placement, share) per decision."""
    scenario = read_scenario(document)
    state = pack_scenario(scenario, SiteSettings(**site))
    state.episodes["serial"] = serial
    placements, shares = zip(*decisions, strict=True)
    reset_episodes(state)
    commit_tasks(state, np.arange(len(placements)), np.array(placements), np.array(shares, float))
    return state, build_plan(scenario, state)


def get_spans(entries):
    return np.array([(entry["start_s"], entry["finish_s"]) for entry in entries])


def one_server(*apps, uplink_bps=8e6, downlink_bps=16e6, **device_values):
    """A 2 GHz server, and a device per list of tasks, in numbers easy to work by hand."""
    return {
        "servers": [{"name": "edge", "cpu_hz": 2e9}],
        "devices": [
            {
                "name": f"d{index}",
                "uplink_bps": uplink_bps,
                "downlink_bps": downlink_bps,
                "app": {"tasks": tasks},
                **device_values,
            }
            for index, tasks in enumerate(apps)
        ],
    }


# 0.1 s and 0.1 J at full speed; 0.1 s up; 0.1 s on the server; 0.025 s down.
CHAIN = [
    {"name": "a", "cycles": 1e8, "output_bytes": 100_000},
    {"name": "b", "cycles": 2e8, "output_bytes": 50_000, "after": ["a"]},
]
