"""The durable state of the online scheduler."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from crash_stream import run_crash_stream
from pytest import approx
from scenarios import CHAIN, one_server, random_application

from envs.offloading.workloads.history import read_history
from envs.readers import to_native
from fedora_flwr import InputError, Scheduler
from fedora_flwr.inference.online import learning, store

APP = {"tasks": CHAIN}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.sqlite"


def open_scheduler(path, site=None):
    return Scheduler("aee", site or one_server(CHAIN, CHAIN), path)


def count_rows(path, table):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_restart_restores_the_whole_state(path):
    with open_scheduler(path) as first:
        first.add_server("dead", 0, 1e9, 1e9)
        first.server_down("dead", 0)
        first.add_device("new", 0, 1e6, 1e6)
        first.set_links("d1", 0, uplink_bps=4e6)
        first.submit(APP, "d0", 0)
        first.report("app-1", "finished", 0.15, task="a")
        expected = first.submit(APP, "d1", 0.15, dry_run=True)
    with open_scheduler(path) as second:
        assert second.state == first.state
        assert second.submit(APP, "d1", 0.15) == expected | {"id": "app-2", "status": "admitted"}


def test_format_version_1_opens_whole(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(Path(__file__).with_name("state-v1.sql").read_text())
    assert len(read_history(path)) == 2
    with open_scheduler(path) as scheduler:
        assert scheduler.active == ["app-2"]
        assert scheduler.get_plan("app-1")["delay_s"] == approx(0.475)
        # Task `a` was measured at 0.15 s, and the upload of d0 at 0.2 s.
        plan = scheduler.submit(APP, "d0", 1.1)
    assert (plan["id"], plan["delay_s"]) == ("app-3", approx(0.475))
    assert plan["promised_delay_s"] == approx(0.475 * 0.475 / 0.325)


def test_restart_applies_only_the_edits_of_the_site_file(path):
    with open_scheduler(path) as scheduler:
        scheduler.set_links("d0", 0, uplink_bps=4e6)
        scheduler.submit(APP, "d1", 0, id="job")
        scheduler.add_device("new", 0, 1e6, 1e6)
    edited = one_server(CHAIN, downlink_bps=2e6)
    edited["servers"].append({"name": "second"})
    with open_scheduler(path, edited) as scheduler:
        assert scheduler.get_plan("job")["status"] == "broken"  # d1 is gone
        first, added = scheduler.get_site()["devices"]
    assert first["uplink_bps"] == {"edge": 4e6, "second": 8e6}
    assert first["downlink_bps"] == {"edge": 2e6, "second": 2e6}
    assert added["uplink_bps"] == {"edge": 1e6, "second": 0}


def test_refusal_caused_by_old_state_names_the_remedy(path):
    with open_scheduler(path) as scheduler:
        scheduler.submit(APP, "d0", 100)
    with open_scheduler(path) as scheduler, pytest.raises(InputError) as error:
        scheduler.submit(APP, "d0", 0)
    assert str(path) in str(error.value) and "--state :memory:" in str(error.value)


def test_two_schedulers_cannot_share_a_state_file(path):
    link = path.with_name("link")
    link.symlink_to(path)
    with open_scheduler(path), pytest.raises(InputError, match="another scheduler"):
        open_scheduler(link)
    open_scheduler(link).close()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (None, "not a database"),
        ("PRAGMA application_id = 0", "not a state file"),
        ("PRAGMA user_version = 2", "format version is 2"),
        ("UPDATE site SET value = '['", "cannot use it"),
    ],
)
def test_unusable_state_file_is_refused_and_unchanged(path, statement, message):
    if statement:
        open_scheduler(path).close()
        with closing(sqlite3.connect(path, autocommit=True)) as connection:
            connection.execute(statement)
    else:
        path.write_text("servers: []\n" * 100)
    content = path.read_bytes()
    with pytest.raises(InputError, match=message):
        open_scheduler(path)
    assert path.read_bytes() == content


def test_full_disk_fails_the_request_and_changes_nothing(path):
    large = {"tasks": [{"name": f"t{index}", "cycles": 1e6} for index in range(500)]}
    with open_scheduler(path) as scheduler:
        scheduler._store.connection.execute("PRAGMA max_page_count = 1")
        with pytest.raises(store.StorageError, match="full"):
            scheduler.submit(large, "d0", 5)
        assert (scheduler.now_s, scheduler.active) == (0, [])
        assert scheduler.submit(APP, "d0", 0)["delay_s"] == approx(0.325)


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILE_JOBS", 20), ("MAX_FILE_BYTES", 100_000)])
def test_state_file_stays_bounded_and_keeps_open_jobs(path, monkeypatch, limit, value):
    monkeypatch.setattr(store, limit, value)
    monkeypatch.setattr(learning, "MAX_ESTIMATE_COUNT", 10)
    monkeypatch.setattr(learning, "PRUNING_INTERVAL", 10)
    with open_scheduler(path) as scheduler:
        scheduler.submit({"tasks": [{"name": "a", "cycles": 1e12}]}, "d1", 0, id="long")
        for index in range(100):
            scheduler.submit(APP | {"name": f"type-{index}"}, "d0", index, id=f"job-{index}")
            scheduler.report(f"job-{index}", "finished", index + 0.1, task="a")
        assert scheduler.get_plan("job-98")["release_s"] == 98
    assert 5 < count_rows(path, "arrivals") == count_rows(path, "jobs") < 40
    assert count_rows(path, "estimates") == 10
    with open_scheduler(path) as scheduler:
        assert scheduler.active == ["long", "job-99"]


def test_kills_lose_no_acknowledged_request(tmp_path):
    rng = random.Random(0)
    apps = [to_native(random_application(rng)) for _ in range(20)]
    assert run_crash_stream(tmp_path, rng, apps, request_count=150, kill_count=3).total() == 3
