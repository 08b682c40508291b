"""Executes a scheduler's plans in simulated time, with tasks that run longer than declared."""

import heapq
from collections import Counter
from dataclasses import dataclass
from itertools import count

from live_sites import (
    DEVICE_NAMES,
    DOWNLINK_BPS,
    UPLINK_BPS,
    find_predecessors,
    get_resource_use,
    index_entries,
)


@dataclass
class Execution:
    app: object
    plan: dict  # as admitted
    entries: dict  # of the latest revision
    waiting: dict  # the unfinished predecessors of each activity that has not started
    amounts: dict  # real cycles and bits
    delay_s: float = 0.0

    @property
    def meets_deadline(self):
        return self.delay_s <= self.plan["deadline_s"]


class SimulatedSite:
    """An activity starts at its planned time, or as soon after as its inputs and resource allow.

    A task takes `slowdown` times its declared cycles, times log-normal noise with this `sigma`.
    """

    def __init__(self, scheduler, rng, slowdown=1.5, sigma=0.2, send_reports=True):
        self.scheduler, self.rng, self.send_reports = scheduler, rng, send_reports
        self.slowdown, self.sigma = slowdown, sigma
        self.now_s, self.events, self.event_indices = 0.0, [], count()
        self.executions, self.ready, self.loads = {}, set(), Counter()
        self.after_report = lambda: None

    def run(self, apps, arrival_rate_hz, **submit_arguments):
        """One result per application: its `Execution`, or None if it was rejected."""
        results = []
        for app in apps:
            arrival_s = self.now_s + self.rng.expovariate(arrival_rate_hz)
            self._advance_to(arrival_s)
            device = self.rng.choice(DEVICE_NAMES)
            plan = self.scheduler.submit(app, device, arrival_s, **submit_arguments)
            results.append(self._add_execution(app, plan) if plan["status"] == "admitted" else None)
        self._advance_to(float("inf"))
        assert not any(each.waiting for each in self.executions.values())
        return results

    def _add_execution(self, app, plan):
        amounts = {(item.producer, item.name): 8 * item.size_bytes for item in app.items}
        for task in app.tasks:
            noise = self.rng.lognormvariate(0, self.sigma)
            amounts[task.name] = task.cycles * self.slowdown * noise
        execution = Execution(app, plan, index_entries(plan), find_predecessors(app, plan), amounts)
        self.executions[plan["id"]] = execution
        self.ready |= {(plan["id"], key) for key, keys in execution.waiting.items() if not keys}
        return execution

    def _advance_to(self, time_s):
        while True:
            next_start_s = self._start_due_activities()
            next_finish_s = self.events[0][0] if self.events else float("inf")
            if min(next_start_s, next_finish_s) >= time_s:
                self.now_s = time_s
                return
            self.now_s = min(next_start_s, next_finish_s)
            if next_finish_s <= next_start_s:
                self._finish_activity(*heapq.heappop(self.events)[2:])

    def _start_due_activities(self):
        """Returns the next planned start of an activity whose inputs are ready."""
        while True:
            starts = [
                (self.executions[id].entries[key]["start_s"], id, key) for id, key in self.ready
            ]
            for start_s, id, key in sorted(starts, key=lambda each: (each[0], repr(each))):
                if start_s > self.now_s:
                    return start_s
                if self._try_start_activity(id, key):
                    break  # its report may have changed the plans
            else:
                return float("inf")

    def _try_start_activity(self, id, key):
        execution = self.executions[id]
        entry = execution.entries[key]
        resource, share = get_resource_use(execution.plan, entry)
        if self.loads[resource] + share > 1 + 1e-9:
            return False
        self.loads[resource] += share
        self.ready.remove((id, key))
        del execution.waiting[key]
        rate = entry.get("cpu_hz") or (UPLINK_BPS if entry["direction"] == "up" else DOWNLINK_BPS)
        finish_s = self.now_s + execution.amounts[key] / rate
        heapq.heappush(self.events, (finish_s, next(self.event_indices), id, key))
        self._report_event(id, key, "started")
        return True

    def _finish_activity(self, id, key):
        execution = self.executions[id]
        resource, share = get_resource_use(execution.plan, execution.entries[key])
        self.loads[resource] -= share
        execution.delay_s = self.now_s - execution.plan["release_s"]
        for later, predecessors in execution.waiting.items():
            predecessors.discard(key)
            if not predecessors:
                self.ready.add((id, later))
        self._report_event(id, key, "finished")

    def _report_event(self, id, key, event):
        if not self.send_reports:
            return
        subject = {"task": key} if isinstance(key, str) else {"producer": key[0], "data": key[1]}
        for plan in self.scheduler.report(id, event, self.now_s, **subject).changed:
            self.executions[plan["id"]].entries = index_entries(plan)
        self.after_report()
