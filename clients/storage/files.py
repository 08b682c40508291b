"""Atomic writes, and safetensors files with a format version and a checksum."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from envs.common.errors import InputError

# Raise a version when its layout changes, and migrate the older one where the file is read.
VERSIONS = {"policy": 2, "checkpoint": 2, "site state": 2, "experience": 2}
PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, data: bytes) -> None:
    """A crash, a power cut or a full disk leaves the old file as it was."""
    partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def write_arrays(
    path: Path, kind: str, arrays: Mapping[str, np.ndarray], details: Mapping[str, Any]
) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"kind": kind, "version": VERSIONS[kind], **details}
    header.pop("checksum", None)
    header = json.loads(json.dumps(header))  # as a reader will see it
    header["checksum"] = compute_checksum(contiguous, header)
    write_atomically(path, safetensors.numpy.save(contiguous, {"fedora_flwr": json.dumps(header)}))


def read_arrays(path: Path, kind: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays, and the header with its `version`. Older files may have no checksum."""
    try:
        # safetensors reports every failure to open a file as a missing file.
        with path.open("rb"), safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["fedora_flwr"])
            actual_kind, version = header["kind"], header["version"]
            arrays = {name: file.get_tensor(name) for name in sorted(file.keys())}
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: damaged, or not a fedora-flwr {kind} ({error})") from None
    if actual_kind != kind:
        raise InputError(f"{path}: this is a {actual_kind} file, not a {kind}")
    if version not in range(1, VERSIONS[kind] + 1):
        raise InputError(f"{path}: {kind} format {version} needs a newer fedora-flwr")
    checksum = header.pop("checksum", None)
    if checksum is not None and checksum != compute_checksum(arrays, header):
        raise InputError(f"{path}: damaged: its contents do not match its checksum")
    return arrays, header


def compute_checksum(arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> int:
    """The CRC-32 of the header, and of each contiguous array's name, type, shape and bytes."""
    checksum = zlib.crc32(json.dumps(header).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).data, checksum)
    return checksum
