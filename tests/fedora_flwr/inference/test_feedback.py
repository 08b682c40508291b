"""Reports: re-timing, learning, and promised delays."""

import random
from collections import defaultdict
from dataclasses import replace

import pytest
from live_sites import (
    SERVER_NAMES,
    SITE,
    check_no_overbooking,
    check_precedence,
    get_resource_use,
    index_entries,
)
from pytest import approx
from scenarios import CHAIN, one_server, random_application
from simulated_execution import SimulatedSite

from envs.readers import parse_application
from fedora_flwr import InputError, Scheduler
from fedora_flwr.inference.online import learning
from fedora_flwr.inference.online.estimates import (
    Estimate,
    compute_margin,
    predict_amount,
    update_estimate,
)

APP = {"name": "chain", "tasks": CHAIN}  # a: 0 to 0.1 s, upload to 0.2, b to 0.3, download to 0.325


@pytest.fixture
def scheduler():
    with Scheduler("aee", one_server(CHAIN, CHAIN), report_timeout_s=10) as scheduler:
        scheduler.submit(APP, "d0", 0, id="job")
        yield scheduler


def get_delays(revisions):
    return {plan["id"]: plan["delay_s"] for plan in revisions.changed}


def list_durations(plan):
    return [each["finish_s"] - each["start_s"] for each in plan["tasks"] + plan["transfers"]]


def test_report_as_planned_changes_no_plan(scheduler):
    assert scheduler.report("job", "started", 0, task="a") == ([], [])
    assert scheduler.report("job", "finished", 0.1, task="a") == ([], [])


def test_early_finish_moves_this_and_other_plans_earlier(scheduler):
    scheduler.submit(APP, "d1", 0, id="next")  # b waits for the server until 0.3 s
    revisions = scheduler.report("job", "finished", 0.05, task="a")
    assert get_delays(revisions) == approx({"job": 0.275, "next": 0.375})


def test_late_finish_moves_what_cannot_have_started(scheduler):
    scheduler.submit(APP, "d0", 0, id="next")
    revisions = scheduler.report("job", "finished", 0.15, task="a")
    assert get_delays(revisions) == approx({"job": 0.375, "next": 0.475})
    assert revisions.changed[0] == scheduler.get_plan("job")


def test_overdue_task_keeps_its_processor(scheduler):
    scheduler.report("job", "started", 0, task="a")
    assert scheduler.submit(APP, "d0", 2, id="next")["tasks"][0]["start_s"] == approx(2.5)
    revisions = scheduler.report("job", "finished", 2.1, task="a")
    assert get_delays(revisions) == approx({"job": 2.325, "next": 0.425})


def test_task_overdue_beyond_the_timeout_breaks_its_plan(scheduler):
    scheduler.report("job", "started", 0, task="a")
    assert scheduler.submit(APP, "d0", 11)["delay_s"] == approx(0.325)
    assert scheduler.get_plan("job")["status"] == "broken"


def test_report_after_the_planned_end_reopens_the_plan(scheduler):
    scheduler.server_up("edge", 1)
    assert scheduler.active == []
    assert get_delays(scheduler.report("job", "finished", 1, task="b")) == approx({"job": 1.025})
    scheduler.server_up("edge", 2)
    assert (scheduler.active, scheduler.state.counters.finished_count) == ([], 1)


def test_report_of_a_successor_implies_its_predecessors_finished(scheduler):
    scheduler.report("job", "started", 0, task="a")
    assert get_delays(scheduler.report("job", "started", 0.05, task="b")) == approx({"job": 0.175})
    assert scheduler.submit(APP, "d0", 0.05)["tasks"][0]["start_s"] == approx(0.05)


def test_late_report_is_accepted_back_to_the_release(scheduler):
    scheduler.report("job", "started", 0, task="a")
    scheduler.submit(APP, "d1", 5, id="later")
    assert get_delays(scheduler.report("job", "finished", 0.15, task="a")) == approx({"job": 5.225})
    assert scheduler.get_plan("job")["tasks"][0]["finish_s"] == 0.15
    with pytest.raises(InputError, match="before the release"):
        scheduler.report("later", "started", 4, task="a")


