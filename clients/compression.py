"""The built-in compressors, and error feedback. NumPy only, since the server decompresses."""

import inspect
import zlib
from typing import Any

import numpy as np

from clients.imports import import_object
from envs.common.errors import InputError
from strategies.protocol import Arrays, Compressor, compress_arrays, decompress_arrays

BLOCK_SIZE = 256  # values per scale
MAX_CODE = 127
MIN_SCALE = 1e-30  # so that a vector of zeros can be divided by its scale


class Int8Compressor:
    """Rounds each value to 8 bits of its block's largest magnitude, then deflates the codes."""

    def compress(self, vector: np.ndarray) -> Arrays:
        blocks = np.pad(vector, (0, -len(vector) % BLOCK_SIZE)).reshape(-1, BLOCK_SIZE)
        scales = np.abs(blocks).max(axis=1, keepdims=True) / MAX_CODE
        codes = np.rint(blocks / np.maximum(scales, MIN_SCALE)).astype(np.int8)
        return {"codes": _deflate_bytes(codes.ravel()[: len(vector)]), "scales": scales.ravel()}

    def decompress(self, payload: Arrays, size: int) -> np.ndarray:
        codes = _inflate_bytes(payload["codes"], size).view(np.int8)
        return codes * payload["scales"][np.arange(size) // BLOCK_SIZE]


class TopKCompressor:
    """A bit mask of the `fraction` of the values with the largest magnitudes, and those values.

    They are rounded to multiples of twice the smallest, so their error is within that of the
    dropped values. Most then take two bits, which leaves room for more of them.
    """

    def __init__(self, fraction: float = 0.2) -> None:
        if isinstance(fraction, bool) or not 0 < fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1 (got {fraction})")
        self.fraction = fraction

    def compress(self, vector: np.ndarray) -> Arrays:
        magnitudes, count = np.abs(vector), max(1, round(self.fraction * len(vector)))
        threshold = np.partition(magnitudes, -count)[-count]
        step = max(2 * threshold, magnitudes.max() / MAX_CODE, MIN_SCALE)
        codes = np.copysign(np.floor(magnitudes / step + 0.5), vector).astype(np.int8)
        return {
            "mask": _deflate_bytes(np.packbits(codes != 0)),
            "codes": _deflate_bytes(codes[codes != 0]),
            "step": np.array([step], np.float32),
        }

    def decompress(self, payload: Arrays, size: int) -> np.ndarray:
        bits = _inflate_bytes(payload["mask"], -(-size // 8))
        indices, vector = np.unpackbits(bits)[:size].nonzero()[0], np.zeros(size, np.float32)
        codes = _inflate_bytes(payload["codes"], len(indices)).view(np.int8)
        vector[indices] = codes * payload["step"]
        return vector


COMPRESSORS = {"int8": Int8Compressor, "topk": TopKCompressor}


def build_compressor(name: str, options: dict[str, Any]) -> Compressor:
    """`name` is `strategy.compression`, and `options` is `strategy.compression_options`."""
    key = "strategy.compression"
    if name not in COMPRESSORS and ":" not in name:
        raise InputError(f"{key}: {name!r} is not {', '.join(COMPRESSORS)} or module:Class")
    compressor_class = COMPRESSORS.get(name) or import_object(name, key)
    if not (inspect.isclass(compressor_class) and issubclass(compressor_class, Compressor)):
        raise InputError(f"{key}: {name} must be a class with `compress` and `decompress`")
    try:
        return compressor_class(**options)
    except (TypeError, ValueError) as error:
        raise InputError(f"{key}_options: cannot use {name} with {options}: {error}") from None


def compress_with_feedback(
    compressor: Compressor, update: Arrays, residual: Arrays
) -> tuple[Arrays, Arrays]:
    """Error feedback: return the payload C(u + e), and the next residual u + e - C(u + e)."""
    corrected = {name: array + residual.get(name, 0) for name, array in update.items()}
    payload = compress_arrays(compressor, corrected)
    received = decompress_arrays(compressor, payload, corrected)
    return payload, {name: array - received[name] for name, array in corrected.items()}


def _deflate_bytes(array: np.ndarray) -> np.ndarray:
    """Codes have runs but no repeated strings, and a search for those makes the result larger."""
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    return np.frombuffer(deflater.compress(array.tobytes()) + deflater.flush(), np.uint8)


def _inflate_bytes(array: np.ndarray, size: int) -> np.ndarray:
    """Reads at most one byte more than `size`, so a small payload cannot exhaust the memory."""
    data = zlib.decompressobj().decompress(array.tobytes(), size + 1)
    return np.frombuffer(data, np.uint8).reshape(size)
