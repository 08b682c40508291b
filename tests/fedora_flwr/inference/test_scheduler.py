"""Reservations, the clock, admission and topology changes of the online scheduler."""

import random

import pytest
from live_sites import DEVICE_NAMES, SERVER_NAMES, SITE, check_no_overbooking
from plan_checker import check_device
from pytest import approx
from scenarios import CHAIN, one_server, random_application

import fedora_flwr
from envs.model.scenario import Device, Server
from fedora_flwr import InputError, Scheduler
from fedora_flwr.installation import ROOT

APP = {"tasks": CHAIN}  # alone: 0.1 s local, 0.1 s up, 0.1 s on the server, 0.025 s down


@pytest.fixture
def scheduler():
    with Scheduler("aee", one_server(CHAIN, CHAIN)) as scheduler:
        yield scheduler


def list_placements(plan):
    return [task["on"] for task in plan["tasks"]]


def test_submit_waits_for_reservations_until_they_are_cancelled(scheduler):
    assert scheduler.submit(APP, "d0", 0, id="first")["delay_s"] == approx(0.325)
    assert scheduler.submit(APP, "d1", 0, id="second")["delay_s"] == approx(0.425)
    assert scheduler.cancel("first", 0) and scheduler.cancel("second", 0)
    assert not scheduler.cancel("first", 0)
    assert scheduler.get_plan("first")["status"] == "cancelled"
    assert scheduler.submit(APP, "d1", 0)["delay_s"] == approx(0.325)


def test_submit_returns_the_policy_plan_on_an_idle_site():
    site, policy = one_server(CHAIN), fedora_flwr.load_policy("greedy")
    expected = policy.plan(site)["devices"][0]
    plan = Scheduler(policy, site).submit(APP, "d0", 0)
    assert plan.pop("energy_j") == approx(expected.pop("energy_j"))
    assert {key: plan[key] for key in expected} == expected


def test_submit_uses_the_idle_gap_of_a_device():
    scheduler = Scheduler("greedy", ROOT / "examples" / "site.yaml")
    camera = ROOT / "examples" / "applications" / "door_camera.yaml"
    idle_delay_s = scheduler.submit(camera, "robot", 0.5, dry_run=True)["delay_s"]
    tasks = [
        {"name": "grab", "cycles": 1e6, "output_bytes": 1000},
        {"name": "crunch", "cycles": 1.2e10, "after": ["grab"], "output_bytes": 1000},
        {"name": "show", "cycles": 1e6, "after": ["crunch"], "allowed_on": "local"},
    ]
    assert scheduler.submit({"tasks": tasks}, "robot", 0)["delay_s"] > 3
    assert scheduler.submit(camera, "robot", 0.5)["delay_s"] < 1.5 * idle_delay_s < 0.3


def test_submit_passes_the_offered_load_to_the_policy(scheduler, monkeypatch):
    from envs.offloading.simulator.load import TIME_CONSTANT_S

    loads, plan = [], scheduler.policy.plan

    def record_load(scenario, search_ms):
        loads.append(scenario.offered_load)
        return plan(scenario, search_ms)

    monkeypatch.setattr(scheduler.policy, "plan", record_load)
    scheduler.submit(APP, "d0", 1)
    scheduler.submit(APP, "d0", 1 + TIME_CONSTANT_S)
    assert loads == approx([0, 3e8 / 2e9 / TIME_CONSTANT_S / 2.718282])


def test_submit_sees_a_mutation_of_a_cached_application(scheduler):
    app = {"tasks": [{"name": "a", "cycles": 1e8}]}
    assert scheduler.submit(app, "d0", 0)["delay_s"] == approx(0.1)
    app["tasks"][0]["cycles"] = 2e8
    assert scheduler.submit(app, "d0", 1)["delay_s"] == approx(0.2)


def test_cancel_keeps_the_reservation_of_a_started_task(scheduler):
    scheduler.submit(APP, "d0", 0, id="job")
    scheduler.cancel("job", 0.04)
    assert scheduler.submit(APP, "d0", 0.04, id="job")["tasks"][0]["start_s"] == approx(0.1)


def test_server_down_breaks_only_plans_that_still_need_the_server(scheduler):
    scheduler.submit(APP, "d0", 0, id="done")
    scheduler.submit(APP, "d1", 0.3, id="waiting")
    assert scheduler.server_down("edge", 0.35).broken == ["waiting"]
    assert list_placements(scheduler.submit(APP, "d0", 0.35)) == ["local", "local"]
    scheduler.server_up("edge", 1)
    assert list_placements(scheduler.submit(APP, "d0", 1)) == ["local", "edge"]


