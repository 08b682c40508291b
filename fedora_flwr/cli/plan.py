import json
from pathlib import Path
from typing import Annotated, Any

import typer

from fedora_flwr.cli.options import Json, PolicyOption, SiteOption, TrustCode, split_settings
from fedora_flwr.config.catalog import PRETRAINED


def plan(
    arguments: Annotated[list[str], typer.Argument(metavar="SCENARIO... [KEY=VALUE]...")],
    policy: PolicyOption = PRETRAINED,
    search_ms: Annotated[float, typer.Option(min=0, help="Improve each plan for this long.")] = 0,
    site: SiteOption = 0,
    gantt: Annotated[Path | None, typer.Option(metavar="FILE", help="PNG, SVG or PDF.")] = None,
    as_json: Json = False,
    trust_code: TrustCode = False,
) -> None:
    """Schedule the applications of scenario files."""
    from envs.common.errors import InputError
    from envs.readers.scenario import read_scenario
    from fedora_flwr.inference.policy import load_policy

    files, overrides = split_settings(arguments)
    if not files or (gantt and len(files) > 1):
        raise InputError("--gantt draws one scenario" if files else "name a scenario file")
    loaded_policy = load_policy(policy, overrides, site, trust_code)
    scenarios = [read_scenario(file, loaded_policy.settings.workload.units) for file in files]
    plans = [loaded_policy.plan(scenario, search_ms) for scenario in scenarios]
    if gantt:
        from envs.plotting.gantt import draw_gantt

        draw_gantt(plans[0], gantt)
    print(*map(json.dumps if as_json else format_plan, plans), sep="\n")


def format_plan(plan: dict[str, Any]) -> str:
    from fedora_flwr.reporting.metrics import format_table

    lines = [
        f"{plan['scenario']}: cost {plan['cost']:.4f}, mean delay {plan['delay_s']:.3f} s, "
        f"mean energy {plan['energy_j']:.3f} J"
        + (f", mean monetary cost {plan['monetary_cost']:.4f}" if "monetary_cost" in plan else ""),
        *plan["notes"],
    ]
    misses = []
    for device in plan["devices"]:
        name, delay_s, energy_j = device["name"], device["delay_s"], device["energy_j"]
        rows = [["  task", "on", "GHz", "start_s", "finish_s"]] + [
            [
                f"  {task['name']}",
                task["on"],
                f"{task['cpu_hz'] / 1e9:.2f}",
                f"{task['start_s']:.4f}",
                f"{task['finish_s']:.4f}",
            ]
            for task in device["tasks"]
        ]
        lines += ["", f"{name}: {delay_s:.3f} s, {energy_j:.3f} J", format_table(rows)]
        if not device["meets_deadline"]:
            misses.append(
                f"{name} misses its deadline: {delay_s:.3f} s > {device['deadline_s']:.3g} s"
            )
        if not device["meets_budget"]:
            misses.append(
                f"{name} misses its budget: {energy_j:.3f} J > {device['energy_budget_j']:.3g} J"
            )
    return "\n".join(
        [*lines, "", *(misses or ["Every application meets its deadline and budget."])]
    )
