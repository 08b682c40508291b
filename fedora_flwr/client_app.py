"""The Flower ClientApp. It passes each request to the site's `NumPyClient`.

A simulated site runs in the ClientApp's process. A deployed one is a resident process, to which
the ClientApp forwards the requests that the server has signed.
"""

import json
import os
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from envs.common.errors import InputError
from fedora_flwr.deployment import BUNDLE_KEY, site_socket
from fedora_flwr.errors import PrivacyRefusal, describe_error
from fedora_flwr.installation import compute_code_hash
from strategies.privacy.release import RequestHandler, answer_private_request
from strategies.protocol import (
    Failure,
    Identity,
    Reply,
    ReplyArrays,
    Request,
    RequestArrays,
    describe_code_mismatch,
)
from strategies.transport import serialization

if TYPE_CHECKING:
    from clients.site import Site

app = ClientApp()


@app.query()
@app.train()
@app.evaluate()
def handle_message(message: Message, context: Context) -> Message:
    """The content decides what is done, since Flower's message type is not signed."""
    if bundle := context.node_config.get(BUNDLE_KEY):
        from fedora_flwr.deployment.authentication import answer_signed_request

        path, build_content = Path(str(bundle)), partial(_answer_deployed, message.content)
        return answer_signed_request(path, message, context.run_id, build_content, redact_error)
    try:
        content = _answer_simulated(message, context)
    except Exception as error:
        reason = describe_error(error, (InputError,))
        failure = Failure(reason=reason, is_bad_input=isinstance(error, InputError))
        content = serialization.pack_failure(failure)
    return Message(content, reply_to=message)


def _answer_simulated(message: Message, context: Context) -> RecordDict:
    if message.content:
        return answer_request(message.content, context.state, _handle_simulated_request)
    identity = Identity(
        site=int(context.node_config["partition-id"]),
        code=compute_code_hash(),
        simulated_sites=int(context.node_config["num-partitions"]),
    )
    return serialization.pack_payload(identity, {})


def _answer_deployed(content: RecordDict, state_directory: Path) -> RecordDict:
    if "payload" not in content:
        return RecordDict()  # the server's liveness probe
    return site_socket.forward_request(state_directory, content)


def answer_request(
    content: RecordDict, state: RecordDict, handle_request: RequestHandler
) -> RecordDict:
    """`state` lasts from one message to the next, as a secure sum needs."""
    text, groups = serialization.unpack_content(content)
    # Checked with every message, since a simulated site moves from one Ray worker to another.
    # Another version may have another protocol, so this comes before the request is parsed.
    if (server_code := json.loads(text).get("code")) != compute_code_hash():
        reason = describe_code_mismatch(compute_code_hash(), server_code)
        return serialization.pack_failure(Failure(reason=reason, is_bad_input=True))
    request, received = Request.model_validate_json(text), RequestArrays.from_groups(groups)
    if request.privacy.is_enabled:
        return answer_private_request(content, request, received, state, handle_request)
    arrays, reply = handle_request(request, received)
    return serialization.pack_payload(reply, arrays.to_groups())


def _handle_simulated_request(request: Request, arrays: RequestArrays) -> tuple[ReplyArrays, Reply]:
    # Imported on first use, so that Flower's engine starts without torch and the simulator.
    from clients.numpy_client import call_client
    from fedora_flwr.config.plugins import use_modules

    run_directory = Path(request.directory).parent.parent
    if not (request.directory and run_directory.is_dir()):
        raise InputError(
            f"this worker cannot see {run_directory}, the run directory"
            if request.directory
            else "start this SuperNode with `fedora-flwr deploy site`"
        )
    with use_modules(Path(request.modules)):
        site = _load_site(json.dumps(request.sites), request.directory, request.run_id)
        return call_client(site, request, arrays)


@lru_cache(maxsize=64)
def _load_site(configs: str, directory: str, run_id: str) -> Site:
    """Cached so that a worker reads a site's files once a run. Its state is on disk, not here."""
    from clients.settings import SiteConfig
    from clients.site import Site

    return Site([SiteConfig.model_validate(each) for each in json.loads(configs)], Path(directory))


def redact_error(error: Exception) -> Failure:
    """An error may name a site's files and tasks, so the server is told only its kind."""
    print(f"error: {describe_error(error, (InputError,))}", flush=True)
    if isinstance(error, PrivacyRefusal):
        return Failure(reason=str(error), is_bad_input=True)
    is_bad_input = isinstance(error, InputError)
    kind = "a setting or a file is wrong" if is_bad_input else type(error).__name__
    if isinstance(error, OSError) and error.errno:
        kind = os.strerror(error.errno)
    return Failure(reason=f"{kind}; that site's log says more", is_bad_input=is_bad_input)
