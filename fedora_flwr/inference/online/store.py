"""The state file: SQLite in write-ahead mode, with one writing process."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from envs.common.errors import InputError, add_error_context
from envs.offloading.workloads.history import (
    APPLICATION_ID,
    FORMAT_VERSION,
    check_state_format,
    decode_application,
)
from envs.readers import to_native
from fedora_flwr.inference.online.jobs import Job
from fedora_flwr.inference.online.state import Counters, SiteState
from fedora_flwr.inference.online.topology import DeviceRecord, ServerRecord, Topology

IN_MEMORY = ":memory:"
# Ended jobs are deleted, oldest first, beyond either limit.
MAX_FILE_JOBS, MAX_FILE_BYTES = 10_000, 256_000_000
MAX_MEMORY_JOBS, MAX_MEMORY_BYTES = 1_000, 32_000_000

_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE site (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
CREATE TABLE devices (name TEXT PRIMARY KEY, record TEXT);
CREATE TABLE arrivals (sequence INTEGER PRIMARY KEY, id TEXT, arrival TEXT, application TEXT);
CREATE INDEX arrivals_by_id ON arrivals (id);
CREATE TABLE jobs (
    sequence INTEGER PRIMARY KEY, is_open INTEGER, status TEXT, work TEXT, record TEXT
);
CREATE TABLE estimates (
    app BLOB, subject BLOB, declared REAL, measured REAL, sample_count INTEGER,
    UNIQUE (app, subject)
);
CREATE TABLE first_runs (ratio REAL);
CREATE TABLE delay_ratios (sequence INTEGER PRIMARY KEY, has_estimates INTEGER, ratio REAL);
CREATE VIEW history AS SELECT sequence, arrival, application, work
    FROM arrivals JOIN jobs USING (sequence) WHERE status = 'admitted';
COMMIT;
"""
_SELECT_JOBS = "SELECT application, arrival, work, record FROM arrivals JOIN jobs USING (sequence)"
_RECORD_FIELDS = [
    name for name in Job.__dataclass_fields__ if name not in ("app", "arrival", "work")
]
_JOB, _COUNTERS, _DEVICE = TypeAdapter(Job), TypeAdapter(Counters), TypeAdapter(DeviceRecord)
_SERVERS, _TOPOLOGY = TypeAdapter(dict[str, ServerRecord]), TypeAdapter(Topology)


class StorageError(OSError):
    """The state file could not be read or written. The operation had no effect."""


