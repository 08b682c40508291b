"""A job is a submitted application with its schedule. Both are immutable."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from envs.model.application import LOCAL, Application
from envs.offloading.plan import Plan
from envs.offloading.simulator.dynamics import compute_local_energy
from envs.offloading.workloads.history import Arrival, Work

BACKHAUL_ENDS = ("source", "target")

type Resource = Literal["cpu", "server", "uplink", "downlink", "backhaul"]
# A resource with the name of its device or server, `egress` or `ingress` with that of a server, or
# `cell` with a direction.
type ResourceKey = tuple[str, str]
type Uses = list[tuple[ResourceKey, float]]  # each resource with a share of it
type JobStatus = Literal["admitted", "proposed", "rejected", "cancelled", "broken"]
# planned: may be moved, and is taken to start at `start_s` unless a report contradicts that.
# started, finished: as reported.
# assumed: known or taken to have started, with no report expected; it is never moved or extended.
# dropped: withdrawn before its start.
type ActivityState = Literal["planned", "started", "finished", "assumed", "dropped"]
# A task's name; an item's index, for the radio; or that with a target server, for the backhaul.
type _Node = str | int | tuple[int, str]


class Activity(NamedTuple):
    """A task on a processor, or the transfer of a data item on a link."""

    resource: Resource
    server: str  # where it runs, the other end of its link, or `local`
    source_index: int  # of the application's task or item
    predecessors: tuple[int, ...]  # indices of earlier activities of the job
    share: float
    rate: float  # in Hz or bit/s
    start_s: float
    finish_s: float
    state: ActivityState = "planned"
    source_server: str = ""  # of a transfer on the backhaul, which goes to `server`
    latency_s: float = 0.0

    @property
    def is_task(self) -> bool:
        return self.resource in ("cpu", "server")

    @property
    def is_on_radio(self) -> bool:
        return self.resource in ("uplink", "downlink")

    def is_unfinished(self, now_s: float) -> bool:
        if self.state == "started":
            return True
        return self.finish_s > now_s and self.state != "dropped"


@dataclass(frozen=True)
class Job:
    sequence: int  # the arrival's index at this site
    id: str
    request_digest: str  # of the submitted content, without `at_s`
    requested_at_s: float
    app: Application  # as declared
    arrival: Arrival
    work: Work
    activities: tuple[Activity, ...]  # in topological order
    busy_until_s: dict[str, float]  # the device's three keys of the site file
    has_estimates: bool  # every task had been measured before
    planned_delay_s: float  # at admission
    promised_delay_s: float
    status: JobStatus = "admitted"
    revision: int = 0
    is_revision_unsent: bool = False
    counted_as: Literal["met", "missed"] | None = None

    @cached_property
    def finish_s(self) -> float:
        times = (each.finish_s for each in self.activities if each.state != "dropped")
        return max(times, default=self.arrival.release_s)

    @property
    def delay_s(self) -> float:
        return self.finish_s - self.arrival.release_s

    @cached_property
    def started(self) -> tuple[int, ...]:
        """The indices of the activities that await a report of their end."""
        return tuple(index for index, each in enumerate(self.activities) if each.state == "started")

    def is_open(self, now_s: float) -> bool:
        return self.finish_s > now_s or bool(self.started)

    def is_later_than(self, previous: Job) -> bool:
        """Whether any activity ends later than in that revision."""
        pairs = zip(self.activities, previous.activities, strict=True)
        return self is not previous and any(new.finish_s > old.finish_s for new, old in pairs)

    def list_uses(self, activity: Activity) -> Uses:
        """The resources that the activity occupies, each with its share."""
        arrival, resource, server = self.arrival, activity.resource, activity.server
        if resource == "server":
            is_cloud = arrival.server_networks and arrival.get_network(server).is_cloud
            return [] if is_cloud else [((resource, server), activity.share)]
        if resource == "backhaul":
            return [
                (key, activity.rate / bandwidth)
                for key in (("egress", activity.source_server), ("ingress", server))
                if (bandwidth := arrival.get_network(key[1]).backhaul_bps)
            ]
        uses: Uses = [((resource, arrival.device), 1.0)]
        if arrival.subchannels and activity.is_on_radio:
            uses.append((("cell", resource), 1 / arrival.subchannels))
        return uses

    def get_use_end_s(self, activity: Activity) -> float:
        """A transfer occupies nothing during its latency."""
        if activity.latency_s and activity.state != "started":
            return min(activity.finish_s, activity.start_s + self.get_busy_s(activity))
        return activity.finish_s - activity.latency_s

    def get_busy_s(self, activity: Activity) -> float:
        """The activity's duration without its latency."""
        return self.get_amount(activity) / activity.rate

    def move_activity(self, activity: Activity, start_s: float) -> Activity:
        finish_s = start_s + self.get_busy_s(activity) + activity.latency_s
        return activity._replace(start_s=start_s, finish_s=finish_s)

    def get_amount(self, activity: Activity) -> float:
        """The activity's cycles or bits."""
        if activity.is_task:
            return self.work.cycles[activity.source_index]
        return 8 * self.work.item_bytes[activity.source_index]

    def revise(self, activities: Iterable[Activity]) -> Job:
        """This job with these activities; a new revision if any time differs."""
        revised = tuple(activities)
        if revised == self.activities:
            return self
        if all(
            new.start_s == old.start_s and new.finish_s == old.finish_s
            for new, old in zip(revised, self.activities, strict=True)
        ):
            return replace(self, activities=revised)
        return replace(
            self, activities=revised, revision=self.revision + 1, is_revision_unsent=True
        )

    def withdraw(self, status: JobStatus, now_s: float) -> Job:
        """Free what has not started. The scheduler cannot stop the rest."""
        activities = tuple(
            each._replace(state="assumed" if each.start_s < now_s else "dropped")
            if each.state == "planned"
            else each
            for each in self.activities
        )
        return replace(self, status=status, activities=activities, revision=self.revision + 1)

    def stop_awaiting_reports(self, indices: Iterable[int]) -> Job:
        """These started activities keep their reservations, which are no longer extended."""
        activities = list(self.activities)
        for index in indices:
            activities[index] = activities[index]._replace(state="assumed")
        return self.revise(activities)


