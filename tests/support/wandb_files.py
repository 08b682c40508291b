"""Reads an offline W&B run back. The file is a LevelDB log of protobuf records."""

import json
import struct
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

BLOCK_SIZE, HEADER_SIZE = 32768, 7
FULL_CHUNK, LAST_CHUNK = 1, 4


def read_records(path):
    data, position, pending = path.read_bytes(), HEADER_SIZE, b""
    while position + HEADER_SIZE <= len(data):
        if (remaining := BLOCK_SIZE - position % BLOCK_SIZE) < HEADER_SIZE:
            position += remaining
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        position += HEADER_SIZE + length
        pending += data[position - length : position]
        if kind in (FULL_CHUNK, LAST_CHUNK):
            yield Record.FromString(pending)
            pending = b""


def read_offline_runs(run_directory):
    return [_read_run(path) for path in sorted(run_directory.glob("wandb/offline-run-*/*.wandb"))]


def _read_run(path):
    records = list(read_records(path))

    def select_records(kind):
        return [getattr(record, kind) for record in records if record.HasField(kind)]

    def parse_items(items):
        return {
            item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items
        }

    return SimpleNamespace(
        run=select_records("run")[-1],
        config=parse_items(select_records("run")[0].config.update),
        rounds=[
            line
            for each in select_records("history")
            if "bytes" in (line := parse_items(each.item))
        ],
        media={
            key: value
            for each in select_records("history")
            for key, value in parse_items(each.item).items()
            if key.endswith(".path")
        },
        summary=parse_items(item for each in select_records("summary") for item in each.update),
        axes={metric.step_metric for metric in select_records("metric") if metric.glob_name == "*"},
        artifacts={each.type: each for each in select_records("artifact")},
        tables=[json.loads(file.read_text()) for file in path.parent.glob("files/media/table/*")],
    )
