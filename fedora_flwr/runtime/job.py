"""The channel between a `train` command and its ServerApp: three files in a job directory."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from clients.storage.files import write_atomically
from envs.common.errors import InputError
from fedora_flwr.errors import RunFailed

type Log = Callable[[str], None]
POLL_INTERVAL_S = 0.05


def log_to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def log_to_stdout(line: str) -> None:
    print(line, flush=True)


class JobRequest(BaseModel):
    directories: list[str]  # prepared run directories, trained in sequence in one Flower run
    start_time: float  # of the user's command, on the clock of `time.time`


class Outcome(BaseModel):
    status: int = 0  # the highest exit status
    errors: dict[str, str] = {}  # by run directory

    def raise_first_error(self) -> None:
        for message in self.errors.values():
            raise InputError(message) if self.status == 2 else RunFailed(message)


class Job:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.request_file = directory / "request.json"
        self.log_file = directory / "progress.log"
        self.outcome_file = directory / "outcome.json"

    def write_request(self, request: JobRequest) -> None:
        self.request_file.write_text(request.model_dump_json(), encoding="utf-8")
        self.log_file.touch()

    def read_request(self) -> JobRequest:
        return JobRequest.model_validate_json(self.request_file.read_bytes())

    def write_log(self, line: str) -> None:
        with self.log_file.open("a", encoding="utf-8") as file:
            print(line, file=file)

    def write_outcome(self, outcome: Outcome) -> None:
        write_atomically(self.outcome_file, outcome.model_dump_json().encode())

    def read_outcome(self) -> Outcome | None:
        if not self.outcome_file.exists():
            return None
        return Outcome.model_validate_json(self.outcome_file.read_bytes())

    def wait_for_outcome(self, has_ended: Callable[[], bool], log: Log) -> Outcome | None:
        """Relay the progress lines to `log`. None if Flower's run ends without an outcome."""
        with self.log_file.open(encoding="utf-8") as lines:
            while True:
                ended, outcome = has_ended(), self.read_outcome()
                for line in lines.read().splitlines():
                    log(line)
                if outcome or ended:
                    return outcome
                time.sleep(POLL_INTERVAL_S)
