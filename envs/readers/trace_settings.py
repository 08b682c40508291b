"""The `channel.trace` settings."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from envs.common.fields import OneOrMore, PositiveFloat, Settings, declare_omittable
from envs.readers.records import Name

Unit = Literal["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "B/s", "kB/s", "MB/s", "snr_db"]
TABLE_SETTINGS = ("uplink", "downlink", "duration", "time", "time_format", "max_gap", "where")


def _coerce_cell(value: Any) -> Any:
    return str(value) if isinstance(value, bool | int | float) else value


class TraceSettings(Settings):
    files: Annotated[OneOrMore[str], Field(min_length=1)]  # files, directories or globs
    format: Literal["table", "mahimahi", "iperf3"] = declare_omittable("table")
    unit: Unit | None = None
    header: bool = declare_omittable(True)  # without one, columns are positions from 1
    # Column names. If only one direction is named, it serves for both.
    uplink: Name | None = None
    downlink: Name | None = None
    # Either one weights the samples by their duration; otherwise they have equal weights.
    duration: Name | None = None
    time: Name | None = None
    time_format: str | None = None  # for strptime; None reads numbers or ISO 8601
    max_gap: PositiveFloat | None = declare_omittable(None)  # None: a multiple of the usual step
    # Selects the rows with these values.
    where: dict[Name, Annotated[str, BeforeValidator(_coerce_cell)]] = Field(default_factory=dict)
    missing: Literal["skip", "outage", "hold", "error"] = "skip"
    decimal: Literal["auto", ".", ","] = "auto"
    replay: bool = declare_omittable(False)  # in time order; otherwise one sample per application
    # Under `replay`, the seconds per unit of `time` or `duration`; without either, per row.
    time_unit_s: Annotated[PositiveFloat, Field(le=1e6)] = declare_omittable(1.0)

    @model_validator(mode="after")
    def _check_consistency(self) -> TraceSettings:
        if self.format != "table":
            unused = [name for name in TABLE_SETTINGS if getattr(self, name)]
            unused += ["time_unit_s"] * (self.time_unit_s != 1)
            if unused := unused + ["unit"] * (self.unit not in (None, "bit/s")):
                raise ValueError(f"the format {self.format} takes no {', '.join(unused)}")
            return self
        if self.uplink is None and self.downlink is None:
            raise ValueError("name an uplink column, a downlink column or both")
        if self.unit is None:
            raise ValueError("give the unit of the rates, such as Mbit/s")
        if self.duration and self.time:
            raise ValueError("give duration or time, not both")
        if (self.time_format or self.max_gap) and not self.time:
            raise ValueError("time_format and max_gap need a time column")
        for name in () if self.header else self.column_names:
            if not name.isdecimal() or name.startswith("0"):
                raise ValueError(f"without a header, a column is a position from 1 (got {name!r})")
        return self

    @property
    def link_columns(self) -> list[str]:
        """The uplink's column and the downlink's."""
        names = [name for name in (self.uplink, self.downlink) if name is not None]
        return [names[0], names[-1]]

    @property
    def timing_columns(self) -> list[str]:
        return [name for name in (self.duration, self.time) if name is not None]

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys([*self.link_columns, *self.timing_columns, *self.where]))
