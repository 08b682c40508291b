"""Could this plan really run? Plain Python that shares no code with the simulator."""

import math
from itertools import pairwise

from pytest import approx

TOLERANCE = 1e-9
DEFAULTS = {"cpu_hz": 1e9, "kappa": 1e-27, "tx_power_w": 0.2}


def check_plan(scenario, plan, weights=(0.5, 0.5), get_series=None, price_weight=1.0):
    """`get_series(device, transfer)` gives the true rate of a transfer's link, if that varies.

    It returns an offset in seconds, and one period as a list of (duration_s, bps).
    """
    servers = {server.name: server for server in scenario.servers}
    assert [device["name"] for device in plan["devices"]] == [d.name for d in scenario.devices]
    for device, planned in zip(scenario.devices, plan["devices"], strict=True):
        check_device(device, planned, servers, get_series)
    check_cell(scenario, plan["devices"])
    check_backhaul_capacity(servers, plan["devices"])
    for name, server in servers.items():
        if server.is_cloud:
            continue
        reservations = [(entry.start_s, entry.finish_s, entry.share) for entry in server.reserved]
        for device in plan["devices"]:
            reservations += [
                (task["start_s"], task["finish_s"], task["cpu_hz"] / server.cpu_hz)
                for task in device["tasks"]
                if task["on"] == name
            ]
        check_capacity(reservations)
    count = len(plan["devices"])
    delay_s = sum(device["delay_s"] for device in plan["devices"]) / count
    energy_j = sum(device["energy_j"] for device in plan["devices"]) / count
    assert (plan["delay_s"], plan["energy_j"]) == approx((delay_s, energy_j))
    price = sum(device.get("monetary_cost", 0) for device in plan["devices"]) / count
    assert plan.get("monetary_cost", 0) == approx(price)
    cost = weights[0] * delay_s + weights[1] * energy_j + price_weight * price
    assert plan["cost"] == approx(cost)


def check_cell(scenario, devices):
    """At most `subchannels` transfers run at once in each direction."""
    if scenario.subchannels is None:
        return
    for direction in ("up", "down"):
        reserved = getattr(scenario, f"{direction}link_reserved")
        check_capacity(
            [(each.start_s, each.finish_s, each.share) for each in reserved]
            + [
                (each["start_s"], each["finish_s"], 1 / scenario.subchannels)
                for device in devices
                for each in device["transfers"]
                if each["direction"] == direction
            ]
        )


def get_route(servers, source, target):
    """The bandwidth and the latency between two servers."""
    ends = servers[source], servers[target]
    bandwidth = min(end.backhaul_bps or math.inf for end in ends)
    return bandwidth, sum(end.backhaul_latency_s for end in ends)


def check_backhaul_capacity(servers, devices):
    """The rates that enter or leave a server never sum above its bandwidth."""
    transfers = [each for device in devices for each in device.get("backhaul_transfers", ())]
    for name, server in servers.items():
        for end, reserved in (
            ("source", server.egress_reserved),
            ("target", server.ingress_reserved),
        ):
            uses = [(each.start_s, each.finish_s, each.share) for each in reserved]
            for each in transfers:
                if each[end] == name and server.backhaul_bps:
                    bps, latency_s = get_route(servers, each["source"], each["target"])
                    share = bps / server.backhaul_bps
                    uses.append((each["start_s"], each["finish_s"] - latency_s, share))
            check_capacity(uses)


def count_bits(offset_s, period, start_s, finish_s):
    """The integral of a periodic, piecewise-constant rate."""

    def count_from_origin(time_s):
        period_count, rest_s = divmod(time_s + offset_s, sum(span_s for span_s, _ in period))
        bits = 0.0
        for span_s, bps in period:
            bits += bps * (period_count * span_s + min(span_s, max(rest_s, 0.0)))
            rest_s -= span_s
        return bits

    return count_from_origin(finish_s) - count_from_origin(start_s)


def check_capacity(reservations):
    """(start, finish, share): the shares never sum above 1."""
    running = [each for each in reservations if each[1] - each[0] > 2 * TOLERANCE]
    events = [(start + TOLERANCE, share) for start, _, share in running]
    events += [(finish - TOLERANCE, -share) for _, finish, share in running]
    load = 0.0
    for time_s, change in sorted(events):
        load += change
        assert load <= 1 + 1e-6, f"overbooked at {time_s}"


def check_no_overlap(entries, busy_until_s=0.0, reserved=()):
    spans = sorted((entry["start_s"], entry["finish_s"]) for entry in entries)
    for start_s, finish_s in spans:
        for other in reserved:
            assert min(finish_s, other.finish_s) - max(start_s, other.start_s) <= TOLERANCE
    for (_, finish_s), (start_s, _) in pairwise([(0.0, busy_until_s), *spans]):
        assert start_s >= finish_s - TOLERANCE