def test_set_links_applies_rates_and_lists_affected_plans(scheduler):
    scheduler.submit(APP, "d0", 0, id="job")
    assert scheduler.set_links("d0", 0, uplink_bps=9e6) == ([], [])
    assert scheduler.set_links("d0", 0, uplink_bps={"edge": 4e6}) == ([], ["job"])
    assert scheduler.set_links("d0", 0.25, downlink_bps=[0]) == (["job"], [])
    scheduler.set_links("d0", 1, downlink_bps=16e6)
    assert scheduler.submit(APP, "d0", 1)["delay_s"] == approx(0.425)


def test_set_links_stretches_a_running_transfer():
    app = {"tasks": [{"name": "a", "cycles": 2e8, "input_bytes": 3e6, "allowed_on": "edge"}]}
    scheduler = Scheduler("greedy", one_server(CHAIN, uplink_bps=4e7))
    assert scheduler.submit(app, "d0", 0, id="job")["transfers"][0]["finish_s"] == approx(0.6)
    assert scheduler.set_links("d0", 0.01, uplink_bps=4e6).delayed == ["job"]
    stretched = scheduler.get_plan("job")  # 0.59 s were left, at a tenth of the rate
    assert stretched["transfers"][0]["finish_s"] == approx(5.91)
    assert stretched["tasks"][0]["start_s"] == approx(5.91)
    assert not stretched["meets_deadline"]
    assert scheduler.submit(app, "d0", 0.02)["transfers"][0]["start_s"] == approx(5.91)


def test_clock_handles_a_slightly_late_request_as_of_now(scheduler):
    scheduler.submit(APP, "d0", 10, id="job")
    assert scheduler.submit(APP, "d1", 9.999)["release_s"] == 10
    assert "job" in scheduler.server_down("edge", 9.999).broken
    with pytest.raises(InputError, match=r"max_skew_s \(0.25\)"):
        scheduler.server_up("edge", 9)
    assert scheduler.now_s == 10


def test_clock_refuses_epoch_milliseconds(scheduler):
    with pytest.raises(InputError, match="times are seconds"):
        scheduler.submit(APP, "d0", 1.8e12)
    scheduler.submit(APP, "d0", 1.8e9, id="job")
    with pytest.raises(InputError, match="max_jump_s"):
        scheduler.submit(APP, "d0", 1.8e12)
    assert (scheduler.now_s, scheduler.active) == (1.8e9, ["job"])


def test_clock_limits_are_settable():
    scheduler = Scheduler("aee", one_server(CHAIN), max_skew_s=5, max_jump_s=10)
    scheduler.submit(APP, "d0", 100)
    scheduler.submit(APP, "d0", 96)
    with pytest.raises(InputError, match=r"max_jump_s \(10\)"):
        scheduler.submit(APP, "d0", 111)


def test_reset_clock_frees_reservations_and_keeps_outages(scheduler):
    scheduler.server_down("edge", 0)
    scheduler.submit(APP, "d0", 0, id="ended")
    scheduler.submit(APP, "d0", 1000, id="job")
    assert scheduler.reset_clock(0).broken == ["job"]
    with pytest.raises(InputError, match="unknown application"):
        scheduler.report("ended", "started", 0, task="a")
    assert scheduler.submit(APP, "d0", 0, id="ended")["delay_s"] == approx(0.3)
    assert scheduler.active == ["ended"]


def test_dry_run_changes_nothing(scheduler):
    proposed = scheduler.submit(APP, "d0", 5, dry_run=True)
    assert (proposed["status"], scheduler.now_s, scheduler.active) == ("proposed", 0, [])
    assert scheduler.submit(APP, "d0", 5) == proposed | {"id": "app-1", "status": "admitted"}


def test_reject_late_reserves_nothing_for_a_late_application(scheduler):
    arguments = {"deadline_s": 0.4, "reject_late": True}
    assert scheduler.submit(APP, "d0", 0, id="first", **arguments)["status"] == "admitted"
    assert scheduler.submit(APP, "d1", 0, id="second", **arguments)["status"] == "rejected"
    assert scheduler.active == ["first"]
    assert scheduler.submit(APP, "d1", 0, id="second")["delay_s"] == approx(0.425)