def build_activities(app: Application, planned: Plan, arrival: Arrival) -> tuple[Activity, ...]:
    """`planned` is the device's entry of a plan for `app`."""
    task_indices = {task.name: index for index, task in enumerate(app.tasks)}
    item_indices = {(item.producer, item.name): index for index, item in enumerate(app.items)}
    nodes: dict[_Node, tuple[Any, ...]] = {}
    predecessors: dict[_Node, list[_Node]] = {task.name: [] for task in app.tasks}
    for earlier, later in app.dependencies:
        predecessors[later].append(earlier)
    for task in planned["tasks"]:
        resource = "cpu" if task["on"] == LOCAL else "server"
        source = resource, task["on"], task_indices[task["name"]]
        nodes[task["name"]] = source, task["share"], task["cpu_hz"], task
    for transfer in planned["transfers"]:
        index = item_indices[transfer["from"], transfer["data"]]
        is_upload = transfer["direction"] == "up"
        rates = arrival.uplink_bps if is_upload else arrival.downlink_bps
        source = "uplink" if is_upload else "downlink", transfer["server"], index
        nodes[index] = source, 1.0, rates[transfer["server"]], transfer
        predecessors[index] = [] if transfer["from"] is None else [transfer["from"]]
        for consumer in app.items[index].consumers:
            if (nodes[consumer][0][0] == "server") == is_upload:
                predecessors[consumer].append(index)
    for transfer in planned.get("backhaul_transfers", ()):
        index, target = item_indices[transfer["from"], transfer["data"]], transfer["target"]
        bandwidths = (arrival.get_network(transfer[end]).backhaul_bps for end in BACKHAUL_ENDS)
        rate = min(bandwidth or math.inf for bandwidth in bandwidths)
        nodes[index, target] = ("backhaul", target, index), 1.0, rate, transfer
        radio_source = nodes[index][0] if index in nodes else None
        is_uploaded = radio_source and radio_source[0] == "uplink"
        predecessors[index, target] = [index if is_uploaded else transfer["from"]]
        if radio_source == ("downlink", target, index):
            predecessors[index].append((index, target))
        for consumer in app.items[index].consumers:
            if nodes[consumer][0][1] == target:
                predecessors[consumer].append((index, target))

    positions: dict[_Node, int] = {}
    activities: list[Activity] = []
    for node in _sort_topologically(predecessors):
        source, share, rate, entry = nodes[node]
        indices = tuple([positions[each] for each in predecessors[node]])
        positions[node] = len(activities)
        source_server, latency_s = entry.get("source", ""), 0.0
        if source_server:
            latency_s = sum(
                arrival.get_network(entry[end]).backhaul_latency_s for end in BACKHAUL_ENDS
            )
        values = *source, indices, share, rate, entry["start_s"], entry["finish_s"], "planned"
        activities.append(Activity._make((*values, source_server, latency_s)))
    return tuple(activities)