def check_device(device, planned, servers, get_series=None):
    value = {key: getattr(device, key) or default for key, default in DEFAULTS.items()}
    tasks = {task["name"]: task for task in planned["tasks"]}
    assert len(tasks) == len(planned["tasks"]) == len(device.app.tasks)
    reachable = {
        name
        for name, up, down in zip(servers, device.uplink_bps, device.downlink_bps, strict=True)
        if up > 0 and down > 0
    }
    consumers = {name for item in device.app.items for name in item.consumers}
    energy_j = price = 0.0
    for task in device.app.tasks:
        run = tasks[task.name]
        is_local = run["on"] == "local"
        assert is_local or run["on"] in reachable
        if task.allowed_on is not None:
            assert run["on"] in task.allowed_on
        elif not task.after and task.name not in consumers:
            assert is_local
        limit_hz = value["cpu_hz"] if is_local else servers[run["on"]].cpu_hz
        assert 0.1 * limit_hz * (1 - TOLERANCE) <= run["cpu_hz"] <= limit_hz * (1 + TOLERANCE)
        assert run["finish_s"] - run["start_s"] == approx(task.cycles / run["cpu_hz"], abs=1e-8)
        assert run["start_s"] >= device.release_s - TOLERANCE
        for earlier in task.after:
            assert run["start_s"] >= tasks[earlier]["finish_s"] - TOLERANCE
        energy_j += is_local * value["kappa"] * task.cycles * run["cpu_hz"] ** 2
        price += 0 if is_local else servers[run["on"]].price_per_s * task.cycles / limit_hz
    assert planned.get("monetary_cost", 0) == approx(price)
    local = [task for task in planned["tasks"] if task["on"] == "local"]
    check_no_overlap(local, device.cpu_busy_until_s, device.cpu_reserved)

    ups = [each for each in planned["transfers"] if each["direction"] == "up"]
    downs = [each for each in planned["transfers"] if each["direction"] == "down"]
    check_no_overlap(ups, device.uplink_busy_until_s, device.uplink_reserved)
    check_no_overlap(downs, device.downlink_busy_until_s, device.downlink_reserved)
    energy_j += value["tx_power_w"] * sum(up["finish_s"] - up["start_s"] for up in ups)
    assert planned["energy_j"] == approx(energy_j, abs=1e-8)

    end_s = max(task["finish_s"] for task in planned["tasks"])
    transfers = {
        (transfer["from"], transfer["data"]): transfer for transfer in planned["transfers"]
    }
    assert len(transfers) == len(planned["transfers"]), "an item crossed the radio twice"
    forwards = {}
    for each in planned.get("backhaul_transfers", ()):
        forwards.setdefault((each["from"], each["data"]), []).append(each)
    for item in device.app.items:
        transfer = transfers.pop((item.producer, item.name), None)
        end_s = max(end_s, check_item(device, item, tasks, transfer, servers, get_series))
        check_forwards(item, tasks, transfer, forwards.pop((item.producer, item.name), []), servers)
    assert not transfers and not forwards
    assert planned["delay_s"] == approx(end_s - device.release_s, abs=1e-8)


def check_forwards(item, tasks, transfer, forwards, servers):
    """The item goes once from the first server that has it to each other one that needs it."""
    needs = [(tasks[name]["on"], tasks[name]["start_s"]) for name in item.consumers]
    if transfer and transfer["direction"] == "down":
        needs.append((transfer["server"], transfer["start_s"]))
    if transfer and transfer["direction"] == "up":
        origin, available_s = transfer["server"], transfer["finish_s"]
    else:
        producer = tasks.get(item.producer, {"on": "local", "finish_s": 0.0})
        origin, available_s = producer["on"], producer["finish_s"]
    needs = [
        (target, needed_s)
        for target, needed_s in needs
        if item.size_bytes > 0
        and target not in ("local", origin)
        and get_route(servers, origin, target) != (math.inf, 0)
    ]
    by_target = {each["target"]: each for each in forwards}
    assert sorted(each["target"] for each in forwards) == sorted({target for target, _ in needs})
    for target, needed_s in needs:
        forward, (bps, latency_s) = by_target[target], get_route(servers, origin, target)
        assert forward["source"] == origin and forward["start_s"] >= available_s - TOLERANCE
        duration_s = forward["finish_s"] - forward["start_s"]
        assert duration_s == approx(latency_s + 8 * item.size_bytes / bps, abs=1e-8)
        assert forward["finish_s"] <= needed_s + TOLERANCE


def check_item(device, item, tasks, transfer, servers, get_series):
    """Returns when the item is on the device if it is a result, else 0."""
    producer = tasks.get(item.producer, {"on": "local", "finish_s": device.release_s})
    is_produced_locally = producer["on"] == "local"
    readers = [tasks[name] for name in item.consumers]
    remote_readers = [
        reader for reader in readers if (reader["on"] == "local") != is_produced_locally
    ]
    for reader in readers:
        assert reader["start_s"] >= producer["finish_s"] - TOLERANCE
    needs_transfer = item.size_bytes > 0 and (
        bool(remote_readers) or (item.result and not is_produced_locally)
    )
    assert needs_transfer == (transfer is not None)
    if transfer is None:
        return producer["finish_s"] * item.result
    assert transfer["direction"] == ("up" if is_produced_locally else "down")
    links = device.uplink_bps if is_produced_locally else device.downlink_bps
    rates = {
        name: bps for name, bps in zip(servers, links, strict=True) if not servers[name].is_cloud
    }
    ends = [reader["on"] for reader in remote_readers] if is_produced_locally else [producer["on"]]
    is_gateway = rates[transfer["server"]] == max(rates.values())
    assert transfer["server"] in ends or (is_gateway and any(servers[end].is_cloud for end in ends))
    assert transfer["start_s"] >= producer["finish_s"] - TOLERANCE
    for reader in remote_readers:
        assert reader["start_s"] >= transfer["finish_s"] - TOLERANCE
    bits, start_s, finish_s = 8 * item.size_bytes, transfer["start_s"], transfer["finish_s"]
    if get_series:
        series = get_series(device, transfer)
        assert count_bits(*series, start_s, finish_s) == approx(bits)
        assert count_bits(*series, finish_s - 1e-7, finish_s) > 0, "it ends after its last bit"
    else:
        assert finish_s - start_s == approx(bits / rates[transfer["server"]], abs=1e-8)
    return (producer if is_produced_locally else transfer)["finish_s"] * item.result
