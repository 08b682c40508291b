"""A site for the online scheduler, and an overbooking check of the plans that it returns."""

from collections import defaultdict

from plan_checker import check_capacity

SERVER_NAMES = ["edge-0", "edge-1", "edge-2"]
DEVICE_NAMES = [f"d{index}" for index in range(10)]
UPLINK_BPS, DOWNLINK_BPS = 3e7, 4e7
SITE = {
    "servers": [{"name": name} for name in SERVER_NAMES],
    "devices": [
        {"name": name, "uplink_bps": UPLINK_BPS, "downlink_bps": DOWNLINK_BPS}
        for name in DEVICE_NAMES
    ],
}


def get_resource_use(plan, entry):
    """The resource that a task or transfer occupies, and its share of it."""
    placement = entry.get("direction") or entry["on"]
    if placement in ("local", "up", "down"):
        return (plan["name"], placement), 1
    return placement, entry["share"]


def check_no_overbooking(plans):
    """Returns each resource's (start_s, finish_s, share) reservations."""
    reservations = defaultdict(list)
    for plan in plans:
        for entry in plan["tasks"] + plan["transfers"]:
            resource, share = get_resource_use(plan, entry)
            reservations[resource].append((entry["start_s"], entry["finish_s"], share))
    for each in reservations.values():
        check_capacity(each)
    return reservations


def index_entries(plan):
    """Tasks by name, and transfers by (producer, data)."""
    entries = {task["name"]: task for task in plan["tasks"]}
    return entries | {(each["from"], each["data"]): each for each in plan["transfers"]}


def find_predecessors(app, plan):
    """For each key of `index_entries`, the keys that must have finished before it starts."""
    entries = index_entries(plan)
    predecessors = {key: set() for key in entries}
    for earlier, later in app.dependencies:
        predecessors[later].add(earlier)
    for item in app.items:
        if transfer := entries.get(key := (item.producer, item.name)):
            predecessors[key] |= {item.producer} - {None}
            for consumer in item.consumers:
                if (entries[consumer]["on"] == "local") == (transfer["direction"] == "down"):
                    predecessors[consumer].add(key)
    return predecessors


def check_precedence(app, plan):
    entries = index_entries(plan)
    for key, predecessors in find_predecessors(app, plan).items():
        for earlier in predecessors:
            assert entries[earlier]["finish_s"] <= entries[key]["start_s"] + 1e-9
