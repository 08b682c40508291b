"""Serve, federate on what was served, promote if no worse, and serve again: two deployed sites."""

import random
from dataclasses import replace
from functools import partial

import yaml
from deployed_in_process import DeployedGrid
from live_sites import SITE
from scenarios import random_application
from simulated_execution import SimulatedSite

from envs.offloading.workloads.history import read_history
from fedora_flwr import load_policy
from fedora_flwr.inference.service import Service

NAMES = ("north", "south")
SECRET = "confidential"  # in the name of every served application


def serve_applications(service, rng, count):
    """Returns the plans. Tasks take 50% longer than declared, and are reported."""
    service.reload_policy_if_replaced()
    site = SimulatedSite(service.scheduler, rng)
    site.now_s = service.scheduler.now_s
    apps = [replace(random_application(rng, 6), name=f"{SECRET}-{n}") for n in range(count)]
    return [execution.plan for execution in site.run(apps, arrival_rate_hz=5)]


def test_two_sites_serve_federate_promote_and_serve_again(tmp_path):
    grid, rng = DeployedGrid(tmp_path, NAMES), random.Random(0)
    grid.train("rounds=1", out="initial")  # on generated workloads
    services, messages = {}, []
    for name in NAMES:
        bundle = grid.bundle(name)
        policy_file = bundle / "state" / "policy.safetensors"
        load = partial(load_policy, policy_file)
        services[name] = Service(str(policy_file), load, SITE, print, bundle / "served.sqlite")
        serve_applications(services[name], rng, 20)
        settings = yaml.safe_load((bundle / "site.yaml").read_text())
        settings["workload"] = {"history": "served.sqlite", "arrivals_per_device": 1}
        (bundle / "site.yaml").write_text(yaml.safe_dump(settings))
    versions = {name: service.policy_version for name, service in services.items()}

    def keep_serving(name, request, message, reply):
        messages.append(repr(reply.content))
        serve_applications(services[name], rng, 1)
        return reply

    run = grid.train("rounds=4", "training.updates=64", "training.episodes=4", tamper=keep_serving)

    summary = run.read_summary()
    for name, service in services.items():
        promotion = summary["sites"][name]["promotion"]
        scores = {key: each["composite"] for key, each in promotion["validation"].items()}
        assert promotion["promoted"] == (scores["new"] <= scores["current"])
        assert len(serve_applications(service, rng, 2)) == 2
        assert (service.policy_version != versions[name]) == promotion["promoted"]
        assert len(read_history(grid.bundle(name) / "served.sqlite")) > 22
        service.scheduler.close()
    assert any(site["promotion"]["promoted"] for site in summary["sites"].values())
    server_files = [path.read_bytes() for path in run.path.rglob("*") if path.is_file()]
    for content in (*server_files, *map(str.encode, messages)):
        assert SECRET.encode() not in content and b"served.sqlite" not in content
