"""What `--search-ms` gains on default sites, and how often it meets a tight deadline.

The search is timed in CPU time, so other processes do not shorten it.
"""

import time
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np

import fedora_flwr
from benchmarks.common import generate_scenario, print_row
from envs.model.scenario import Scenario
from envs.offloading.baselines.search import improve_plan
from envs.offloading.metrics import compute_metrics
from envs.offloading.plan import pack_scenario

SCENARIO_COUNTS = {0: 48, 20: 48, 100: 48, 1000: 24}  # by search time in milliseconds
IDLE_SCENARIO_COUNT = 200


def evaluate_plan(
    policy: fedora_flwr.Policy, scenario: Scenario, search_ms: float = 0
) -> dict[str, float]:
    state = pack_scenario(scenario, policy.settings.site)
    policy.schedule_episodes(state)
    if search_ms:
        improve_plan(state, search_ms / 1000, np.random.default_rng(0), clock=time.thread_time)
    return compute_metrics(state)


def measure_default_site(policy: fedora_flwr.Policy) -> None:
    """The reference is the better tuned baseline of each scenario, tuned on that scenario."""
    scenarios = [generate_scenario(seed) for seed in range(max(SCENARIO_COUNTS.values()))]
    baselines = [fedora_flwr.load_policy(name) for name in ("greedy-tuned", "sjf-tuned")]
    best = [
        min((evaluate_plan(each, scenario) for each in baselines), key=lambda m: m["composite"])
        for scenario in scenarios
    ]
    for search_ms, count in SCENARIO_COUNTS.items():
        ours = [evaluate_plan(policy, scenario, search_ms) for scenario in scenarios[:count]]
        composites, rates = (
            [mean(metrics[key] for metrics in side) for side in (ours, best[:count])]
            for key in ("composite", "completion_rate")
        )
        print_row(
            f"{search_ms:,} ms, {count} scenarios",
            f"{composites[0] / composites[1]:.3f} x; "
            f"completion {rates[0]:.1%} against {rates[1]:.1%}",
        )


def measure_idle_site(policy: fedora_flwr.Policy) -> None:
    """One application, with a deadline halfway between the policy's usual delay and `heft`'s."""
    heft, scenarios = fedora_flwr.load_policy("heft"), []
    for seed in range(IDLE_SCENARIO_COUNT):
        scenario = generate_scenario(seed, devices=1)
        deadline_s = mean(evaluate_plan(each, scenario)["delay_s"] for each in (policy, heft))
        device = replace(scenario.devices[0], deadline_s=deadline_s)
        scenarios.append(replace(scenario, devices=(device,)))
    for search_ms in (0, 20):
        rate = mean(evaluate_plan(policy, each, search_ms)["completion_rate"] for each in scenarios)
        print_row(
            f"Tight deadline on an idle site, {search_ms} ms, {len(scenarios)} scenarios",
            f"completion {rate:.1%}",
        )


def run(runs: Path) -> None:
    policy = fedora_flwr.load_policy("pretrained")
    measure_default_site(policy)
    measure_idle_site(policy)
