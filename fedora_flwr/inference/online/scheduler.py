"""The scheduler's operations. Each is one transaction."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic_core import to_json

from envs.common.errors import InputError
from envs.common.fields import NonNegativeFloat, PositiveFloat, validate_model
from envs.offloading.plan import Plan
from envs.readers import to_native
from fedora_flwr.inference.online import admission, clock, feedback, retiming
from fedora_flwr.inference.online.applications import ApplicationLoader
from fedora_flwr.inference.online.jobs import Job, format_plan
from fedora_flwr.inference.online.learning import Estimator
from fedora_flwr.inference.online.operations import Amount, Id, register_operation
from fedora_flwr.inference.online.options import SchedulerOptions
from fedora_flwr.inference.online.state import SiteState
from fedora_flwr.inference.online.store import IN_MEMORY, StateStore
from fedora_flwr.inference.online.topology import LINKS, read_topology
from fedora_flwr.inference.policy import Policy, load_policy

MAX_OPEN_JOBS = 10_000


class Changes(NamedTuple):
    broken: list[str]  # plans that cannot run; they are withdrawn, and may be submitted again
    delayed: list[str]  # plans in which something now ends later; `get_plan` has the new times


class Revisions(NamedTuple):
    changed: list[Plan]  # plans whose times differ from those that `report` last returned
    broken: list[str]


class Scheduler:
    """Plans each arrival around earlier ones. `site` is a scenario whose devices need no `app`.

    `state` is a SQLite file, and `options` are the fields of `SchedulerOptions`. Times are seconds
    on the caller's clock. A call that raises changes nothing. Threads may share a scheduler.
    """

    def __init__(
        self,
        policy: Policy | str | Path,
        site: str | Path | Mapping[str, Any],
        state: str | Path = IN_MEMORY,
        **options: float,
    ) -> None:
        self.options = validate_model(SchedulerOptions, options)
        self.policy = policy if isinstance(policy, Policy) else load_policy(policy)
        declared = read_topology(site)
        self._lock, self._loader = threading.RLock(), ApplicationLoader()
        self._store = StateStore(state)
        self._estimator = Estimator(self._store.connection)
        try:
            self.state, previously_declared = self._store.load_state()
            with self._edit_state() as edited:
                if declared != previously_declared:
                    edited.topology.apply_edits(previously_declared, declared)
                    self._store.save_site_file(declared)
                    retiming.adapt_to_topology(edited, list(edited.topology.devices))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Release the state file. Every change has been committed already."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def now_s(self) -> float:
        return self.state.now_s

    @property
    def active(self) -> list[str]:
        """The ids of the applications that are admitted and not yet finished."""
        return [job.id for job in self.state.list_admitted_jobs()]

    @register_operation
    def submit(
        self,
        app: Any,
        device: str,
        at_s: NonNegativeFloat,
        id: Id | None = None,
        deadline_s: PositiveFloat | None = None,
        energy_budget_j: PositiveFloat | None = None,
        search_ms: NonNegativeFloat = 0,
        *,
        dry_run: bool = False,
        reject_late: bool = False,
    ) -> Plan:
        """Plan an application that arrives now, and reserve its resources."""
        if search_ms > self.options.max_search_ms:
            raise InputError(
                f"search_ms ({search_ms:g}) exceeds max_search_ms ({self.options.max_search_ms:g})"
            )
        with self._lock:
            app = self._loader.load_application(app, self.policy.settings.workload.units)
            content = to_native(app), device, deadline_s, energy_budget_j, float(search_ms)
            digest = hashlib.blake2b(to_json(content), digest_size=16).hexdigest()
            if id is not None and (repeated := self._find_repeated_job(id, digest, at_s)):
                return format_plan(repeated)
            with self._edit_state(at_s, dry_run=dry_run) as state:
                defaults, confidence = self.policy.settings.site, self.options.confidence
                arrival = admission.describe_arrival(
                    state, app, device, defaults, deadline_s, energy_budget_j
                )
                plan = partial(self.policy.plan, search_ms=search_ms)
                job = admission.plan_job(state, self._estimator, plan, app, arrival, confidence)
                job = replace(job, request_digest=digest, requested_at_s=at_s)
                state.counters.arrival_count += 1
                if reject_late and job.promised_delay_s > job.arrival.deadline_s:
                    state.counters.rejected_count += 1
                    return format_plan(job) | {"id": id, "status": "rejected"}
                if dry_run:
                    return format_plan(job) | {"id": id, "status": "proposed"}
                return format_plan(self._admit_job(state, job, id))

    @register_operation
    def get_plan(self, id: Id) -> Plan:
        """The current plan of an application, also after its end."""
        with self._lock, self._store.begin_transaction():
            return format_plan(self._get_job(id))

    @register_operation
    def cancel(self, id: Id, at_s: NonNegativeFloat) -> bool:
        """Free what the application has not started. False if it is not active."""
        with self._edit_state(at_s) as state:
            for job in state.list_admitted_jobs():
                if job.id == id:
                    state.put_job(job.withdraw("cancelled", state.now_s))
                    return True
            return False

    @register_operation
    def report(
        self,
        id: Id,
        event: feedback.Event,
        at_s: NonNegativeFloat,
        *,
        task: str | None = None,
        data: str | None = None,
        producer: str | None = None,
        target: str | None = None,
        start_s: NonNegativeFloat | None = None,
        cycles: Amount | None = None,
        output_bytes: Amount | dict[str, Amount] | None = None,
        size_bytes: Amount | None = None,
        retry: bool = True,
    ) -> Revisions:
        """A task, or the transfer of a data item, has started, finished or failed at `at_s`."""
        measurements = feedback.Measurements(start_s, cycles, output_bytes, size_bytes)
        # A late report is accepted: refusing a finish would leave its resource reserved.
        with self._lock, self._edit_state(max(at_s, self.now_s), extend_overdue=False) as state:
            job = self._get_job(id)
            if at_s < job.arrival.release_s - self.options.max_skew_s:
                raise InputError(
                    f"at_s ({at_s}) is before the release of {id!r} ({job.arrival.release_s}), "
                    f"beyond max_skew_s ({self.options.max_skew_s:g})"
                )
            before = self.state.jobs | {job.sequence: job}
            index = feedback.find_activity(job, task, data, producer, target)
            feedback.check_measurements(event, task is not None, at_s, measurements)
            at_s = max(at_s, job.arrival.release_s)
            if event == "started":
                feedback.record_start(state, job, index, at_s)
            elif event == "finished":
                feedback.record_finish(state, self._estimator, job, index, at_s, measurements)
            else:
                feedback.record_failure(state, job, index, at_s, retry)
            retiming.extend_overdue_activities(state, self.options.report_timeout_s)
            retiming.retime_jobs(state, allow_earlier=True)
            retiming.withdraw_unrunnable_jobs(state)
            admission.check_duration(state.jobs.get(job.sequence, job).finish_s - state.now_s)
            revised = [each for each in state.jobs.values() if each.is_revision_unsent]
            for each in revised:
                state.put_job(replace(each, is_revision_unsent=False))
            changed = [format_plan(each) for each in revised if each.status == "admitted"]
            return Revisions(changed, _list_broken_ids(before, state))

    @register_operation
    def set_links(
        self, device: str, at_s: NonNegativeFloat, uplink_bps: Any = None, downlink_bps: Any = None
    ) -> Changes:
        """Set a device's rates: one for all servers, a list, or a map of the changed ones."""
        with self._edit_state(at_s) as state:
            state.topology.get_device(device)
            for direction, rates in zip(LINKS, (uplink_bps, downlink_bps), strict=True):
                if rates is not None:
                    state.topology.set_rates(device, direction, rates)
            return self._apply_topology_change(state, [device])

    @register_operation
    def server_down(self, server: str, at_s: NonNegativeFloat) -> Changes:
        """Take a server out of service. Plans that still need it are broken."""
        return self._set_server_down(server, at_s, is_down=True)

    @register_operation
    def server_up(self, server: str, at_s: NonNegativeFloat) -> Changes:
        """Put a server back in service."""
        return self._set_server_down(server, at_s, is_down=False)

    @register_operation
    def add_server(
        self,
        server: str,
        at_s: NonNegativeFloat,
        uplink_bps: NonNegativeFloat | dict[str, NonNegativeFloat] | None = None,
        downlink_bps: NonNegativeFloat | dict[str, NonNegativeFloat] | None = None,
        cpu_hz: PositiveFloat | None = None,
        backhaul_bps: PositiveFloat | None = None,
        backhaul_latency_s: NonNegativeFloat = 0.0,
        price_per_s: NonNegativeFloat = 0.0,
        cloud: bool = False,
    ) -> Changes:
        """Add a server. Rates are one for all devices, or a map of those that can reach it.

        A cloud takes no rates, and any other server needs both.
        """
        entry = {"name": server, "backhaul_bps": backhaul_bps, "price_per_s": price_per_s}
        entry |= {"backhaul_latency_s": backhaul_latency_s, "cloud": cloud}
        entry |= {"cpu_hz": cpu_hz} if cpu_hz else {}
        with self._edit_state(at_s) as state:
            state.topology.add_server(entry, uplink_bps, downlink_bps)
            self._check_policy(state, self.policy)
            return self._apply_topology_change(state)

    @register_operation
    def remove_server(self, server: str, at_s: NonNegativeFloat) -> Changes:
        """Remove a server and its links. Plans that still need it are broken."""
        with self._edit_state(at_s) as state:
            state.topology.get_server(server)
            if state.topology.list_edge_servers() == [server]:
                raise InputError(f"{server!r} is the last server with a radio; use server_down")
            state.topology.remove_server(server)
            self._check_policy(state, self.policy)
            return self._apply_topology_change(state)

    @register_operation
    def add_device(
        self,
        device: str,
        at_s: NonNegativeFloat,
        uplink_bps: Any,
        downlink_bps: Any,
        cpu_hz: PositiveFloat | None = None,
        kappa: PositiveFloat | None = None,
        tx_power_w: PositiveFloat | None = None,
        deadline_s: PositiveFloat | None = None,
        energy_budget_j: PositiveFloat | None = None,
    ) -> Changes:
        """Add a device, with the keys that it would have in the site file."""
        entry = {"name": device, "uplink_bps": uplink_bps, "downlink_bps": downlink_bps}
        entry |= {"cpu_hz": cpu_hz, "kappa": kappa, "tx_power_w": tx_power_w}
        entry |= {"deadline_s": deadline_s, "energy_budget_j": energy_budget_j}
        with self._edit_state(at_s) as state:
            state.topology.add_device(entry)
            return self._apply_topology_change(state)

    @register_operation
    def remove_device(self, device: str, at_s: NonNegativeFloat) -> Changes:
        """Remove a device. Its active plans are broken."""
        with self._edit_state(at_s) as state:
            state.topology.get_device(device)
            del state.topology.devices[device]
            return self._apply_topology_change(state)

    @register_operation
    def get_site(self) -> dict[str, Any]:
        """The current servers and devices, with the link rates that plans use."""
        state = self.state
        return state.topology.describe(state.now_s)

    @register_operation
    def reset_clock(self, at_s: NonNegativeFloat) -> Changes:
        """Set the clock to any time. Active plans are broken, and all ids are forgotten."""
        clock.check_time_range(at_s)
        with self._edit_state() as state:
            for job in state.list_admitted_jobs():
                state.put_job(job.withdraw("broken", state.now_s))
            counters = state.counters
            counters.first_sequence = counters.arrival_count
            counters.now_s, counters.is_clock_set, counters.last_arrival_s = at_s, True, at_s
            return Changes(_list_broken_ids(self.state.jobs, state), [])

    @register_operation
    def reset_estimates(self, app: str | None = None) -> None:
        """Forget the measured cycles and sizes of the application named `app`, or of all."""
        with self._edit_state():
            self._estimator.reset(app)

    def set_policy(self, policy: Policy) -> None:
        """Use `policy` from now on, if it can plan for this site."""
        with self._lock:
            self._check_policy(self.state, policy)
            self.policy = policy

    @contextmanager
    def _edit_state(
        self, at_s: float | None = None, *, dry_run: bool = False, extend_overdue: bool = True
    ) -> Iterator[SiteState]:
        """A copy of the state, advanced to `at_s`. It is committed unless the block raises."""
        with self._lock:
            state = self.state.copy()
            with self._store.begin_transaction():
                if at_s is not None:
                    self._check_time(at_s)
                    state.counters.now_s, state.counters.is_clock_set = max(at_s, self.now_s), True
                timeout_s = self.options.report_timeout_s
                if extend_overdue and retiming.extend_overdue_activities(state, timeout_s):
                    retiming.retime_jobs(state, allow_earlier=False)
                yield state
                if dry_run:
                    return
                ended = [job for job in state.jobs.values() if not state.is_open(job)]
                for job in ended:
                    feedback.record_outcome(state, self._estimator, job)
                self._store.save_changes(self.state, state)
            for job in ended:
                del state.jobs[job.sequence]
            self.state = state

    def _check_time(self, at_s: float) -> None:
        clock.check_time(at_s, self.state.counters, self.options, self._describe_state_file())

    def _describe_state_file(self) -> str:
        if self._store.path is None:
            return ""
        return f" (the state is kept in {self._store.path}; for a simulation use --state :memory:)"

    def _find_job(self, id: str) -> Job | None:
        sequence = self._store.find_sequence(id)
        if sequence is None or sequence < self.state.counters.first_sequence:
            return None
        return self.state.jobs.get(sequence) or self._store.load_job(sequence)

    def _get_job(self, id: str) -> Job:
        if (job := self._find_job(id)) is None:
            raise InputError(f"unknown application id {id!r}")
        return job

    def _find_repeated_job(self, id: str, digest: str, at_s: float) -> Job | None:
        """The id of an ended job is free again, except for a retry of the very same request."""
        with self._store.begin_transaction():
            job = self._find_job(id)
        if job is None or job.status != "admitted":
            return None
        if job.request_digest == digest and job.requested_at_s == at_s:
            return job
        self._check_time(at_s)
        if not job.is_open(max(at_s, self.now_s)):
            return None
        if job.request_digest != digest:
            raise InputError(
                f"application {id!r} is still running, and was submitted with other content"
                f"{self._describe_state_file()}"
            )
        return job

    def _admit_job(self, state: SiteState, job: Job, id: str | None) -> Job:
        if len(state.jobs) >= MAX_OPEN_JOBS and len(state.list_admitted_jobs()) >= MAX_OPEN_JOBS:
            raise InputError(f"{MAX_OPEN_JOBS:,} applications are active, which is the limit")
        while id is None:
            state.counters.generated_id_count += 1
            candidate = f"app-{state.counters.generated_id_count}"
            id = candidate if self._store.find_sequence(candidate) is None else None
        for earlier in [each for each in state.jobs.values() if each.id == id]:
            state.put_job(earlier.stop_awaiting_reports(earlier.started))  # reports go to `job`
        admission.add_offered_load(state, sum(job.work.cycles))
        job = replace(job, id=id)
        state.put_job(job)
        return job

    def _set_server_down(self, server: str, at_s: float, is_down: bool) -> Changes:
        with self._edit_state(at_s) as state:
            record = state.topology.get_server(server)
            state.topology.servers[server] = replace(record, is_down=is_down)
            return self._apply_topology_change(state)

    def _apply_topology_change(self, state: SiteState, devices: list[str] | None = None) -> Changes:
        """`devices` are those whose links have changed."""
        retiming.adapt_to_topology(state, devices or [])
        delayed = [
            job.id
            for job in state.list_admitted_jobs()
            if job.is_later_than(self.state.jobs[job.sequence])
        ]
        return Changes(_list_broken_ids(self.state.jobs, state), delayed)

    @staticmethod
    def _check_policy(state: SiteState, policy: Policy) -> None:
        """Plan one task, which also loads the compiled code ahead of the first request."""
        policy.plan(admission.build_probe_scenario(state), search_ms=0.001)


def _list_broken_ids(before: Mapping[int, Job], state: SiteState) -> list[str]:
    return [
        job.id
        for sequence, job in state.jobs.items()
        if job.status == "broken" and before[sequence].status == "admitted"
    ]
