"""Applies a report of a task's or transfer's start, finish or failure to its job."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from envs.common.errors import InputError
from envs.offloading.workloads.history import Work
from fedora_flwr.inference.online.jobs import Activity, Job
from fedora_flwr.inference.online.learning import Estimator
from fedora_flwr.inference.online.retiming import update_transfer_rates
from fedora_flwr.inference.online.state import SiteState

type Event = Literal["started", "finished", "failed"]

MIN_MEASURED_BYTES = 10_000  # a smaller transfer measures the link's latency, not its rate


class Measurements(NamedTuple):
    """What a report of a finish adds to its time. Any may be missing."""

    start_s: float | None = None
    cycles: float | None = None
    output_bytes: float | Mapping[str, float] | None = None
    size_bytes: float | None = None


def find_activity(
    job: Job, task: str | None, data: str | None, producer: str | None, target: str | None
) -> int:
    """The index of the named task, or of the named item's transfer by radio or to `target`."""
    if (task is None) == (data is None) or (task is not None and target is not None):
        raise InputError("a report names either a task or, for a transfer, its data")
    matches = []
    for index, each in enumerate(job.activities):
        if each.is_task:
            if job.app.tasks[each.source_index].name == task:
                return index
        elif target != (None if each.is_on_radio else each.server):
            continue
        elif (item := job.app.items[each.source_index]).name == data:
            if item.producer == producer:
                return index
            matches.append(index)
    if task is not None:
        raise InputError(f"application {job.id!r} has no task {task!r}")
    if producer is not None or not matches:
        raise InputError(f"the plan of {job.id!r} has no such transfer of data {data!r}")
    if len(matches) > 1:
        raise InputError(f"several transfers carry data {data!r}: give its producer")
    return matches[0]


def check_measurements(
    event: Event, is_task: bool, at_s: float, measurements: Measurements
) -> None:
    allowed = ("start_s", "cycles", "output_bytes") if is_task else ("start_s", "size_bytes")
    for name, value in measurements._asdict().items():
        if value is not None and (event != "finished" or name not in allowed):
            kind = "task" if is_task else "transfer"
            raise InputError(f"{name} does not apply to a {event} {kind}")
    if measurements.start_s is not None and measurements.start_s > at_s:
        raise InputError(f"start_s ({measurements.start_s}) is after at_s ({at_s})")


def record_start(state: SiteState, job: Job, index: int, at_s: float) -> None:
    activity = job.activities[index]
    if activity.state in ("started", "finished"):  # a repeated or reordered report
        return
    started = job.move_activity(activity, at_s)._replace(state="started")
    state.put_job(_replace_activity(job, index, started))


def record_failure(state: SiteState, job: Job, index: int, at_s: float, retry: bool) -> None:
    """With `retry` the activity is planned again where it was; otherwise its job is broken."""
    activity = job.activities[index]
    if activity.state == "finished":
        raise InputError("it has been reported as finished")
    if retry and job.status == "admitted":
        failed = job.move_activity(activity, state.now_s)._replace(state="planned")
        state.put_job(_replace_activity(job, index, failed, at_s))
        return
    job = _replace_activity(job, index, activity._replace(state="dropped"), at_s)
    if job.status == "admitted":
        job = _drop_successors(job).withdraw("broken", state.now_s)
    state.put_job(job)


