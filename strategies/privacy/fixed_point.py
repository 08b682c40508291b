"""Real numbers as digits that Flower's quantiser passes unchanged, so that their sum is exact.

Flower clips silently and rounds at random. A digit is an integer within its clipping range, and its
quantisation step is 1, so it does neither. Digits are summed without carries.
"""

from typing import NamedTuple

import numpy as np

BASE = 2**25  # a digit is in [-BASE / 2, BASE / 2]
MODULUS = 2**32  # holds the sum of 127 sites' digits


class FixedPointFormat(NamedTuple):
    digit_count: int
    step: float

    @property
    def limit(self) -> float:
        return self.step * BASE**self.digit_count / 2

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        """Return [digit_count * size] digits. Raises OverflowError instead of clipping."""
        if not (np.abs(values) < self.limit).all():
            raise OverflowError(f"a value is not finite, or is beyond {self.limit:.3g}")
        remainder, digits = np.rint(values / self.step), []
        for _ in range(self.digit_count):
            quotient = np.rint(remainder / BASE)
            digits.append(remainder - quotient * BASE)
            remainder = quotient
        return np.concatenate(digits)

    def decode_digits(self, digits: np.ndarray) -> np.ndarray:
        """`digits` may be a sum of encodings."""
        rows = digits.reshape(self.digit_count, len(digits) // self.digit_count)
        return self.step * (float(BASE) ** np.arange(self.digit_count)[:, None] * rows).sum(axis=0)
