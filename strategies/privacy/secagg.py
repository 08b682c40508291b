"""Flower's SecAgg+ as a sum of digit vectors: the site's stages, and the server's workflow.

Every site shares its keys with every other, so the threshold counts the sites of the whole sum.
"""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MessageType, Metadata, RecordDict
from flwr.app.message import make_message
from flwr.common import (
    Code,
    FitIns,
    FitRes,
    Status,
    bytes_to_ndarray,
    ndarray_to_bytes,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.common.secure_aggregation.secaggplus_constants import (
    RECORD_KEY_CONFIGS,
    RECORD_KEY_STATE,
    Key,
    Stage,
)
from flwr.compat.common.recorddict_compat import fitres_to_recorddict

from strategies.privacy import MIN_SITE_COUNT
from strategies.privacy.fixed_point import BASE, MODULUS
from strategies.protocol import Failure
from strategies.transport import serialization
from strategies.transport.serialization import MALFORMED_REPLY

STAGE_RECORD, MASKED_RECORD, PUBLIC_RECORD = RECORD_KEY_CONFIGS, "masked", "public"
NODE_ID_KEY, FIRST_NODE_ID = "node_id", 2  # the protocol's own ids; 1 is the SuperLink's


def expand_mask(seed: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    """Replaces Flower's expansion, which folds a key into 32 bits to seed a Mersenne Twister."""
    sizes = [math.prod(shape) for shape in shapes]
    words = np.frombuffer(hashlib.shake_256(seed).digest(4 * sum(sizes)), "<u4")
    parts = np.split(words.astype(np.int64) % modulus, np.cumsum(sizes)[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _import_with_strong_masks(module_name: str) -> Any:
    module: Any = import_module(module_name)
    assert callable(module.pseudo_rand_gen)  # or another Flower would silently keep its own
    module.pseudo_rand_gen = expand_mask
    return module


def compute_threshold(site_count: int, quorum_count: int) -> int:
    """The fewest sites in a sum. Two halves of a round must not both be able to unmask one."""
    return max(MIN_SITE_COUNT, site_count // 2 + 1, quorum_count)


def answer_stage(
    content: RecordDict, state: RecordDict, compute_digits: Callable[[int], tuple[np.ndarray, Any]]
) -> RecordDict:
    """A site's reply to one of the four stages. `state` holds its keys from stage to stage.

    `compute_digits(threshold)` returns the vector to mask, and JSON data to send in the clear.
    """
    record: Any = ConfigRecord(dict(content.config_records[STAGE_RECORD]))
    node_id, result = record.pop(NODE_ID_KEY), RecordDict()
    if record[Key.STAGE] == Stage.SETUP:
        if record[Key.THRESHOLD] < compute_threshold(record[Key.SAMPLE_NUMBER], 0):
            raise ValueError(f"a threshold of {record[Key.THRESHOLD]} sites is too low")
        record.update({Key.CLIPPING_RANGE: BASE / 2, Key.TARGET_RANGE: BASE})
        record.update({Key.MOD_RANGE: MODULUS, Key.MAX_WEIGHT: 1.0})

    def supply_digits(message: Message, context: Context) -> Message:
        keys: Any = state.config_records[RECORD_KEY_STATE]
        digits, public_data = compute_digits(keys["threshold"])
        result[PUBLIC_RECORD] = ConfigRecord({"json": json.dumps(public_data)})
        return Message(_build_fit_result([digits]), reply_to=message)

    mod = _import_with_strong_masks("flwr.client.mod.secure_aggregation.secaggplus_mod")
    metadata = Metadata(0, "", 0, node_id, "", "", 0.0, 1.0, MessageType.TRAIN)
    message = make_message(metadata, RecordDict({STAGE_RECORD: record}))
    reply = mod.secaggplus_mod(message, Context(0, node_id, {}, state, {}), supply_digits)
    result[STAGE_RECORD] = answer = reply.content.config_records[STAGE_RECORD]
    if masked := answer.pop(Key.MASKED_PARAMETERS, None):  # Flower's int64 would double the bytes
        vector = np.concatenate([bytes_to_ndarray(part) for part in masked]).astype(np.uint32)
        result[MASKED_RECORD] = serialization.to_array_record({"vector": vector})
    return result


@dataclass
class SecureSum:
    """One run of Flower's workflow, to which this object is both the grid and the strategy."""

    requests: Mapping[int, RecordDict]  # by client; the arrays are sent with the third stage
    threshold: int
    exchange_contents: Callable[[Mapping[int, RecordDict]], Mapping[int, RecordDict | Failure]]
    count_digits: Callable[[Any], int]  # of a vector, given its public data
    failures: dict[int, Failure] = field(default_factory=dict)
    contributors: list[int] = field(default_factory=list)  # the clients in the sum
    public_data: Any = None
    _total: np.ndarray | None = None

    def compute_sum(self) -> np.ndarray | None:
        """None if fewer than `threshold` clients complete a stage."""
        if len(self.requests) < self.threshold:
            return None
        flower = _import_with_strong_masks(
            "flwr.server.workflow.secure_aggregation.secaggplus_workflow"
        )
        workflow = flower.SecAggPlusWorkflow(
            num_shares=1.0,
            reconstruction_threshold=self.threshold,
            max_weight=1.0,
            clipping_range=BASE / 2,
            quantization_range=BASE,
            modulus_range=MODULUS,
        )
        records: dict[str, Any] = {
            flower.MAIN_CONFIGS_RECORD: ConfigRecord({flower.WorkflowKey.CURRENT_ROUND: 0}),
            flower.MAIN_PARAMS_RECORD: ArrayRecord(),
        }
        manager = SimpleNamespace(num_available=self.requests.__len__)
        context = SimpleNamespace(state=RecordDict(records), strategy=self, client_manager=manager)
        state = flower.WorkflowState()
        with patch.object(flower, "log", _ignore_log):
            if not all(
                stage(self, context, state)
                for stage in (workflow.setup_stage, workflow.share_keys_stage)
            ):
                return None
            # Flower would ask for the key shares of a node that has left without sending any.
            state.sampled_node_ids = set(state.active_node_ids)
            for neighbours in state.nid_to_neighbours.values():
                neighbours &= state.active_node_ids
            if workflow.collect_masked_vectors_stage(self, context, state):
                workflow.unmask_stage(self, context, state)
        return self._total

    def configure_fit(self, *_: object) -> list[tuple[Any, FitIns]]:
        instructions = FitIns(ndarrays_to_parameters([]), {})
        return [(SimpleNamespace(node_id=FIRST_NODE_ID + c), instructions) for c in self.requests]

    def aggregate_fit(
        self, server_round: int, results: list[tuple[Any, FitRes]], failures: object
    ) -> tuple[None, dict[str, Any]]:
        self.contributors = sorted(proxy.node_id - FIRST_NODE_ID for proxy, _ in results)
        (mean,) = parameters_to_ndarrays(results[0][1].parameters)
        self._total = np.rint(mean * len(results))
        return None, {}

    def send_and_receive(self, messages: Iterable[Message], timeout: object) -> list[Message]:
        """The transport has the timeout. A client that fails gives no reply."""
        by_client = {each.metadata.dst_node_id - FIRST_NODE_ID: each for each in messages}
        stage, contents = None, {}
        for client, message in sorted(by_client.items()):
            record = dict(message.content.config_records[STAGE_RECORD])
            stage, request = record[Key.STAGE], self.requests[client]
            names = request.keys() if stage == Stage.COLLECT_MASKED_VECTORS else ["payload"]
            contents[client] = RecordDict({name: request[name] for name in names})
            contents[client][STAGE_RECORD] = ConfigRecord(
                record | {NODE_ID_KEY: FIRST_NODE_ID + client}
            )
        replies = {}
        for client, result in self.exchange_contents(contents).items():
            if isinstance(result, RecordDict) and STAGE_RECORD in result.config_records:
                replies[client] = result
            else:
                self.failures[client] = result if isinstance(result, Failure) else MALFORMED_REPLY
        if stage == Stage.COLLECT_MASKED_VECTORS:
            replies = self._convert_masked_replies(replies)
        elif stage == Stage.UNMASK:  # recovering a key takes time quadratic in its share count
            replies = dict(list(replies.items())[: self.threshold])
        return [Message(reply, reply_to=by_client[client]) for client, reply in replies.items()]

    def _convert_masked_replies(self, replies: Mapping[int, Any]) -> dict[int, RecordDict]:
        """As Flower expects them. Only vectors with the most common public data can be summed."""
        decoded = {}
        for client, reply in replies.items():
            try:
                text, vector = reply[PUBLIC_RECORD]["json"], reply[MASKED_RECORD]["vector"].numpy()
                # Flower puts the weight in front of the digits.
                if vector.shape == (1 + self.count_digits(json.loads(text)),):
                    decoded[client] = text, vector.astype(np.int64)
            except serialization.DECODING_ERRORS:
                continue
        converted = {}
        for common_text, _ in Counter(text for text, _ in decoded.values()).most_common(1):
            self.public_data = json.loads(common_text)
            for client, (text, vector) in decoded.items():
                if text == common_text:
                    parts = [ndarray_to_bytes(part) for part in np.split(vector, [1])]
                    converted[client] = _build_fit_result([])
                    converted[client][STAGE_RECORD] = ConfigRecord({Key.MASKED_PARAMETERS: parts})
        self.failures |= dict.fromkeys(replies.keys() - converted.keys(), MALFORMED_REPLY)
        return converted


def _build_fit_result(arrays: list[np.ndarray]) -> RecordDict:
    """With a weight of 1: a site's own weight is among the masked digits."""
    return fitres_to_recorddict(
        FitRes(Status(Code.OK, ""), ndarrays_to_parameters(arrays), 1, {}), keep_input=True
    )


def _ignore_log(*_: object) -> None:
    """The strategy reports a failed sum itself, with the sites' names."""