def test_repeated_reports_change_nothing(scheduler):
    scheduler.report("job", "finished", 0.15, task="a")
    for event in ("finished", "started"):
        assert scheduler.report("job", event, 0.16, task="a") == ([], [])


def test_failure_is_retried_or_breaks_the_plan(scheduler):
    assert get_delays(scheduler.report("job", "failed", 0.25, task="b")) == approx({"job": 0.375})
    assert scheduler.report("job", "failed", 0.36, task="b", retry=False) == ([], ["job"])
    plan = scheduler.get_plan("job")
    assert (plan["status"], len(plan["tasks"]), len(plan["transfers"])) == ("broken", 1, 1)


def test_retry_on_a_server_that_is_down_breaks_the_plan(scheduler):
    assert scheduler.server_down("edge", 0.4).broken == []
    assert scheduler.report("job", "failed", 0.4, task="b").broken == ["job"]


def test_cycles_and_sizes_are_learned_by_application_and_task(scheduler):
    revisions = scheduler.report("job", "finished", 0.15, task="a", output_bytes=200_000)
    assert get_delays(revisions) == approx({"job": 0.475})
    scheduler.report("job", "finished", 0.45, task="b", cycles=4e8)
    assert list_durations(scheduler.submit(APP, "d1", 5)) == approx([0.15, 0.2, 0.2, 0.025])
    assert scheduler.submit(APP | {"name": "other"}, "d1", 10)["delay_s"] == approx(0.325)
    scheduler.reset_estimates("chain")
    assert scheduler.submit(APP, "d1", 20)["delay_s"] == approx(0.325)


def test_link_rate_is_learned_until_it_expires_or_is_set(scheduler):
    def get_upload_s(device, at_s):
        return list_durations(scheduler.submit(APP, device, at_s, dry_run=True))[2]

    scheduler.report("job", "finished", 0.5, data="a", start_s=0.1)
    assert [get_upload_s("d0", 5), get_upload_s("d1", 5)] == approx([0.4, 0.1])
    assert get_upload_s("d0", 700) == approx(0.1)
    scheduler.set_links("d0", 5, uplink_bps=16e6)
    assert get_upload_s("d0", 5) == approx(0.05)


def test_unseen_tasks_get_the_median_ratio_of_first_runs(scheduler):
    for index in range(learning.MIN_PRIOR_SAMPLES):
        scheduler.submit(APP | {"name": f"type-{index}"}, "d0", 1 + index, id="run")
        scheduler.report("run", "finished", 1.15 + index, task="a")
    plan = scheduler.submit(APP | {"name": "unseen"}, "d0", 100)
    assert list_durations(plan)[:2] == approx([0.15, 0.15])


def test_promised_delay_includes_the_observed_overrun(scheduler):
    scheduler.report("job", "finished", 0.425, task="a")  # ends at 0.65 s, twice as planned
    scheduler.server_up("edge", 1)
    plan = scheduler.submit(APP | {"name": "other"}, "d0", 1, deadline_s=0.5, reject_late=True)
    assert (plan["delay_s"], plan["promised_delay_s"]) == approx((0.325, 0.65))
    assert (plan["status"], plan["meets_deadline"]) == ("rejected", False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either a task or"),
        ({"task": "a", "data": "a"}, "either a task or"),
        ({"task": "c"}, "no task 'c'"),
        ({"data": "a", "producer": "b"}, "no such transfer"),
        ({"task": "a", "size_bytes": 1}, "does not apply"),
        ({"task": "a", "output_bytes": 1e20}, "the limit is"),
        ({"task": "a", "start_s": 3}, "after at_s"),
        ({"task": "a", "cycles": float("inf")}, "cycles"),
        ({"task": "a", "cycles": 9e8, "output_bytes": {"b": 1}}, "no output 'b'"),
    ],
)
def test_invalid_report_changes_nothing(scheduler, arguments, message):
    plan = scheduler.get_plan("job")
    with pytest.raises(InputError, match=message):
        scheduler.report("job", "finished", 0.2, **arguments)
    assert (scheduler.get_plan("job"), scheduler.now_s) == (plan, 0)
    assert scheduler.submit(APP, "d0", 5)["delay_s"] == approx(0.325)


