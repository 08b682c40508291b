import pytest

from envs.common.errors import InputError
from envs.model.scenario import Reservation
from envs.readers.scenario import read_scenario
from fedora_flwr.installation import ROOT

SITE = ROOT / "examples" / "site.yaml"


def build_scenario(device=None, server=None):
    app = {"tasks": [{"name": "a", "cycles": 1}]}
    return {
        "servers": [{"name": "near"}, {"name": "far"} | (server or {})],
        "devices": [
            {"name": "cam", "app": app, "uplink_bps": [1, 2], "downlink_bps": 3} | (device or {})
        ],
    }


def test_read_scenario_resolves_paths_from_its_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = read_scenario(SITE)
    assert [len(device.app.tasks) for device in site.devices] == [8, 8, 7, 6, 2]
    assert site.servers[1].reserved == (Reservation(0, 0.12, 0.5),)
    back_door = site.devices[1]
    assert (back_door.uplink_bps, back_door.release_s, back_door.cpu_hz) == ((0, 2.8e7), 0.05, None)
    assert site.notes == ()


def test_read_scenario_orders_rates_like_the_servers():
    overrides = {"uplink_bps": {"far": 9, "near": 0}, "uplink_busy_until_s": 0.5}
    (device,) = read_scenario(build_scenario(overrides)).devices
    assert (device.uplink_bps, device.downlink_bps) == ((0, 9), (3, 3))
    assert (device.uplink_busy_until_s, device.cpu_busy_until_s) == (0.5, 0)


def test_read_scenario_notes_the_scaling_of_an_application():
    site = read_scenario(
        build_scenario({"app": {"tasks": [{"name": "a", "cost": 2}], "dependencies": []}})
    )
    assert site.devices[0].app.total_cycles == 5.05e7
    assert any(note.startswith("cam: Work is scaled") for note in site.notes)


def test_reservations_may_be_adjacent_but_not_exceed_capacity():
    first = {"start_s": 0, "finish_s": 1, "share": 0.7}
    site = read_scenario(
        build_scenario(server={"reserved": [first, {"start_s": 1, "finish_s": 2}]})
    )
    assert site.servers[1].reserved[1] == Reservation(1, 2, 1)
    with pytest.raises(InputError, match=r"shares add up to 1\.7 at 0\.5 s"):
        read_scenario(build_scenario(server={"reserved": [first, {"start_s": 0.5, "finish_s": 2}]}))


@pytest.mark.parametrize(
    ("device", "server", "message"),
    [
        ({"uplink_bps": [1]}, {}, "devices['cam'].uplink_bps: it needs one rate per server (2)"),
        ({"uplink_bps": {"near": 1}}, {}, "no rate for server 'far'"),
        ({"uplink_bps": {"near": 1, "fra": 1}}, {}, "unknown server 'fra'"),
        ({"downlink_bps": [1, -1]}, {}, "downlink_bps: far: input should be greater"),
        ({"downlink_bps": float("inf")}, {}, "finite number"),
        ({"deadline": 1}, {}, "devices['cam'].deadline: unknown key"),
        ({"app": "absent.yaml"}, {}, "devices['cam'].app: absent.yaml: cannot read it"),
        (
            {"app": {"tasks": [{"name": "a", "cycles": 1, "allowed_on": ["gpu"]}]}},
            {},
            "task 'a' is allowed on 'gpu', which is not one of 'local', 'near', 'far'",
        ),
        ({}, {"name": "near"}, "server 'near' is defined twice"),
        ({}, {"name": "local"}, "cannot be called 'local'"),
        ({}, {"cpu_hz": 0}, "servers['far'].cpu_hz"),
        ({}, {"reserved": [{"start_s": 2, "finish_s": 1}]}, "finish_s is before start_s"),
    ],
)
def test_read_scenario_error_names_the_invalid_field(device, server, message):
    with pytest.raises(InputError) as caught:
        read_scenario(build_scenario(device, server))
    assert message in str(caught.value)
