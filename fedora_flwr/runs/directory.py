"""A run's directory: its files, its lock and its checkpoint."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from clients.storage.files import PARTIAL_SUFFIX, write_atomically
from envs.common.errors import InputError, add_error_context
from envs.readers.documents import read_document
from fedora_flwr.config.loading import format_config, resolve_config
from fedora_flwr.config.schema import Config
from fedora_flwr.runs.checkpoint import Checkpoint, read_checkpoint, write_checkpoint

RUN_FORMAT = 1  # of config.yaml, history.jsonl and summary.json
LOCK_TIMEOUT_S = 5.0  # the processes of a run that was just killed need a moment to end


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.config_file = self.path / "config.yaml"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.history_file = self.path / "history.jsonl"
        self.summary_file = self.path / "summary.json"
        self.policy_file = self.path / "policy.safetensors"
        self.global_policy_file = self.path / "global.safetensors"  # of a personalised run
        self.report_file = self.path / "report.html"
        self.modules = self.path / "modules"

    @classmethod
    def create(cls, output_directory: str | Path | None, config: Config) -> RunDirectory:
        """Claim `output_directory`, or a new one under runs/. A run is never overwritten."""
        directory = cls(output_directory or create_run_directory(config.method_name))
        try:
            directory.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot create the directory {directory.path}: {error.strerror}"
            ) from None
        with directory.hold_lock(timeout_s=0):
            if any(not path.name.startswith(".") for path in directory.path.iterdir()):
                hint = "resume it, or " if directory.config_file.exists() else ""
                raise InputError(f"{directory.path} is not empty; {hint}choose another directory")
            directory.write_config(config)
        return directory

    @property
    def is_finished(self) -> bool:
        return self.summary_file.exists()  # it is written last

    @property
    def has_work_left(self) -> bool:
        """A finished run may still owe its policy to a deployed site that was absent."""
        return not self.is_finished or bool(self.read_summary().get("undelivered"))

    @contextmanager
    def hold_lock(self, timeout_s: float = LOCK_TIMEOUT_S) -> Iterator[None]:
        deadline = time.monotonic() + timeout_s
        with (self.path / ".lock").open("a") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() >= deadline:
                        raise InputError(f"{self.path} is in use by another run") from None
                    time.sleep(0.1)
            for partial_file in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                partial_file.unlink()
            yield

    def get_site_directory(self, site: int) -> Path:
        return self.path / "sites" / f"site-{site}"

    def write_config(self, config: Config) -> None:
        write_atomically(self.config_file, format_config(config).encode())

    def read_config(self) -> Config:
        if not self.config_file.is_file():
            raise InputError(f"{self.path} is not a run directory: it has no config.yaml")
        with add_error_context(self.config_file):
            return resolve_config(read_document(self.config_file))

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        write_checkpoint(self.checkpoint_file, checkpoint)
        write_atomically(self.history_file, checkpoint.encode_history())

    def read_checkpoint(self) -> Checkpoint | None:
        if not self.checkpoint_file.exists():
            return None
        return read_checkpoint(self.checkpoint_file, lambda: self.read_config().strategy.rule)

    def read_history(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.history_file.read_text().splitlines()]

    def write_summary(self, summary: dict[str, Any]) -> None:
        text = json.dumps({"format": RUN_FORMAT, **summary}, indent=1)
        write_atomically(self.summary_file, text.encode())

    def read_summary(self) -> dict[str, Any]:
        with add_error_context(self.summary_file):
            summary = read_document(self.summary_file)
            if not isinstance(summary, dict) or summary.get("format") != RUN_FORMAT:
                raise InputError("damaged, or written by a newer fedora-flwr")
        return summary


def create_run_directory(label: str) -> Path:
    """runs/DATE-TIME-label, made by this call even if another run starts in the same second."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{label}"
    for attempt in count(1):
        path = Path("runs") / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return path
