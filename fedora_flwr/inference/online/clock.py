"""Which times a request may carry."""

from envs.common.errors import InputError
from fedora_flwr.inference.online.options import SchedulerOptions
from fedora_flwr.inference.online.state import Counters

MAX_TIME_S = 1e11  # epoch seconds stay below it, and epoch milliseconds do not


def check_time(at_s: float, counters: Counters, options: SchedulerOptions, hint: str) -> None:
    """`hint` is appended to an error that the stored clock causes."""
    lead_s = at_s - counters.now_s
    if lead_s < -options.max_skew_s:
        offset, limit = f"{-lead_s:g} s before", f"max_skew_s ({options.max_skew_s:g})"
    elif lead_s > options.max_jump_s and counters.is_clock_set:
        offset, limit = f"{lead_s:g} s after", f"max_jump_s ({options.max_jump_s:g})"
    else:
        return check_time_range(at_s)
    raise InputError(
        f"at_s ({at_s}) is {offset} the scheduler's clock ({counters.now_s}), beyond {limit}; "
        f"times are seconds, and reset_clock sets another clock{hint}"
    )


def check_time_range(at_s: float) -> None:
    if at_s > MAX_TIME_S:
        raise InputError(f"at_s ({at_s}) exceeds {MAX_TIME_S:g}: times are seconds")
