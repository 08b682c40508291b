"""The protocol's payloads as Flower records."""

import numpy as np
import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from pydantic import BaseModel
from safetensors import SafetensorError

from strategies.protocol import ArrayGroups, Arrays, Failure, Reply, ReplyArrays

# What the records of a malformed reply can raise.
DECODING_ERRORS = (
    KeyError,
    IndexError,
    TypeError,
    ValueError,
    EOFError,
    AttributeError,
    SafetensorError,
)
MALFORMED_REPLY = Failure(reason="its reply does not follow the protocol")


def to_array_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def from_array_record(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


def _encode_arrays(arrays: Arrays) -> ArrayRecord:
    data = safetensors.numpy.save(
        {name: np.asarray(array, order="C") for name, array in arrays.items()}
    )
    return to_array_record({"safetensors": np.frombuffer(data, np.uint8)})


def _decode_arrays(record: ArrayRecord) -> Arrays:
    return dict(sorted(safetensors.numpy.load(record["safetensors"].numpy().tobytes()).items()))


def pack_payload(payload: BaseModel, groups: ArrayGroups) -> RecordDict:
    """Each role is one array, since the SuperLink stores and sends every array separately."""
    records = {role: _encode_arrays(arrays) for role, arrays in groups.items() if arrays}
    return RecordDict({**records, "payload": ConfigRecord({"json": payload.model_dump_json()})})


def unpack_payload(message: Message) -> tuple[str, ArrayGroups]:
    return unpack_content(message.content)


def unpack_content(content: RecordDict) -> tuple[str, ArrayGroups]:
    """Return the payload's JSON and the arrays by role."""
    groups = {role: _decode_arrays(record) for role, record in content.array_records.items()}
    return str(content["payload"]["json"]), groups


def pack_failure(failure: Failure) -> RecordDict:
    """As content, because Flower's own error replies have no place for a signature."""
    return RecordDict({"failure": ConfigRecord({"json": failure.model_dump_json()})})


def unpack_failure(message: Message) -> Failure | None:
    if "failure" not in message.content:
        return None
    return Failure.model_validate_json(str(message.content["failure"]["json"]))


def unpack_reply(message: Message) -> tuple[Reply, ReplyArrays] | Failure:
    try:
        if failure := unpack_failure(message):
            return failure
        text, groups = unpack_payload(message)
        return Reply.model_validate_json(text), ReplyArrays.from_groups(groups)
    except DECODING_ERRORS:
        return MALFORMED_REPLY


def count_bytes(message: Message) -> int:
    """Flower's own count raises IndexError for an empty list."""
    content = message.content
    configs = (
        ConfigRecord({key: value for key, value in record.items() if value != []})
        for record in content.config_records.values()
    )
    array_bytes = sum(record.count_bytes() for record in content.array_records.values())
    return array_bytes + sum(record.count_bytes() for record in configs)
