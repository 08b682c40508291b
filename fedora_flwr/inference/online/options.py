"""The scheduler's settable limits. `Scheduler` and `serve` take them by these names."""

from typing import Annotated

from pydantic import Field

from envs.common.fields import NonNegativeFloat, Number, PositiveFloat, Settings


class SchedulerOptions(Settings):
    confidence: Annotated[Number, Field(gt=0, lt=1)] = 0.99  # of a promised delay
    max_skew_s: NonNegativeFloat = 0.25  # how far `at_s` may lag the clock
    max_jump_s: PositiveFloat = 30 * 86_400.0  # how far `at_s` may lead it
    max_search_ms: NonNegativeFloat = 10_000.0
    report_timeout_s: PositiveFloat = 600.0  # how far a started activity may overrun its estimate
