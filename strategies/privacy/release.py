"""The last step at a site: it removes from a reply, or protects, what `Request.privacy` covers."""

from collections.abc import Callable

import numpy as np
from flwr.app import RecordDict

from strategies.privacy import secagg
from strategies.privacy.contribution import (
    Layout,
    encode_contribution,
    flatten_arrays,
    unflatten_arrays,
)
from strategies.privacy.gaussian import privatize_update
from strategies.protocol import Arrays, Parameters, Reply, ReplyArrays, Request, RequestArrays
from strategies.transport import serialization

type RequestHandler = Callable[[Request, RequestArrays], tuple[ReplyArrays, Reply]]


def answer_private_request(
    content: RecordDict,
    request: Request,
    arrays: RequestArrays,
    state: RecordDict,
    handle_request: RequestHandler,
) -> RecordDict:
    privacy = request.privacy

    def compute_digits(threshold: int) -> tuple[np.ndarray, Layout]:
        result, reply = handle_request(request, arrays)
        update = _compute_update(request, result.model.shared, arrays.model.shared, threshold)
        weight = (privacy.weight or reply.transitions) if request.train else 1.0
        buffers = _select_buffers(request, result.model, arrays.model)
        return encode_contribution(weight, update, buffers, _select_metrics(request, reply))

    if secagg.STAGE_RECORD in content:
        return secagg.answer_stage(content, state, compute_digits)
    if privacy.secure_aggregation and request.train:
        raise ValueError("a training request of a secure run is not part of a secure sum")
    result, reply = handle_request(request, arrays)
    if privacy.secure_aggregation:
        return serialization.pack_payload(_withhold_metrics(reply), {})
    received = {name: arrays.model.shared[name] for name in result.model.shared}
    update = _compute_update(request, result.model.shared, received, 1)
    shared = unflatten_arrays(flatten_arrays(received) + update, received)
    model = Parameters(shared, _select_buffers(request, result.model, arrays.model))
    return serialization.pack_payload(_select_metrics(request, reply), model.to_groups("model"))


def _compute_update(
    request: Request, trained: Arrays, received: Arrays, min_site_count: int
) -> np.ndarray:
    """y - x. The server learns it only in a sum over at least `min_site_count` sites."""
    privacy = request.privacy
    update = flatten_arrays(trained) - flatten_arrays({name: received[name] for name in trained})
    if not np.isfinite(update).all():
        raise FloatingPointError("its update is not finite")
    if not (privacy.clipping_norm and privacy.noise_multiplier):
        return update
    return privatize_update(update, privacy.clipping_norm, privacy.noise_multiplier, min_site_count)


def _select_buffers(request: Request, trained: Parameters, received: Parameters) -> Arrays:
    """Buffers have no noise, so under differential privacy the site returns those it received."""
    source = received if request.privacy.noise_multiplier else trained
    return {name: source.buffers[name] for name in trained.buffers}


def _select_metrics(request: Request, reply: Reply) -> Reply:
    is_withheld = request.privacy.noise_multiplier and request.kind != "finish"
    return _withhold_metrics(reply) if is_withheld else reply


def _withhold_metrics(reply: Reply) -> Reply:
    """Lists what stays, so that a new field of `Reply` is withheld by default."""
    return Reply(network_spec=reply.network_spec, notes=reply.notes)
