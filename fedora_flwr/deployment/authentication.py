"""Applies the keys in the bundles to the signatures of strategies.transport.signing."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import serialization as key_formats
from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from clients.storage.files import write_atomically
from fedora_flwr.deployment.bundles import ServerBundle, SiteBundle
from strategies.protocol import Failure
from strategies.transport import serialization, signing
from strategies.transport.deployment import DeploymentTransport


def build_transport(grid: Grid, bundle: ServerBundle) -> DeploymentTransport:
    private_key: Any = key_formats.load_pem_private_key(bundle.key.read_bytes(), None)
    certificate = x509.load_pem_x509_certificate(bundle.certificate.read_bytes())

    def read_site_keys() -> dict[str, Any]:
        return {
            site.name: key_formats.load_pem_public_key(site.public_key.encode())
            for site in bundle.read().sites
        }

    credentials = signing.ServerCredentials(private_key, certificate)
    return DeploymentTransport(grid, credentials, read_site_keys)


def read_node_key(bundle: SiteBundle) -> Any:
    return key_formats.load_ssh_private_key(bundle.key.read_bytes(), None)


def answer_signed_request(
    bundle_path: Path,
    message: Message,
    flower_run_id: int,
    build_content: Callable[[Path], RecordDict],
    convert_error: Callable[[Exception], Failure],
) -> Message:
    """Call `build_content` only for a new request that the server signed for this site and run.

    Its argument is the site's state directory.
    """
    bundle = SiteBundle(bundle_path)
    private_key = read_node_key(bundle)
    ca_certificate = x509.load_pem_x509_certificate(bundle.ca_certificate.read_bytes())
    try:
        request = signing.verify_request(
            message.content, ca_certificate, private_key.public_key(), flower_run_id
        )
    except signing.SignatureError as error:
        return _refuse_request(message, str(error))
    try:
        state_directory = bundle.read_state_directory()
        if not _record_sequence_number(state_directory, flower_run_id, request.sequence_number):
            return _refuse_request(message, "it repeats or precedes a request that was handled")
        content = build_content(state_directory)
    except Exception as error:
        content = serialization.pack_failure(convert_error(error))
    signing.sign_reply(content, private_key, request.digest)
    return Message(content, reply_to=message)


def _record_sequence_number(state_directory: Path, flower_run_id: int, number: int) -> bool:
    """False for a replay. Flower itself delivers only the messages of a run that is under way."""
    file = state_directory / "last-request"
    run_id, _, previous = (file.read_bytes() if file.exists() else b"").partition(b" ")
    if run_id == b"%d" % flower_run_id and number <= int(previous):
        return False
    state_directory.mkdir(parents=True, exist_ok=True)
    write_atomically(file, b"%d %d\n" % (flower_run_id, number))
    return True


def _refuse_request(message: Message, reason: str) -> Message:
    """Unsigned, so that the sender cannot pass the refusal on as this site's reply."""
    print(f"warning: refused a request: {reason}", flush=True)
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)
