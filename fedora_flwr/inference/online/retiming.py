"""Keeps the schedule feasible when durations or resources change. Placements never change."""

from collections import Counter
from itertools import chain

import numpy as np

from envs.offloading.simulator.state import LOAD_SEGMENT
from envs.offloading.simulator.timeline import find_earliest_gap, reserve_capacity
from fedora_flwr.inference.online.jobs import Activity, Job, ResourceKey, Uses
from fedora_flwr.inference.online.state import SiteState
from fedora_flwr.inference.online.topology import Topology

OVERRUN_EXTENSION = 0.25  # an overdue activity's assumed remaining time, per elapsed time
_ROUND_DOWN = 1 - 1e-12  # so that start + (finish - start) never exceeds finish


class Timeline:
    """The load of one resource over time."""

    def __init__(self, max_reservation_count: int) -> None:
        self._segments = np.zeros(2 * max_reservation_count + 1, LOAD_SEGMENT)
        self._segment_count = 1

    def find_start(self, ready_s: float, duration_s: float, share: float) -> float:
        return find_earliest_gap(self._segments, self._segment_count, ready_s, duration_s, share)

    def reserve(self, start_s: float, finish_s: float, share: float) -> None:
        self._segment_count = reserve_capacity(
            self._segments, self._segment_count, start_s, finish_s, share
        )


def retime_jobs(state: SiteState, allow_earlier: bool) -> None:
    """Move every planned activity to its earliest feasible start, in the order of their starts.

    This is the serial schedule generation scheme: it delays nothing while the current schedule is
    feasible. An activity whose start has passed stays there, unless it cannot have started then.
    """
    now_s = state.now_s
    schedules = {sequence: list(job.activities) for sequence, job in state.jobs.items()}
    queue = sorted(chain.from_iterable(map(_list_movable, state.jobs.values())))
    if not queue:
        return
    timelines = _build_timelines(state, queue)
    for _, sequence, index, uses in queue:
        job, activities = state.jobs[sequence], schedules[sequence]
        activity = activities[index]
        ready_s = max([activities[each].finish_s for each in activity.predecessors], default=0.0)
        start_s, end_s = activity.start_s, job.get_use_end_s(activity)
        is_under_way = (
            ready_s <= start_s < now_s
            and _find_start(timelines, uses, start_s, (end_s - start_s) * _ROUND_DOWN) == start_s
        )
        if not is_under_way:
            earliest_s = max(ready_s, now_s, 0.0 if allow_earlier else start_s)
            busy_s = job.get_busy_s(activity)
            start_s = _find_start(timelines, uses, earliest_s, busy_s)
            end_s = start_s + busy_s
            if (start_s, end_s + activity.latency_s) != (activity.start_s, activity.finish_s):
                activities[index] = job.move_activity(activity, start_s)
        for key, share in uses:
            timelines[key].reserve(start_s, end_s, share)
    for sequence, activities in schedules.items():
        state.put_job(state.jobs[sequence].revise(activities))


def extend_overdue_activities(state: SiteState, report_timeout_s: float) -> bool:
    """Extend what has started and is past its planned finish. Returns whether anything was."""
    now_s, is_any_extended = state.now_s, False
    for job in list(state.jobs.values()):
        overdue = [index for index in job.started if job.activities[index].finish_s < now_s]
        if not overdue:
            continue
        activities, timed_out = list(job.activities), []
        for index in overdue:
            activity = activities[index]
            elapsed_s = now_s - activity.start_s
            if elapsed_s > job.get_busy_s(activity) + activity.latency_s + report_timeout_s:
                timed_out.append(index)
            else:
                finish_s = now_s + OVERRUN_EXTENSION * elapsed_s
                activities[index] = activity._replace(finish_s=finish_s)
        job = job.revise(activities).stop_awaiting_reports(timed_out)
        if timed_out and job.status == "admitted":
            job = job.withdraw("broken", now_s)
        state.put_job(job)
        is_any_extended |= len(timed_out) < len(overdue)
    return is_any_extended


def update_transfer_rates(state: SiteState, device: str) -> None:
    """Stretch or shorten the device's unfinished transfers to its links' current rates."""
    now_s, record = state.now_s, state.topology.devices[device]
    for job in [job for job in state.jobs.values() if job.arrival.device == device]:
        activities = list(job.activities)
        for index, each in enumerate(activities):
            if not each.is_on_radio or each.finish_s <= now_s or each.state == "dropped":
                continue
            rate = record.get_link(each.resource, each.server).get_rate(now_s)
            if rate in (0, each.rate):
                continue
            if each.start_s < now_s:
                finish_s = now_s + (each.finish_s - now_s) * each.rate / rate
            else:
                finish_s = each.start_s + job.get_amount(each) / rate
            activities[index] = each._replace(rate=rate, finish_s=finish_s)
        state.put_job(job.revise(activities))


def withdraw_unrunnable_jobs(state: SiteState) -> None:
    """Withdraw the jobs that still need a server, device or link that is gone."""
    now_s = state.now_s
    for job in list(state.jobs.values()):
        lost = [
            index
            for index, each in enumerate(job.activities)
            if each.is_unfinished(now_s) and not _is_available(state.topology, job, each)
        ]
        if lost and job.status == "admitted":
            job = job.withdraw("broken", now_s)
        if lost:
            state.put_job(job.stop_awaiting_reports(set(lost) & set(job.started)))


def adapt_to_topology(state: SiteState, devices: list[str]) -> None:
    """`devices` are those whose links may have changed."""
    withdraw_unrunnable_jobs(state)
    for device in devices:
        update_transfer_rates(state, device)
    if devices:
        retime_jobs(state, allow_earlier=False)
        withdraw_unrunnable_jobs(state)


def _is_available(topology: Topology, job: Job, activity: Activity) -> bool:
    device = topology.devices.get(job.arrival.device)
    if device is None:
        return False
    if activity.resource == "cpu":
        return True
    if activity.resource == "backhaul":
        return topology.is_up(activity.source_server) and topology.is_up(activity.server)
    return topology.is_up(activity.server) and (
        activity.is_task or device.get_link(activity.resource, activity.server).declared_bps > 0
    )


def _find_start(
    timelines: dict[ResourceKey, Timeline], uses: Uses, start_s: float, duration_s: float
) -> float:
    """The first time from `start_s` on at which every resource of `uses` has its share free."""
    while True:
        candidate_s = start_s
        for key, share in uses:
            start_s = timelines[key].find_start(start_s, duration_s, share)
        if start_s == candidate_s or len(uses) == 1:
            return start_s


def _list_movable(job: Job) -> list[tuple[float, int, int, Uses]]:
    """Sort keys. Each is at least its predecessors', so the sorted order is topological."""
    priorities = [0.0] * len(job.activities)
    movable = []
    for index, each in enumerate(job.activities):
        if each.state == "planned":
            priorities[index] = max([each.start_s, *(priorities[i] for i in each.predecessors)])
            movable.append((priorities[index], job.sequence, index, job.list_uses(each)))
    return movable


def _build_timelines(
    state: SiteState, queue: list[tuple[float, int, int, Uses]]
) -> dict[ResourceKey, Timeline]:
    """The resources that `queue` uses, with all that cannot move reserved."""
    counts = Counter(key for *_, uses in queue for key, _ in uses)
    fixed = state.collect_reservations(counts, min(queue[0][0], state.now_s), include_planned=False)
    timelines = {key: Timeline(count + len(fixed[key])) for key, count in counts.items()}
    for key, intervals in fixed.items():
        for interval in intervals:
            timelines[key].reserve(*interval)
    return timelines