def test_update_estimate_averages_and_clips_outliers():
    estimate = Estimate()
    for measured in (10, 20, 30):
        estimate = update_estimate(estimate, 10, measured)
    assert estimate == approx((10, 20, 3))
    assert update_estimate(estimate, 10, 1e9).measured == approx((3 * 20 + 80) / 4)


def test_predict_amount_scales_or_offsets_the_declaration():
    assert predict_amount(Estimate(10, 15, 1), 100) == approx(150)
    assert predict_amount(Estimate(0, 1e6, 1), 100) == approx(1e6 + 100)


def test_compute_margin_is_the_conformal_quantile():
    ratios = [1 + index / 100 for index in range(99, 0, -1)]
    assert [compute_margin(ratios, each) for each in (0.5, 0.9, 0.999)] == approx([1.5, 1.9, 1.99])
    assert compute_margin([], 0.99) == compute_margin([0.5], 0.99) == 1


def test_revised_plans_never_overbook_and_keep_precedence():
    rng, scheduler = random.Random(1), Scheduler("are", SITE)
    site = SimulatedSite(scheduler, rng, sigma=0.5)

    def check_active_plans():
        plans = {id: scheduler.get_plan(id) for id in scheduler.active}
        check_no_overbooking(plans.values())
        for id, plan in plans.items():
            check_precedence(site.executions[id].app, plan)

    site.after_report = check_active_plans
    apps = [replace(random_application(rng, 8), name=f"type-{n % 9}") for n in range(40)]
    for execution in site.run(apps, arrival_rate_hz=8):
        assert scheduler.get_plan(execution.plan["id"])["delay_s"] == approx(execution.delay_s)


def test_reports_make_admitted_deadlines_hold_for_slow_tasks():
    def measure_met_share(send_reports):
        rng = random.Random(0)
        site = SimulatedSite(Scheduler("greedy", SITE), rng, send_reports=send_reports)
        apps = [parse_application(APP)] * 300
        results = site.run(apps, 20, deadline_s=0.65, reject_late=True)[100:]
        admitted = [each for each in results if each]
        assert len(admitted) > 50
        return sum(each.meets_deadline for each in admitted) / len(admitted)

    assert measure_met_share(send_reports=False) < 0.9
    assert measure_met_share(send_reports=True) >= 0.97


@pytest.mark.parametrize("seed", range(3))
def test_contradictory_reports_and_changes_never_overbook_the_future(seed):
    """Reports may describe an overbooked present. What is planned must fit around it."""
    rng, scheduler, now_s, plans = random.Random(seed), Scheduler("are", SITE), 1.8e9, []
    for _ in range(250):
        now_s += rng.expovariate(30)
        draw, device, server = rng.random(), rng.choice(["d0", "d1"]), rng.choice(SERVER_NAMES)
        if draw < 0.2 or not plans:
            plans.append(scheduler.submit(random_application(rng, 6), device, now_s))
        elif draw < 0.3:
            scheduler.set_links(device, now_s, uplink_bps={server: rng.choice([0, 4e6, 4e7])})
        elif draw < 0.35:
            rng.choice([scheduler.server_down, scheduler.server_up])(server, now_s)
        elif draw < 0.38:
            scheduler.cancel(rng.choice(plans)["id"], now_s)
        else:
            plan = rng.choice(plans[-5:])
            key = rng.choice(list(index_entries(plan)))
            subject = (
                {"task": key} if isinstance(key, str) else {"producer": key[0], "data": key[1]}
            )
            event = rng.choice(["started", "finished", "finished", "failed"])
            try:
                scheduler.report(plan["id"], event, now_s, retry=draw < 0.9, **subject)
            except InputError as error:
                assert "reported as finished" in str(error)
        spans = defaultdict(list)
        for plan in (scheduler.get_plan(job.id) for job in scheduler.state.jobs.values()):
            for entry in index_entries(plan).values():
                resource, share = get_resource_use(plan, entry)
                spans[resource].append((entry["start_s"], entry["finish_s"], share))
        for each in spans.values():
            for start_s in [start_s for start_s, end_s, _ in each if now_s < start_s < end_s]:
                assert sum(share for a, b, share in each if a <= start_s < b) <= 1 + 1e-9
