"""`workload.history`: episodes from the state file of the online scheduler."""

from collections import Counter
from itertools import combinations

import gymnasium
import numpy as np
import pytest
from pytest import approx
from scenarios import CHAIN, one_server

from envs.model.settings import OffloadingSettings
from envs.offloading.simulator.state import DOWN, UP
from envs.offloading.workloads.history import assign_split, read_history, snapshot_history
from envs.offloading.workloads.workload import Workload
from fedora_flwr import InputError, Scheduler

SPLITS = ("train", "tune", "validate", "test")


@pytest.fixture
def scheduler(tmp_path):
    """Application n arrives at n^2 s, with deadline 10 + n s; task `a` takes 1e8 + n cycles."""
    with Scheduler("aee", one_server(CHAIN, CHAIN, cpu_hz=2e9), tmp_path / "state") as scheduler:
        for n in range(20):
            scheduler.set_links("d0", n**2, uplink_bps=1e7 + n)
            scheduler.submit({"tasks": CHAIN}, "d0", n**2, id="job", deadline_s=10 + n)
            measured = {"cycles": 1e8 + n, "output_bytes": 1000 + n}
            scheduler.report("job", "finished", n**2 + 0.1, task="a", **measured)
        yield scheduler


def create_workload(path, **settings):
    workload = {"history": str(path), "arrivals_per_device": 4} | settings
    return Workload(OffloadingSettings(workload=workload))


def test_episodes_replay_measured_work_arrival_times_rates_and_hardware(scheduler, tmp_path):
    state = create_workload(tmp_path / "state").sample(np.random.default_rng(0), 1, split="test")
    n = state.apps["deadline_s"] - 10
    assert sorted(n) == [6, 7, 14, 15]
    assert np.diff(state.apps["release_s"]) == approx(2 * n[1:] - 1)
    assert state.tasks["cycles"][::2].tolist() == (1e8 + n).tolist()
    assert state.tasks["output_bits"][::2].tolist() == (8 * (1000 + n)).tolist()
    assert state.rates[::2, 0, UP].tolist() == (1e7 + n).tolist()
    assert (state.rates[..., DOWN] == 16e6).all()
    assert state.devices["cpu_hz"].tolist() == state.servers["cpu_hz"].tolist() == [[2e9]]


def test_splits_share_no_record(scheduler, tmp_path):
    workload, rng = create_workload(tmp_path / "state"), np.random.default_rng(0)
    records = [set(workload.sample(rng, 30, split=each).apps["deadline_s"]) for each in SPLITS]
    assert all(first.isdisjoint(second) for first, second in combinations(records, 2))
    assert sum(map(len, records)) == 20
    assert Counter(map(assign_split, range(1000))) == dict(
        zip(SPLITS, (500, 100, 200, 200), strict=True)
    )


def test_history_omits_withdrawn_and_rejected_applications(scheduler, tmp_path):
    scheduler.submit({"tasks": CHAIN}, "d0", 500, deadline_s=0.01, reject_late=True)
    scheduler.submit({"tasks": CHAIN}, "d0", 500, id="cancelled")
    scheduler.cancel("cancelled", 500)
    assert len(read_history(tmp_path / "state")) == 20


def test_snapshot_is_reproducible_and_does_not_follow_its_source(scheduler, tmp_path):
    for name in ("first", "second"):
        snapshot_history(tmp_path / "state", tmp_path / name)
    records = read_history(tmp_path / "state")
    scheduler.submit({"tasks": CHAIN}, "d0", 500)
    snapshot_history(tmp_path / "state", tmp_path / "first")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert read_history(tmp_path / "first") == records
    with pytest.raises(InputError, match="cannot use it as the state file"):
        Scheduler("aee", one_server(CHAIN), tmp_path / "first")


def test_gymnasium_environment_takes_its_shapes_from_the_history(scheduler, tmp_path):
    env = gymnasium.make("FedoraOffloading-v0", workload={"history": str(tmp_path / "state")})
    assert env.observation_space.contains(env.reset(seed=0)[0])


def test_unusable_history_is_refused(tmp_path):
    Scheduler("aee", one_server(CHAIN), tmp_path / "empty").close()
    (tmp_path / "text").write_text("text" * 100)
    for name, message in (("empty", "at least 8"), ("text", "cannot read"), ("no", "no such")):
        with pytest.raises(InputError, match=message):
            create_workload(tmp_path / name)
    with pytest.raises(InputError, match="only one"):
        create_workload(tmp_path / "empty", arrival_rate_hz=1)
