"""Which arrays stay on their sites in each round."""

from collections.abc import Sequence
from dataclasses import dataclass

ALL_ARRAYS = ("*",)


@dataclass(frozen=True)
class Personalization:
    patterns: Sequence[str] = ()  # of the arrays that are personal in every round
    first_local_round: int | None = None  # from this round on, all arrays are personal

    @property
    def is_enabled(self) -> bool:
        return bool(self.patterns) or self.first_local_round is not None

    def is_local_round(self, server_round: int) -> bool:
        return self.first_local_round is not None and server_round >= self.first_local_round

    def get_patterns(self, server_round: int) -> list[str]:
        return list(ALL_ARRAYS if self.is_local_round(server_round) else self.patterns)
