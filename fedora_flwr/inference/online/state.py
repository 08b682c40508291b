"""The part of the scheduler's state that is held in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from fedora_flwr.inference.online.jobs import Job, ResourceKey
from fedora_flwr.inference.online.topology import DEVICE_RESOURCES, Interval, Topology


@dataclass
class Counters:
    now_s: float = 0.0
    is_clock_set: bool = False
    arrival_count: int = 0  # the next job's sequence number; rejected arrivals count
    first_sequence: int = 0  # earlier jobs have times of a clock that has been reset
    generated_id_count: int = 0
    rejected_count: int = 0
    finished_count: int = 0
    missed_count: int = 0
    offered_load: float = 0.0  # just after the last admitted arrival
    last_arrival_s: float = 0.0


@dataclass
class SiteState:
    """An operation edits a copy, which replaces the original once it is committed."""

    counters: Counters
    topology: Topology
    jobs: dict[int, Job]  # by sequence number: those that still hold a reservation

    @property
    def now_s(self) -> float:
        return self.counters.now_s

    def copy(self) -> SiteState:
        servers, devices = dict(self.topology.servers), dict(self.topology.devices)
        topology = Topology(servers, devices, self.topology.subchannels)
        return SiteState(replace(self.counters), topology, dict(self.jobs))

    def put_job(self, job: Job) -> None:
        self.jobs[job.sequence] = job

    def is_open(self, job: Job) -> bool:
        return job.sequence >= self.counters.first_sequence and job.is_open(self.now_s)

    def list_admitted_jobs(self) -> list[Job]:
        return [job for job in self.jobs.values() if job.status == "admitted" and self.is_open(job)]

    def _iterate_site_reservations(self, key: ResourceKey) -> Iterator[Interval]:
        """What the site file reserves on a resource."""
        resource, owner = key
        if resource == "server":
            if server := self.topology.servers.get(owner):
                yield from server.reserved
        elif resource in DEVICE_RESOURCES and (device := self.topology.devices.get(owner)):
            yield from (each._replace(share=1.0) for each in device.reserved[resource])
            if busy_until_s := device.settings.get(f"{resource}_busy_until_s"):
                yield Interval(0.0, busy_until_s, 1.0)

    def collect_reservations(
        self, keys: Iterable[ResourceKey], after_s: float, include_planned: bool = True
    ) -> dict[ResourceKey, list[Interval]]:
        """What the site file and the jobs reserve on these resources beyond `after_s`."""
        excluded_states = ("dropped",) if include_planned else ("dropped", "planned")
        reservations = {
            key: [each for each in self._iterate_site_reservations(key) if each.finish_s > after_s]
            for key in keys
        }
        for job in self.jobs.values():
            for each in job.activities:
                if each.finish_s <= after_s or each.state in excluded_states:
                    continue
                for key, share in job.list_uses(each):
                    if key in reservations:
                        end_s = job.get_use_end_s(each)
                        reservations[key].append(Interval(each.start_s, end_s, share))
        return reservations
