"""A message's content as bytes, and as few records.

Flower stores and transfers each record, array and chunk as an object of its own, and each object
costs the SuperLink two requests of about 10 ms. A framed message has 3 objects in place of 12.
"""

from typing import Any

from flwr.app import ConfigRecord, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as ProtoRecordDict

MAX_FRAME_BYTES = 5 * 2**20  # Flower does not split a ConfigRecord, and nginx limits a request


def encode_content(content: RecordDict) -> bytes:
    return recorddict_to_proto(content).SerializeToString()


def decode_content(data: bytes) -> RecordDict:
    return recorddict_from_proto(ProtoRecordDict.FromString(data))


def split_into_frames(content: RecordDict) -> RecordDict:
    data = encode_content(content)
    frames = [
        data[start : start + MAX_FRAME_BYTES] for start in range(0, len(data), MAX_FRAME_BYTES)
    ]
    return RecordDict({str(i): ConfigRecord({"frame": frame}) for i, frame in enumerate(frames)})


def join_frames(content: RecordDict) -> RecordDict:
    frames: list[Any] = [content[str(index)]["frame"] for index in range(len(content))]
    return decode_content(b"".join(frames))