class StateStore:
    def __init__(self, path: str | Path) -> None:
        self.path = None if str(path) == IN_MEMORY else Path(path).expanduser().resolve()
        self._max_jobs = MAX_FILE_JOBS if self.path else MAX_MEMORY_JOBS
        self._max_bytes = MAX_FILE_BYTES if self.path else MAX_MEMORY_BYTES
        with ExitStack() as stack, self._explain_damage():
            if self.path:
                stack.enter_context(_lock_state_file(self.path))
            self.connection = sqlite3.connect(
                self.path or IN_MEMORY, autocommit=True, check_same_thread=False
            )
            stack.enter_context(closing(self.connection))
            if self._get_pragma("schema_version") == 0:
                self.connection.executescript(_SCHEMA)
            check_state_format(self.connection)
            self.connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                # A checkpoint delays its request; at this size fewer than 1% have one.
                "PRAGMA wal_autocheckpoint = 1900; PRAGMA journal_size_limit = 8000000"
            )
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        try:
            self.connection.execute("BEGIN")
            try:
                yield
                self.connection.execute("COMMIT")
            finally:
                if self.connection.in_transaction:
                    self.connection.execute("ROLLBACK")
        except sqlite3.Error as error:
            raise StorageError(f"cannot update {self.path or IN_MEMORY}: {error}") from error

    def load_state(self) -> tuple[SiteState, Topology]:
        """The state, and the site file's content when it was last read."""
        with self._explain_damage():
            site = dict(self.connection.execute("SELECT key, value FROM site"))
            devices = self.connection.execute("SELECT name, record FROM devices")
            declared = _TOPOLOGY.validate_json(
                site.get("site_file", '{"servers": {}, "devices": {}}')
            )
            topology = Topology(
                _SERVERS.validate_json(site.get("servers", "{}")),
                {name: _DEVICE.validate_json(record) for name, record in devices},
                declared.subchannels,
            )
            rows = self.connection.execute(f"{_SELECT_JOBS} WHERE is_open ORDER BY sequence")
            jobs = {job.sequence: job for job in map(_decode_job, rows)}
            counters = _COUNTERS.validate_json(site.get("counters", "{}"))
            return SiteState(counters, topology, jobs), declared

    def find_sequence(self, id: str) -> int | None:
        """Of the newest job with this id."""
        query = "SELECT max(sequence) FROM arrivals WHERE id = ?"
        return self.connection.execute(query, (id,)).fetchone()[0]

    def load_job(self, sequence: int) -> Job:
        query = f"{_SELECT_JOBS} WHERE sequence = ?"
        return _decode_job(self.connection.execute(query, (sequence,)).fetchone())

    def save_site_file(self, declared: Topology) -> None:
        self._save_site_value("site_file", declared)

    def save_changes(self, old: SiteState, new: SiteState) -> None:
        """Records are immutable, so those that are not the same objects have changed."""
        execute = self.connection.execute
        if new.counters != old.counters:
            self._save_site_value("counters", new.counters)
        if new.topology.servers != old.topology.servers:
            self._save_site_value("servers", new.topology.servers)
        if new.topology.devices != old.topology.devices:
            for name in old.topology.devices.keys() - new.topology.devices.keys():
                execute("DELETE FROM devices WHERE name = ?", (name,))
            for name, device in new.topology.devices.items():
                if device is not old.topology.devices.get(name):
                    execute("REPLACE INTO devices VALUES (?, ?)", (name, _encode_json(device)))
        for sequence, job in new.jobs.items():
            is_open = new.is_open(job)
            if sequence >= old.counters.arrival_count:
                values = (
                    sequence,
                    job.id,
                    _encode_json(job.arrival),
                    _encode_json(to_native(job.app)),
                )
                execute("INSERT INTO arrivals VALUES (?, ?, ?, ?)", values)
            if job is not old.jobs.get(sequence) or not is_open:
                record = _encode_json({name: getattr(job, name) for name in _RECORD_FIELDS})
                execute(
                    "REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)",
                    (sequence, is_open, job.status, _encode_json(job.work), record),
                )
        if new.counters.arrival_count > old.counters.arrival_count:
            self._delete_old_jobs(new.counters.arrival_count - new.counters.rejected_count)

    def _delete_old_jobs(self, admitted_count: int) -> None:
        execute = self.connection.execute
        deleted_count = int(
            execute("SELECT coalesce(max(value), 0) FROM site WHERE key = 'deleted'").fetchone()[0]
        )
        initial_count = deleted_count
        while admitted_count - deleted_count > self._max_jobs or self._is_too_large():
            query = "SELECT sequence FROM jobs WHERE NOT is_open ORDER BY sequence LIMIT 1"
            if (oldest := execute(query).fetchone()) is None:
                break
            execute("DELETE FROM jobs WHERE sequence = ?", oldest)
            execute("DELETE FROM arrivals WHERE sequence = ?", oldest)
            deleted_count += 1
        if deleted_count > initial_count:
            self._save_site_value("deleted", deleted_count)

    def _is_too_large(self) -> bool:
        page_count = self._get_pragma("page_count") - self._get_pragma("freelist_count")
        return page_count * self._get_pragma("page_size") > self._max_bytes

    def _save_site_value(self, key: str, value: Any) -> None:
        self.connection.execute("REPLACE INTO site VALUES (?, ?)", (key, _encode_json(value)))

    def _get_pragma(self, name: str) -> int:
        return self.connection.execute(f"PRAGMA {name}").fetchone()[0]

    @contextmanager
    def _explain_damage(self) -> Iterator[None]:
        with add_error_context(self.path or IN_MEMORY):
            try:
                yield
            except (sqlite3.Error, ValidationError) as error:
                raise InputError(f"cannot use it as the state file: {error}") from None


@contextmanager
def _lock_state_file(path: Path) -> Iterator[None]:
    """The lock is a file of its own, so that training can read the state meanwhile."""
    if path.exists() and not path.is_file():
        raise InputError("it is not a regular file")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("another scheduler is using it; choose another --state") from None
        yield


def _encode_json(value: Any) -> str:
    return to_json(value).decode()


def _decode_job(row: tuple[str, str, str, str]) -> Job:
    application, arrival, work, record = row
    parts = {"app": decode_application(application), "arrival": from_json(arrival)}
    return _JOB.validate_python(from_json(record) | parts | {"work": from_json(work)})