def record_finish(
    state: SiteState,
    estimator: Estimator,
    job: Job,
    index: int,
    at_s: float,
    measurements: Measurements,
) -> None:
    activity = job.activities[index]
    if activity.state == "finished":  # a repeated report
        return
    start_s = activity.start_s if measurements.start_s is None else measurements.start_s
    start_s = min(max(start_s, job.arrival.release_s), at_s)
    cycles, item_bytes = list(job.work.cycles), list(job.work.item_bytes)
    source_index, duration_s = activity.source_index, at_s - start_s
    sizes = {}
    if activity.is_task:
        task = job.app.tasks[source_index]
        sizes = _match_outputs(job, task.name, measurements.output_bytes)
        # A finish at or before the planned start says nothing about the duration.
        if measurements.cycles is not None or duration_s > 0:
            measured = measurements.cycles
            cycles[source_index] = duration_s * activity.rate if measured is None else measured
            estimator.add_measurement(job.app, task, cycles[source_index])
    elif measurements.size_bytes is not None:
        sizes = {source_index: measurements.size_bytes}
    for item_index, size_bytes in sizes.items():
        estimator.add_measurement(job.app, job.app.items[item_index], size_bytes)
        item_bytes[item_index] = size_bytes

    job = replace(job, work=Work(tuple(cycles), tuple(item_bytes)))
    finished = activity._replace(state="finished", start_s=start_s, finish_s=at_s)
    state.put_job(_replace_activity(job, index, finished))
    if activity.is_on_radio and item_bytes[source_index] >= MIN_MEASURED_BYTES and duration_s > 0:
        _measure_link(state, job, finished)


def record_outcome(state: SiteState, estimator: Estimator, job: Job) -> None:
    """A late report reopens a job, so its outcome may be recorded more than once."""
    if job.status != "admitted":
        return
    if job.planned_delay_s > 0 and any(each.state == "finished" for each in job.activities):
        estimator.add_delay_ratio(job)
    is_missed = job.delay_s > job.arrival.deadline_s or job.counted_as == "missed"
    state.counters.finished_count += job.counted_as is None
    state.counters.missed_count += is_missed and job.counted_as != "missed"
    state.put_job(replace(job, counted_as="missed" if is_missed else "met"))


def _measure_link(state: SiteState, job: Job, transfer: Activity) -> None:
    name = job.arrival.device
    device = state.topology.devices.get(name)
    if device is None or transfer.server not in state.topology.servers:
        return
    link = device.get_link(transfer.resource, transfer.server).add_measurement(
        job.get_amount(transfer), transfer.finish_s - transfer.start_s, state.now_s
    )
    state.topology.devices[name] = device.replace_links(transfer.resource, {transfer.server: link})
    update_transfer_rates(state, name)


def _match_outputs(
    job: Job, task: str, output_bytes: float | Mapping[str, float] | None
) -> dict[int, float]:
    """Bytes by item index."""
    if output_bytes is None:
        return {}
    outputs = {item.name: i for i, item in enumerate(job.app.items) if item.producer == task}
    if not isinstance(output_bytes, Mapping):
        if len(outputs) > 1:
            raise InputError(f"output_bytes: task {task!r} has several outputs; give them by name")
        return dict.fromkeys(outputs.values(), output_bytes)
    for name in output_bytes.keys() - outputs.keys():
        raise InputError(f"output_bytes: task {task!r} has no output {name!r}")
    return {outputs[name]: size_bytes for name, size_bytes in output_bytes.items()}


def _replace_activity(
    job: Job, index: int, activity: Activity, started_by_s: float | None = None
) -> Job:
    """The activity has started, so its ancestors have finished, whether reported or not."""
    activities = list(job.activities)
    activities[index] = activity
    limit_s = activity.start_s if started_by_s is None else started_by_s
    finish_limits = dict.fromkeys(activity.predecessors, limit_s)
    for earlier_index in range(index - 1, -1, -1):
        earlier = activities[earlier_index]
        if earlier_index not in finish_limits or earlier.state == "finished":
            continue
        limit_s = finish_limits[earlier_index]
        finish_s = limit_s if earlier.state == "started" else min(earlier.finish_s, limit_s)
        start_s = min(earlier.start_s, finish_s)
        activities[earlier_index] = earlier._replace(
            state="assumed", start_s=start_s, finish_s=finish_s
        )
        for each in earlier.predecessors:
            finish_limits[each] = min(finish_limits.get(each, start_s), start_s)
    return job.revise(activities)


def _drop_successors(job: Job) -> Job:
    """What depends on a dropped activity cannot have started, whatever its planned time."""
    activities = list(job.activities)
    for index, each in enumerate(activities):
        if each.state == "planned" and any(
            activities[earlier].state == "dropped" for earlier in each.predecessors
        ):
            activities[index] = each._replace(state="dropped")
    return job.revise(activities)
