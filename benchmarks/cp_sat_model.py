"""A scenario as an OR-Tools CP-SAT model: idle resources, full server shares, a few local shares.

Durations are rounded down to ticks, so the solver's bound is valid for exact durations too.
The solver may order tasks and transfers freely, which no list scheduler can.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import mean
from typing import Any, NamedTuple

from ortools.sat.python import cp_model

from envs.model.application import LOCAL, Item
from envs.model.scenario import Device, Scenario
from envs.model.settings import SiteSettings
from envs.offloading.plan import Plan
from envs.offloading.simulator.packing import DEADLINE_S, ENERGY_BUDGET_J

TICKS_PER_S = 100_000
UNITS_PER_J = 1_000_000
HORIZON = int(DEADLINE_S * TICKS_PER_S)


class Mode(NamedTuple):
    """One way to run an activity. `entry` holds the keys that identify it in a plan."""

    is_chosen: cp_model.IntVar
    resource: str
    duration_s: float
    energy_j: float
    entry: dict[str, Any]


@dataclass(eq=False)
class Activity:
    """A task, which takes exactly one of its modes, or a transfer, which takes at most one."""

    device: str
    kind: str  # the list of a device's plan that holds it: "tasks" or "transfers"
    start: cp_model.IntVar
    end: cp_model.IntVar
    modes: list[Mode] = field(default_factory=list)
    # Each applies only if all of its literals are true.
    predecessors: list[tuple[Activity, list[Any]]] = field(default_factory=list)
    is_local: Any = None  # a task's literal

    def sum_modes(self, placement: str) -> Any:
        return sum(mode.is_chosen for mode in self.modes if mode.entry["on"] == placement)


class ScheduleModel:
    """For the scenarios of `generate_scenario`, whose devices take the site's default values."""

    def __init__(self, scenario: Scenario, site: SiteSettings, levels: Sequence[float]) -> None:
        self.scenario, self.site, self.levels = scenario, site, levels
        self.model = cp_model.CpModel()
        self.activities: list[Activity] = []
        self.intervals: dict[str, list[cp_model.IntervalVar]] = defaultdict(list)
        self.delays: dict[str, cp_model.IntVar] = {}
        costs = [self._add_device(device) for device in scenario.devices]
        for intervals in self.intervals.values():
            self.model.add_no_overlap(intervals)
        self.model.minimize(sum(costs) * (1 / len(costs)))

    def add_hint(self, plan: Plan) -> None:
        """Hint every variable, so that `plan` is the solver's first solution."""
        devices = {device["name"]: device for device in plan["devices"]}
        for name, delay in self.delays.items():
            self.model.add_hint(delay, int(devices[name]["delay_s"] * TICKS_PER_S))
        for activity in self.activities:
            start = end = 0
            for mode in activity.modes:
                entries = devices[activity.device][activity.kind]
                entry = next((each for each in entries if mode.entry.items() <= each.items()), None)
                self.model.add_hint(mode.is_chosen, entry is not None)
                if entry:
                    start = int(entry["start_s"] * TICKS_PER_S)
                    end = start + int(mode.duration_s * TICKS_PER_S)
                    if activity.kind == "tasks":
                        self.model.add_hint(activity.is_local, entry["on"] == LOCAL)
            self.model.add_hint(activity.start, start)
            self.model.add_hint(activity.end, end)

    def build_plan(self, solver: cp_model.CpSolver) -> Plan:
        """Return the solution with exact durations, in the solver's order on every resource."""
        devices: dict[str, dict[str, Any]] = {
            name: {"name": name, "delay_s": 0.0, "energy_j": 0.0, "tasks": [], "transfers": []}
            for name in self.delays
        }
        finish_s: dict[Activity | str, float] = defaultdict(float)
        for activity in sorted(self.activities, key=lambda each: solver.value(each.start)):
            for mode in (mode for mode in activity.modes if solver.value(mode.is_chosen)):
                predecessors = [
                    predecessor
                    for predecessor, conditions in activity.predecessors
                    if all(map(solver.boolean_value, conditions))
                ]
                start_s = max(finish_s[key] for key in (mode.resource, *predecessors))
                end_s = finish_s[activity] = finish_s[mode.resource] = start_s + mode.duration_s
                device = devices[activity.device]
                device[activity.kind].append(mode.entry | {"start_s": start_s, "finish_s": end_s})
                device["delay_s"] = max(device["delay_s"], end_s)
                device["energy_j"] += mode.energy_j
        delay_s = mean(device["delay_s"] for device in devices.values())
        energy_j = mean(device["energy_j"] for device in devices.values())
        return {
            "cost": self.site.delay_weight * delay_s + self.site.energy_weight * energy_j,
            "delay_s": delay_s,
            "energy_j": energy_j,
            "devices": list(devices.values()),
        }

    def _add_device(self, device: Device) -> Any:
        """Add the device's activities and limits, and return its cost."""
        first = len(self.activities)
        tasks = self._add_tasks(device)
        for item in device.app.items:
            self._add_transfers(device, item, tasks)
        delay = self.delays[device.name] = self.model.new_int_var(0, HORIZON, "")
        energy: Any = 0
        for activity in self.activities[first:]:
            self.model.add(delay >= activity.end)
            self.model.add(activity.end == activity.start + _sum_ticks(activity.modes))
            energy += sum(int(m.energy_j * UNITS_PER_J) * m.is_chosen for m in activity.modes)
        self.model.add(energy <= int(ENERGY_BUDGET_J * UNITS_PER_J))
        # Redundant, for a tighter bound: the delay covers the work of the device's processor.
        modes = [mode for task in tasks.values() for mode in task.modes]
        local_modes = [mode for mode in modes if mode.resource == device.name]
        self.model.add(delay >= _sum_ticks(local_modes))
        site = self.site
        return site.delay_weight / TICKS_PER_S * delay + site.energy_weight / UNITS_PER_J * energy

    def _add_tasks(self, device: Device) -> dict[str, Activity]:
        tasks = {task.name: self._add_activity(device, "tasks") for task in device.app.tasks}
        for task in device.app.tasks:
            activity = tasks[task.name]
            for level in self.levels:
                cpu_hz = level * self.site.device_cpu_hz[0]
                energy_j = self.site.kappa[0] * task.cycles * cpu_hz**2
                entry = {"name": task.name, "on": LOCAL, "cpu_hz": cpu_hz}
                self._add_mode(activity, device.name, task.cycles / cpu_hz, energy_j, entry)
            for server in self.scenario.servers if task.after else ():
                entry = {"name": task.name, "on": server.name, "cpu_hz": server.cpu_hz}
                self._add_mode(activity, server.name, task.cycles / server.cpu_hz, 0.0, entry)
            self.model.add_exactly_one(mode.is_chosen for mode in activity.modes)
            activity.is_local = self.model.new_bool_var("")
            self.model.add(activity.is_local == activity.sum_modes(LOCAL))
            for name in task.after:
                self._add_precedence(tasks[name], activity, [])
        return tasks

    def _add_transfers(self, device: Device, item: Item, tasks: dict[str, Activity]) -> None:
        """An item is transferred at most once, and only if the other side needs it."""
        assert item.producer is not None
        producer, readers = tasks[item.producer], [tasks[name] for name in item.consumers]
        transfer, model = self._add_activity(device, "transfers"), self.model
        local_readers = item.result + sum(reader.is_local for reader in readers)
        for index, server in enumerate(self.scenario.servers):
            for direction, rates in (("up", device.uplink_bps), ("down", device.downlink_bps)):
                duration_s, is_upload = 8 * item.size_bytes / rates[index], direction == "up"
                energy_j = is_upload * self.site.device_tx_power_w[0] * duration_s
                entry = {"data": item.name, "from": item.producer}
                entry |= {"direction": direction, "server": server.name}
                link = f"{device.name} {direction}"
                is_chosen = self._add_mode(transfer, link, duration_s, energy_j, entry)
                server_readers = sum(reader.sum_modes(server.name) for reader in readers)
                model.add(is_chosen <= producer.sum_modes(LOCAL if is_upload else server.name))
                model.add(is_chosen <= (server_readers if is_upload else local_readers))
                self._add_precedence(producer, transfer, [is_chosen])
        model.add_at_most_one(mode.is_chosen for mode in transfer.modes)
        is_sent = sum(mode.is_chosen for mode in transfer.modes)
        if item.result:
            model.add(is_sent >= 1 - producer.is_local)
        for reader in readers:
            for sides in (
                [producer.is_local, ~reader.is_local],
                [~producer.is_local, reader.is_local],
            ):
                model.add(is_sent == 1).only_enforce_if(sides)
                self._add_precedence(transfer, reader, sides)

    def _add_activity(self, device: Device, kind: str) -> Activity:
        start, end = (self.model.new_int_var(0, HORIZON, "") for _ in range(2))
        self.activities.append(Activity(device.name, kind, start, end))
        return self.activities[-1]

    def _add_mode(
        self,
        activity: Activity,
        resource: str,
        duration_s: float,
        energy_j: float,
        entry: dict[str, Any],
    ) -> cp_model.IntVar:
        is_chosen, ticks = self.model.new_bool_var(""), int(duration_s * TICKS_PER_S)
        self.intervals[resource].append(
            self.model.new_optional_fixed_size_interval_var(activity.start, ticks, is_chosen, "")
        )
        activity.modes.append(Mode(is_chosen, resource, duration_s, energy_j, entry))
        return is_chosen

    def _add_precedence(self, first: Activity, second: Activity, conditions: list[Any]) -> None:
        self.model.add(second.start >= first.end).only_enforce_if(conditions)
        second.predecessors.append((first, conditions))


def _sum_ticks(modes: list[Mode]) -> Any:
    return sum(int(mode.duration_s * TICKS_PER_S) * mode.is_chosen for mode in modes)
