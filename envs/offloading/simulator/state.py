"""The arrays that the simulator works on: any number of episodes, with their state.

Tasks are stored in the order in which they are decided, so a task's index is its decision index.
An arrival batch is the applications that are planned together. A step is the tasks that are
decided together: each application's t-th task in round-robin order, and otherwise one task.
"""

from typing import Any, NamedTuple

import numpy as np

LOCAL = 0  # placement 0 is the device; placement s + 1 is server s
DOWN, UP = 0, 1  # link directions, and the side that each leads to: the device, the servers
NONE = -1
CPU, UPLINK, DOWNLINK = range(3)  # a device's resources
CELL = 0  # in `shared_links`; index s + 1 is server s's backhaul, with UP leaving the server

type Record = Any  # an element of a record array; compiled code reads its fields as attributes


def build_record_dtype(integers: str = "", floats: str = "", flags: str = "") -> np.dtype:
    """Each argument lists field names, separated by spaces."""
    kinds = ((integers, np.int64), (floats, np.float64), (flags, np.bool_))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


# Each record holds its inputs, then what the simulator fills in. `first_x:end_x` is a slice.
EPISODE = build_record_dtype(
    integers="first_decision end_decision first_app end_app first_item end_item "
    "first_reservation end_reservation",
    floats="delay_weight energy_weight price_weight min_share airtime_s subchannel_share",
    # `has_network`: it has a backhaul, a cloud, a price, a shared cell or time-varying rates.
    # `uses_rate_samples`: transfers follow `rate_samples`, not `rates`; no scheduler may set it.
    flags="serial has_network has_backhaul has_cloud uses_rate_samples",
)
# `*_busy_s`: unavailable until then. `*_free_s`: the end of the last use by any application.
DEVICE = build_record_dtype(
    floats="cpu_hz kappa tx_power_w cpu_busy_s uplink_busy_s downlink_busy_s "
    "cpu_free_s uplink_free_s downlink_free_s"
)
# A device's resource or a shared link: its slice of `device_segments`, empty without contention.
RESOURCE = build_record_dtype(integers="first_segment end_segment segment_count")
SERVER = build_record_dtype(
    integers="segment_count users",
    floats="cpu_hz backhaul_bps backhaul_latency_s price_per_s airtime_s requested_share",
    flags="is_cloud",
)
# `*_free_s`: the end of this application's last use of its device's resource.
APP = build_record_dtype(
    integers="episode device arrival_batch task_count last_decision batch_end_decision violations",
    floats="release_s deadline_s energy_budget_j cycles critical_path_cycles offered_load "
    "finish_s energy_j monetary_cost finish_lower_bound_s cpu_free_s uplink_free_s downlink_free_s",
)
# `step` is the task's position in its application. `size_factor` is actual over declared size.
TASK = build_record_dtype(
    integers="app source step step_first_decision step_end_decision next_decision_index "
    "first_successor end_successor first_read end_read first_write end_write placement",
    floats="cycles size_factor critical_path_cycles remaining_cycles site_cycles output_bits "
    "share released_s ready_s start_s finish_s energy_j radio_s backhaul_s bound_increase_s "
    "delay_increase_s app_delay_s app_energy_j forecast_s horizon_s",
)
ITEM = build_record_dtype(integers="source producer", floats="bits size_factor", flags="is_result")
# An item on one side of the radio.
REPLICA = build_record_dtype(integers="server", floats="sent_s available_at_s")
# An item sent to a server over the backhaul.
FORWARD = build_record_dtype(floats="sent_s available_at_s")
# A radio link's slice of `rate_samples`, which repeats. Time 0 is `offset_s` into it.
LINK = build_record_dtype(integers="first_sample end_sample", floats="offset_s recent_bps")
RATE_SAMPLE = build_record_dtype(floats="until_s bps")
# Made before the episode: on `server`; if that is NONE, on a resource of `device`; if that is NONE
# too, on the shared link whose flat index is `resource`.
RESERVATION = build_record_dtype(integers="server device resource", floats="start_s finish_s share")
# The load of a server or of a device's resource, until the next segment.
LOAD_SEGMENT = build_record_dtype(floats="from_s load")


class SimulatorState(NamedTuple):
    episodes: np.ndarray  # [episodes]
    devices: np.ndarray  # [episodes, devices]
    servers: np.ndarray  # [episodes, servers]
    apps: np.ndarray  # [applications]
    tasks: np.ndarray  # [decisions]
    successors: np.ndarray  # decision indices, sliced by each task
    reads: np.ndarray  # item indices, sliced by each task
    items: np.ndarray  # [items], by producer
    replicas: np.ndarray  # [items, side]
    rates: np.ndarray  # [decisions, servers, direction], in bit/s, as schedulers know them
    allowed: np.ndarray  # [decisions, placements]: pins, `allowed_on` and reachability
    reservations: np.ndarray
    load_profiles: np.ndarray  # [episodes, servers, segments]
    resources: np.ndarray  # [episodes, devices, resource]
    device_segments: np.ndarray  # sliced by each resource and shared link
    shared_links: np.ndarray  # [episodes, 1 + servers, direction]; empty without `has_network`
    forwards: np.ndarray  # [items, servers]; empty without `has_backhaul`
    links: np.ndarray  # [applications, servers, direction]; empty if rates are constant
    rate_samples: np.ndarray  # sliced by each link

    @property
    def has_rate_series(self) -> bool:
        return len(self.rate_samples) > 0

    def copy(self) -> SimulatorState:
        return SimulatorState(*(array.copy() for array in self))

    def copy_for_replay(self) -> SimulatorState:
        """Shares the arrays that a replay only reads, and leaves out what it rebuilds."""
        copied = (
            "episodes devices servers apps tasks items replicas resources shared_links forwards"
        )
        return self._replace(
            **{name: _copy_records(getattr(self, name)) for name in copied.split()},
            load_profiles=np.empty_like(self.load_profiles),
            device_segments=np.empty_like(self.device_segments),
        )


def _copy_records(records: np.ndarray) -> np.ndarray:
    """NumPy copies a record array field by field, which is several times slower than as bytes."""
    return records.view(np.uint8).copy().view(records.dtype) if records.size else records
