"""What a live site has served, read from the state file of `serve` (see docs/live.md)."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from envs.common.errors import InputError, add_error_context
from envs.model.application import Application
from envs.readers import parse_application

type Split = Literal["train", "tune", "validate", "test"]

APPLICATION_ID = int.from_bytes(b"FDRA")  # marks the SQLite file as a scheduler's state
FORMAT_VERSION = 1
MAX_GAP_S = 86_400.0  # longer idle periods change no schedule and cost time resolution
# Consecutive blocks of arrivals go to these splits in rotation.
_SPLIT_CYCLE: tuple[Split, ...] = (
    *("train", "tune", "validate", "test", "train"),
    *("train", "validate", "test", "train", "train"),
)


class ServerNetwork(NamedTuple):
    """The fields of `Server` with these names."""

    backhaul_bps: float | None = None
    backhaul_latency_s: float = 0.0
    price_per_s: float = 0.0
    is_cloud: bool = False


IDEAL_NETWORK = ServerNetwork()


class Arrival(NamedTuple):
    """The site as an application found it. Mappings are by server name; rate 0 is unreachable."""

    device: str
    release_s: float
    deadline_s: float
    energy_budget_j: float
    cpu_hz: float
    kappa: float
    tx_power_w: float
    server_cpu_hz: dict[str, float]
    uplink_bps: dict[str, float]
    downlink_bps: dict[str, float]
    server_networks: Mapping[str, ServerNetwork] = {}  # those that are not IDEAL_NETWORK
    subchannels: int | None = None

    def get_network(self, server: str) -> ServerNetwork:
        return self.server_networks.get(server, IDEAL_NETWORK)


class Work(NamedTuple):
    """By task and item index: the reported values, or else the scheduler's estimates."""

    cycles: tuple[float, ...]
    item_bytes: tuple[float, ...]


ARRIVAL_CODEC, WORK_CODEC = TypeAdapter(Arrival), TypeAdapter(Work)


class HistoryRecord(NamedTuple):
    sequence: int
    gap_s: float  # since the previous served application
    arrival: Arrival
    application_json: str  # decoded on demand: a run samples few of the records
    work_json: str


def assign_split(sequence: int) -> Split:
    """A record keeps its split as the file grows.

    Blocks preserve bursts. The first blocks are short, so that 8 arrivals fill every split.
    """
    block_size = 2 if sequence < 200 else 20
    return _SPLIT_CYCLE[sequence // block_size % len(_SPLIT_CYCLE)]


def decode_application(application_json: str) -> Application:
    return parse_application(json.loads(application_json))


def check_state_format(connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InputError("it is not a state file of `fedora-flwr serve`")
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version != FORMAT_VERSION:
        raise InputError(
            f"its format version is {version}, and this release reads version {FORMAT_VERSION}"
        )


def read_history(path: Path) -> list[HistoryRecord]:
    """The served applications, oldest first. `serve` may be writing to the file."""
    records: list[HistoryRecord] = []
    with _select_history(path) as rows:
        for sequence, arrival_json, application_json, work_json in rows:
            arrival = ARRIVAL_CODEC.validate_json(arrival_json)
            gap_s = arrival.release_s - records[-1].arrival.release_s if records else 0.0
            gap_s = min(abs(gap_s), MAX_GAP_S)  # it may be negative after `reset_clock`
            records.append(HistoryRecord(sequence, gap_s, arrival, application_json, work_json))
    if len(records) > 1:  # the first has no predecessor, and a gap of 0 would make a burst
        records[0] = records[0]._replace(gap_s=records[1].gap_s)
    return records


def snapshot_history(source: Path, target: Path) -> None:
    """Copy what training reads of `source`, atomically. An existing `target` is kept."""
    if target.exists():
        return
    with TemporaryDirectory(dir=target.parent) as temporary_directory:
        partial = Path(temporary_directory, target.name)
        with closing(sqlite3.connect(partial)) as copy, copy:
            copy.executescript(
                f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
                "CREATE TABLE history (sequence INTEGER PRIMARY KEY, arrival, application, work)"
            )
            with _select_history(source) as rows:
                copy.executemany("INSERT INTO history VALUES (?, ?, ?, ?)", rows)
        partial.replace(target)


@contextmanager
def _select_history(path: Path) -> Iterator[sqlite3.Cursor]:
    with add_error_context(f"workload.history: {path}"):
        if not path.is_file():
            raise InputError("no such file")
        try:
            uri = f"{path.resolve().as_uri()}?mode=ro"
            with closing(sqlite3.connect(uri, uri=True)) as connection:
                check_state_format(connection)
                yield connection.execute(
                    "SELECT sequence, arrival, application, work FROM history ORDER BY sequence"
                )
        except (sqlite3.Error, ValidationError) as error:
            raise InputError(f"cannot read it: {error}") from None
