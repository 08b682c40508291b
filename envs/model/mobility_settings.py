"""The `channel.mobility` settings."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from envs.common.fields import NonNegativeFloat, Number, OneOrMore, PositiveFloat, Range, Settings
from envs.readers.positions import MAX_COORDINATE_M, PositionColumns

Coordinate = Annotated[Number, Field(ge=-MAX_COORDINATE_M, le=MAX_COORDINATE_M)]
Length = Annotated[PositiveFloat, Field(le=MAX_COORDINATE_M)]


class MobilitySettings(Settings):
    model: Literal["random_waypoint", "gauss_markov", "file"] = "random_waypoint"
    area_m: tuple[Length, Length] = (100.0, 100.0)  # under `file`, the positions' bounding box
    # Empty: evenly along the centre line of the area's longer side.
    server_positions_m: list[tuple[Coordinate, Coordinate]] = []
    step_s: Annotated[Number, Field(ge=1e-3, le=1e4)] = 0.2  # a rate is constant for this long
    speed_mps: Range[Annotated[Number, Field(ge=1e-3)]] = (0.5, 2.0)
    # random_waypoint
    pause_s: Range[Annotated[NonNegativeFloat, Field(le=1e6)]] = (0.0, 0.0)
    # gauss_markov
    memory_s: PositiveFloat = 5.0  # the time constant of the velocity's autocorrelation
    speed_deviation: Annotated[Number, Field(ge=0, le=10)] = 0.3  # per axis, over the mean speed
    # file
    files: OneOrMore[str] = []
    columns: PositionColumns = PositionColumns()
    decimal: Literal["auto", ".", ","] = "auto"
    # The channel.
    reference_loss_db: Annotated[Number, Field(ge=0, le=200)] = 30.0  # at 1 m
    path_loss_exponent: Annotated[Number, Field(ge=0, le=8)] = 2.7
    shadowing_db: Annotated[Number, Field(ge=0, le=30)] = 4.0  # its standard deviation
    shadowing_distance_m: PositiveFloat = 20.0  # over which its correlation falls to 1 / e

    @model_validator(mode="after")
    def _check_consistency(self) -> MobilitySettings:
        if (self.model == "file") != bool(self.files):
            raise ValueError("model=file needs files, and no other model takes them")
        if self.model != "file" and self.speed_mps[1] * self.step_s > max(self.area_m):
            raise ValueError(
                f"at speed_mps {self.speed_mps[1]:g} a device crosses area_m within one step_s"
            )
        return self
