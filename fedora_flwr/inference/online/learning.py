"""Stores measurements in the state file, and turns them into an application's expected work."""

import hashlib
import sqlite3
import statistics
from dataclasses import replace

from envs.model.application import Application, Item, Task
from envs.offloading.workloads.history import Work
from fedora_flwr.inference.online.estimates import (
    Estimate,
    compute_margin,
    predict_amount,
    update_estimate,
)
from fedora_flwr.inference.online.jobs import Job

MAX_ESTIMATE_COUNT = 200_000
PRUNING_INTERVAL = 1000  # in updates of an estimate
PRIOR_WINDOW, MIN_PRIOR_SAMPLES = 200, 30  # in first runs of tasks
MARGIN_WINDOW = 1000  # in arrivals, rejected ones too: a margin that rejects them all expires


class Estimator:
    """Works inside the caller's transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def predict_work(self, app: Application) -> tuple[Work, bool]:
        """The expected work, and whether every task of `app` has been measured."""
        rows = self._execute(
            "SELECT subject, declared, measured, sample_count FROM estimates WHERE app = ?",
            (_hash_name(app.name),),
        )
        estimates = {subject: Estimate(*values) for subject, *values in rows}

        def predict(subject: Task | Item, declared: float) -> float | None:
            estimate = estimates.get(_hash_subject(subject)) if estimates else None
            return predict_amount(estimate, declared) if estimate else None

        predictions = [predict(task, task.cycles) for task in app.tasks]
        has_estimates = None not in predictions
        prior = 1.0 if has_estimates else self._compute_prior_ratio()
        cycles = tuple(
            prior * task.cycles if prediction is None else prediction
            for task, prediction in zip(app.tasks, predictions, strict=True)
        )
        # An item that is declared with a size keeps its transfer, even if it was empty so far.
        item_bytes = tuple(
            item.size_bytes
            if (prediction := predict(item, item.size_bytes)) is None
            else max(prediction, min(item.size_bytes, 1.0))
            for item in app.items
        )
        return Work(cycles, item_bytes), has_estimates

    def add_measurement(self, app: Application, subject: Task | Item, measured: float) -> None:
        key = _hash_name(app.name), _hash_subject(subject)
        declared = subject.cycles if isinstance(subject, Task) else subject.size_bytes
        row = self._execute(
            "SELECT declared, measured, sample_count FROM estimates WHERE app = ? AND subject = ?",
            key,
        ).fetchone()
        estimate = update_estimate(Estimate(*row or ()), declared, measured)
        # A replaced row gets a new row id, so row ids give the order of last use.
        row_id = self._execute(
            "REPLACE INTO estimates VALUES (?, ?, ?, ?, ?)", (*key, *estimate)
        ).lastrowid
        if row_id and row_id % PRUNING_INTERVAL == 0:
            self._keep_newest("estimates", MAX_ESTIMATE_COUNT)
        if row is None and isinstance(subject, Task) and declared >= 1:
            self._execute("INSERT INTO first_runs VALUES (?)", (measured / declared,))
            self._keep_newest("first_runs", PRIOR_WINDOW)

    def add_delay_ratio(self, job: Job) -> None:
        self._execute(
            "REPLACE INTO delay_ratios VALUES (?, ?, ?)",
            (job.sequence, job.has_estimates, job.delay_s / job.planned_delay_s),
        )
        self._keep_newest("delay_ratios", MARGIN_WINDOW)

    def get_margin(self, sequence: int, has_estimates: bool, confidence: float) -> float:
        """Plans with and without unmeasured tasks err differently, so each kind has its own."""
        rows = self._execute(
            "SELECT ratio FROM delay_ratios WHERE sequence >= ? AND has_estimates = ?",
            (sequence - MARGIN_WINDOW, has_estimates),
        )
        return compute_margin([ratio for (ratio,) in rows], confidence)

    def reset(self, app_name: str | None) -> None:
        if app_name is not None:
            self._execute("DELETE FROM estimates WHERE app = ?", (_hash_name(app_name),))
            return
        for table in ("estimates", "first_runs", "delay_ratios"):
            self._execute(f"DELETE FROM {table}")

    def _compute_prior_ratio(self) -> float:
        """Measured over declared cycles, for a task that this site has never run."""
        ratios = [ratio for (ratio,) in self._execute("SELECT ratio FROM first_runs")]
        return statistics.median(ratios) if len(ratios) >= MIN_PRIOR_SAMPLES else 1.0

    def _keep_newest(self, table: str, row_count: int) -> None:
        self._execute(
            f"DELETE FROM {table} WHERE rowid <= "
            f"(SELECT rowid FROM {table} ORDER BY rowid DESC LIMIT 1 OFFSET ?)",
            (row_count,),
        )


def apply_work(app: Application, work: Work) -> Application:
    """`app` with these cycles and sizes."""
    tasks = tuple(
        task if task.cycles == cycles else replace(task, cycles=cycles)
        for task, cycles in zip(app.tasks, work.cycles, strict=True)
    )
    items = tuple(
        item if item.size_bytes == size_bytes else replace(item, size_bytes=size_bytes)
        for item, size_bytes in zip(app.items, work.item_bytes, strict=True)
    )
    return app if (tasks, items) == (app.tasks, app.items) else Application(app.name, tasks, items)


def _hash_subject(subject: Task | Item) -> bytes:
    if isinstance(subject, Task):
        return _hash_name(subject.name)
    return _hash_name((subject.producer, subject.name))


def _hash_name(name: object) -> bytes:
    """A key of fixed size, however long the name."""
    return hashlib.blake2b(ascii(name).encode(), digest_size=12).digest()
