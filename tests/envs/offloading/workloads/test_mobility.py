"""Mobility models, path loss, shadowing, and files of positions."""

import numpy as np
import pytest
from pytest import approx

from envs.common.errors import InputError
from envs.model.mobility_settings import MobilitySettings
from envs.model.settings import OffloadingSettings
from envs.offloading.simulator.state import DOWN, UP
from envs.offloading.workloads.mobility import Mobility
from envs.offloading.workloads.workload import Workload
from envs.readers.positions import PositionColumns, load_tracks

HEADER = "device,time_s,x_m,y_m\n"


def sample_positions(count=200, step_count=100, **values):
    mobility = Mobility(MobilitySettings(**values), 1)
    return mobility.sample_positions(np.random.default_rng(0), count, step_count)


def write_positions(tmp_path, text):
    path = tmp_path / "positions.csv"
    path.write_text(text)
    return str(path)


@pytest.mark.parametrize("model", ["random_waypoint", "gauss_markov"])
def test_devices_cover_the_area_and_never_leave_it(model):
    positions = sample_positions(model=model, area_m=(60, 20), speed_mps=(5, 10))
    assert 0 <= positions.real.min() < 3 and 57 < positions.real.max() <= 60
    assert 0 <= positions.imag.min() < 1 and 19 < positions.imag.max() <= 20


def test_random_waypoint_moves_at_its_speed_or_pauses():
    speeds = np.abs(np.diff(sample_positions(speed_mps=10, pause_s=5.2, step_s=0.1))) / 0.1
    assert speeds.max() == approx(10)
    # A leg in a square of 100 m is 52 m long on average, and so takes as long as a pause.
    assert [np.isclose(speeds, each).mean() for each in (0, 10)] == approx([0.5, 0.5], abs=0.06)


def test_gauss_markov_velocity_has_its_deviation_and_autocorrelation():
    values = {"area_m": (1e7, 1e7), "speed_mps": 10, "memory_s": 0.4, "speed_deviation": 0.2}
    velocities = np.diff(sample_positions(40, 2000, model="gauss_markov", **values)) / 0.2
    means = velocities.mean(axis=1, keepdims=True)
    noise = (velocities - means).real
    assert (np.abs(means).mean(), noise.std()) == approx((10, 2), rel=0.03)
    assert (noise[:, 1:] * noise[:, :-1]).mean() / noise.var() == approx(np.exp(-0.5), abs=0.02)


def test_shadowing_has_its_deviation_and_decorrelates_with_distance():
    settings = MobilitySettings(path_loss_exponent=0, shadowing_db=8, shadowing_distance_m=20)
    positions = np.tile([0j, 0j, 20j], (8000, 1))
    gains_db = Mobility(settings, 1).sample_gains_db(np.random.default_rng(0), positions)[:, 0]
    assert (gains_db.mean(), gains_db[:, 2].std()) == approx((-30, 8), abs=0.3)
    assert np.corrcoef(gains_db.T)[0] == approx([1, 1, np.exp(-1)], abs=0.03)


def test_rates_follow_the_log_distance_path_loss(tmp_path):
    mobility = {"model": "file", "files": write_positions(tmp_path, HEADER + "a,0,30,40\n")}
    mobility |= {"server_positions_m": [[30, 140], [30, 40]], "shadowing_db": 0}
    settings = OffloadingSettings(site={"servers": 2}, channel={"mobility": mobility})
    rates = Workload(settings).sample(np.random.default_rng(0), 1).rates
    # 30 + 27 * 2 = 84 dB at 100 m, and 30 dB within 1 m.
    gains = np.array([10**-8.4, 1e-3])
    assert rates[0, :, UP] == approx(2e6 * np.log2(1 + 0.2 * gains / 1e-10), rel=1e-5)
    assert rates[0, :, DOWN] == approx(2e6 * np.log2(1 + gains / 1e-10), rel=1e-5)


def test_a_track_is_interpolated_from_a_random_offset_and_then_held(tmp_path):
    files = write_positions(tmp_path, HEADER + "a,110,20,0\na,100,0,0\n")
    short = sample_positions(20, 6, model="file", files=files)
    assert np.diff(short) == approx(np.full((20, 5), 0.4)) and len(np.unique(short[:, 0])) == 20
    assert sample_positions(1, 100, model="file", files=files)[0, [0, 25, 99]] == approx(
        [0, 10, 20]
    )
    servers = Mobility(MobilitySettings(model="file", files=files), 2).server_positions
    assert servers == approx([5, 15])


def test_load_tracks_reads_other_columns_dates_and_decimal_commas(tmp_path):
    text = "id;t;x;y\nb;2024-01-01T00:00:02;1,5;0\na;2024-01-01;7;8\nb;2024-01-01;0;0\n"
    columns = PositionColumns(device="id", time="t", x="x", y="y")
    first, second = load_tracks([write_positions(tmp_path, text)], columns, "auto")
    assert first.positions_m.tolist() == [[7, 8]]
    assert (second.times_s.tolist(), second.positions_m.tolist()) == ([0, 2], [[0, 0], [1.5, 0]])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "it has no positions"),
        ("a,0,1,\n", "line 2, column 'y_m'"),
        ("a,0,1,1\n,1,1,1\n", "line 3, column 'device'"),
        ("a,0,1,1\na,0,2,1\n", "line 3, column 'time_s': '0' is repeated"),
    ],
)
def test_load_tracks_names_the_invalid_cell(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        load_tracks([write_positions(tmp_path, HEADER + rows)], PositionColumns(), "auto")


def test_too_many_rate_samples_are_refused():
    settings = OffloadingSettings(site={"deadline_s": 1e6}, channel={"mobility": True})
    with pytest.raises(InputError, match="rate samples; the limit"):
        Workload(settings).sample(np.random.default_rng(0), 1)


def test_load_tracks_reads_one_track_with_a_time_format(tmp_path):
    path = write_positions(tmp_path, "time_s,x_m,y_m\n10:00:00,0,0\n10:01:30,1,1\n")
    (track,) = load_tracks([path], PositionColumns(device=None, time_format="%H:%M:%S"), "auto")
    assert track.times_s.tolist() == [0, 90]