def format_plan(job: Job) -> Plan:
    """The device's entry of a plan, with the keys that docs/live.md adds."""
    arrival, app = job.arrival, job.app
    tasks, transfers, backhaul_transfers, energy_j, monetary_cost = [], [], [], 0.0, 0.0
    for activity in sorted(job.activities, key=lambda each: (each.start_s, each.finish_s)):
        resource, server, index, _, share, rate, start_s, finish_s, state, source, _ = activity
        entry: dict[str, Any]
        if state == "dropped":
            continue
        if activity.is_task:
            entry = {"name": app.tasks[index].name, "on": server, "cpu_hz": rate, "share": share}
            tasks.append(entry)
        elif resource == "backhaul":
            item = app.items[index]
            entry = {"data": item.name, "from": item.producer, "source": source, "target": server}
            backhaul_transfers.append(entry)
        else:
            item, direction = app.items[index], resource.removesuffix("link")
            entry = {"data": item.name, "from": item.producer}
            entry["direction"], entry["server"] = direction, server
            transfers.append(entry)
        entry["start_s"], entry["finish_s"] = start_s, finish_s
        if state in ("started", "finished"):
            entry["reported"] = state
        if resource == "cpu":
            energy_j += compute_local_energy(arrival.kappa, job.work.cycles[index], rate)
        elif resource == "uplink":
            energy_j += arrival.tx_power_w * (finish_s - start_s)  # Eq. 15
        elif resource == "server" and (price := arrival.get_network(server).price_per_s):
            monetary_cost += price * share * job.get_busy_s(activity)
    networks = arrival.server_networks.values()
    has_backhaul = any(each.backhaul_bps or each.backhaul_latency_s for each in networks)
    expected_delay_s = job.delay_s if job.revision else job.promised_delay_s
    return {
        "id": job.id,
        "name": arrival.device,
        "delay_s": job.delay_s,
        "energy_j": energy_j,
        "release_s": arrival.release_s,
        "deadline_s": arrival.deadline_s,
        "energy_budget_j": arrival.energy_budget_j,
        "meets_deadline": expected_delay_s <= arrival.deadline_s,
        "meets_budget": energy_j <= arrival.energy_budget_j,
        **job.busy_until_s,
        "status": job.status,
        "revision": job.revision,
        "promised_delay_s": job.promised_delay_s,
        "tasks": tasks,
        "transfers": transfers,
        **({"backhaul_transfers": backhaul_transfers} if has_backhaul else {}),
        **({"monetary_cost": monetary_cost} if any(each.price_per_s for each in networks) else {}),
    }


def _sort_topologically[Node](predecessors: dict[Node, list[Node]]) -> list[Node]:
    """Kahn's algorithm. `graphlib` takes several times as long, since it also looks for cycles."""
    waiting_counts = {node: len(earlier) for node, earlier in predecessors.items()}
    successors: dict[Node, list[Node]] = {node: [] for node in predecessors}
    for node, earlier_nodes in predecessors.items():
        for earlier in earlier_nodes:
            successors[earlier].append(node)
    order = [node for node, count in waiting_counts.items() if count == 0]
    for node in order:
        for later in successors[node]:
            waiting_counts[later] -= 1
            if waiting_counts[later] == 0:
                order.append(later)
    return order