def test_repeated_id_returns_the_same_plan(scheduler):
    plan = scheduler.submit(APP, "d0", 0, id="job")
    assert scheduler.submit(APP, "d0", 0.1, id="job") == plan == scheduler.get_plan("job")
    with pytest.raises(InputError, match="other content"):
        scheduler.submit(APP, "d1", 0.1, id="job")
    scheduler.server_up("edge", 50)
    assert scheduler.submit(APP, "d0", 0, id="job") == plan == scheduler.get_plan("job")
    assert scheduler.submit(APP, "d0", 60, id="job")["release_s"] == 60  # an ended id is free


def test_added_servers_and_devices_are_used(scheduler):
    scheduler.submit(APP, "d0", 0, id="job")
    scheduler.add_server("fast", 0, uplink_bps={"d1": 8e6}, downlink_bps=16e6, cpu_hz=4e9)
    assert scheduler.remove_server("edge", 0).broken == ["job"]
    assert list_placements(scheduler.submit(APP, "d0", 0)) == ["local", "local"]
    assert scheduler.submit(APP, "d1", 0)["delay_s"] == approx(0.275)
    scheduler.add_device("new", 1, uplink_bps=8e6, downlink_bps=[16e6], cpu_hz=2e9)
    assert scheduler.submit(APP, "new", 1, id="last")["delay_s"] == approx(0.225)
    assert scheduler.remove_device("new", 1.01).broken == ["last"]
    site = scheduler.get_site()
    assert site["servers"] == [{"name": "fast", "cpu_hz": 4e9, "down": False}]
    assert [each["uplink_bps"] for each in site["devices"]] == [{"fast": 0}, {"fast": 8e6}]


@pytest.mark.parametrize(
    ("operation", "arguments", "message"),
    [
        ("add_server", ("edge", 1, 1e6, 1e6), "defined twice"),
        ("add_server", ("local", 1, 1e6, 1e6), "cannot be called"),
        ("add_server", ("new", 1, 1e6, {"nobody": 1e6}), "unknown device"),
        ("add_server", ("new", 1, 1e6, 1e6, 1e-300), "between 1 and"),
        ("add_device", ("d0", 1, 1e6, 1e6), "exists already"),
        ("add_device", ("new", 1, 1e6, 1e-320), "between 1 and"),
        ("remove_server", ("edge", 1), "last server"),
        ("remove_device", ("nobody", 1), "unknown device"),
    ],
)
def test_invalid_topology_change_changes_nothing(scheduler, operation, arguments, message):
    site = scheduler.get_site()
    with pytest.raises(InputError, match=message):
        getattr(scheduler, operation)(*arguments)
    assert (scheduler.get_site(), scheduler.now_s) == (site, 0)


def test_random_arrivals_never_overbook(smoke_run):
    rng, servers = random.Random(0), {name: Server(name, 2.4e9) for name in SERVER_NAMES}
    scheduler, plans, now_s, max_active_count = Scheduler(smoke_run.path, SITE), {}, 1e6, 0
    policies = [scheduler.policy, fedora_flwr.load_policy("are"), fedora_flwr.load_policy("greedy")]
    apps = [random_application(rng, 8) for _ in range(200)]
    for index in range(1000):
        now_s += rng.expovariate(15)
        scheduler.policy, withdrawn = policies[index // 50 % 3], []
        if index == 400:
            down_s, withdrawn = now_s, scheduler.server_down("edge-1", now_s).broken
        if index == 500:
            up_s = now_s
            scheduler.server_up("edge-1", now_s)
        if rng.random() < 0.1 and scheduler.active:
            withdrawn.append(rng.choice(scheduler.active))
            scheduler.cancel(withdrawn[-1], now_s)
        plans |= {id: scheduler.get_plan(id) for id in withdrawn}
        app, name = rng.choice(apps), rng.choice(DEVICE_NAMES)
        plan = scheduler.submit(app, name, now_s)
        if index % 5 == 0:
            check_device(Device(name, app, (3e7,) * 3, (4e7,) * 3, release_s=now_s), plan, servers)
        plans[plan["id"]] = plan
        max_active_count = max(max_active_count, len(scheduler.active))

    reservations = check_no_overbooking(plans.values())
    assert len(reservations) == 3 + 3 * 10
    assert not [start_s for start_s, _, _ in reservations["edge-1"] if down_s < start_s < up_s]
    assert 5 < max_active_count < 200
