"""100 ms of our search beside 60 CPU seconds of OR-Tools CP-SAT on one worker.

The solver's results are cached in the runs directory.
"""

import json
import threading
import time
from pathlib import Path

import numpy as np
from ortools.sat.python import cp_model

import fedora_flwr
from benchmarks.common import generate_scenario, print_row
from benchmarks.cp_sat_model import ScheduleModel
from envs.model.scenario import Scenario
from envs.model.settings import SiteSettings
from envs.offloading.baselines.annealing import replay_plan
from envs.offloading.baselines.heuristics import tune_greedy
from envs.offloading.baselines.search import extract_decisions, improve_plan
from envs.offloading.metrics import compute_costs
from envs.offloading.plan import build_plan, pack_scenario
from envs.offloading.simulator.dynamics import reset_episodes
from envs.offloading.simulator.state import SimulatorState
from tests.support.plan_checker import check_plan

SITE = SiteSettings()
LEVELS = np.array([0.3, 0.45, 0.6, 0.8, 1.0])  # the local shares of the solver's model
CASES = [(device_count, seed) for device_count in (3, 10) for seed in (0, 1)]
SEARCH_S = 0.1
# On one worker, large neighbourhood search finds the cheapest solutions but proves almost no
# bound, so the bound comes from an additional tree search.
SOLVER_RUNS = {
    "lns": (60.0, {"interleave_search": True, "use_lns_only": True}),
    "tree": (10.0, {"linearization_level": 2}),
}


def round_shares(state: SimulatorState) -> None:
    """Round local shares to LEVELS. Tasks that this delays may change their server."""
    decisions = extract_decisions(state)
    reset_episodes(state)
    replay_plan(state, decisions, LEVELS)


def solve_scenario(
    scenario: Scenario, cpu_limit_s: float, parameters: dict[str, int]
) -> dict[str, float]:
    """Return the costs of the hint (`sjf-tuned` on LEVELS) and the solution, and the bound."""
    state = pack_scenario(scenario, SITE)
    tune_greedy(state, "shortest_first")(state)
    round_shares(state)
    hint = build_plan(scenario, state)
    schedule = ScheduleModel(scenario, SITE, LEVELS.tolist())
    schedule.add_hint(hint)

    solver, is_done = cp_model.CpSolver(), threading.Event()
    solver.parameters.num_workers = 1
    for key, value in parameters.items():
        setattr(solver.parameters, key, value)
    start_time = time.process_time()

    def enforce_cpu_limit() -> None:
        """The solver's own limit is wall time, which would count other processes against it."""
        while not is_done.wait(0.1):
            if time.process_time() - start_time >= cpu_limit_s:
                solver.stop_search()

    threading.Thread(target=enforce_cpu_limit, daemon=True).start()
    status = solver.solve(schedule.model)
    is_done.set()
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        raise RuntimeError(f"CP-SAT ended with status {solver.status_name(status)}")
    plan = schedule.build_plan(solver)
    check_plan(scenario, plan)
    return {
        "hint": hint["cost"],
        "cost": plan["cost"],
        "objective": solver.objective_value,
        "bound": solver.best_objective_bound,
        "cpu_s": time.process_time() - start_time,
    }


def load_solver_results(runs: Path, device_count: int, seed: int) -> dict[str, dict[str, float]]:
    """Return the result of each of SOLVER_RUNS, from the cache if it is there."""
    path = runs / f"cp-sat-{device_count}-devices-{seed}.json"
    if not path.exists():
        scenario = generate_scenario(seed, device_count)
        results = {name: solve_scenario(scenario, *run) for name, run in SOLVER_RUNS.items()}
        path.write_text(json.dumps(results, indent=2))
    return json.loads(path.read_text())


def measure_search_cost(
    policy: fedora_flwr.Policy, scenario: Scenario, levels: np.ndarray | None
) -> float:
    state = pack_scenario(scenario, SITE)
    policy.schedule_episodes(state)
    if levels is not None:
        round_shares(state)
    improve_plan(state, SEARCH_S, np.random.default_rng(0), levels, time.thread_time)
    check_plan(scenario, build_plan(scenario, state))
    return float(compute_costs(state).mean())


def run(runs: Path) -> None:
    policy = fedora_flwr.load_policy("pretrained")
    for device_count, seed in CASES:
        results = load_solver_results(runs, device_count, seed).values()
        scenario = generate_scenario(seed, device_count)
        costs = [measure_search_cost(policy, scenario, levels) for levels in (LEVELS, None)]
        print_row(
            f"Cost, {device_count} devices, seed {seed}",
            f"ours {costs[0]:.4f} on the same levels, {costs[1]:.4f} with any share; "
            f"CP-SAT {min(result['cost'] for result in results):.4f} "
            f"from a hint of {min(result['hint'] for result in results):.4f}, "
            f"bound {max(result['bound'] for result in results):.4f}",
        )
