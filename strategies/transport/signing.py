"""ECDSA signatures on requests and replies, since Flower lets any node send or answer a message.

The server signs with its TLS key and attaches its certificate, which a site checks against the
federation's CA. A site signs with its node key. A request's digest covers the site's public key,
the Flower run and a sequence number; a reply's digest covers the digest of its request.
"""

import hashlib
import json
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

SIGNATURE_RECORD = "signature"
# The keys also sign for TLS and for Flower's node authentication. The prefix keeps the uses apart.
DOMAIN = b"fedora-flwr message 1\0"
ALGORITHM = ec.ECDSA(hashes.SHA384())
_VERIFICATION_ERRORS = (InvalidSignature, UnsupportedAlgorithm, KeyError, TypeError, ValueError)


class SignatureError(Exception):
    """A message is not from the expected sender, or not for this recipient."""


class ServerCredentials(NamedTuple):
    private_key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate


class VerifiedRequest(NamedTuple):
    sequence_number: int  # increases with every request of a Flower run
    digest: bytes


def sign_request(
    content: RecordDict,
    credentials: ServerCredentials,
    site_key: ec.EllipticCurvePublicKey,
    flower_run_id: int,
    sequence_number: int,
) -> bytes:
    """Add the signature to `content`, and return the request's digest."""
    digest = _compute_request_digest(content, site_key, flower_run_id, sequence_number)
    content[SIGNATURE_RECORD] = ConfigRecord(
        {
            "value": credentials.private_key.sign(DOMAIN + digest, ALGORITHM),
            "certificate": credentials.certificate.public_bytes(Encoding.DER),
            "sequence_number": sequence_number,
        }
    )
    return digest


def verify_request(
    content: RecordDict,
    ca_certificate: x509.Certificate,
    site_key: ec.EllipticCurvePublicKey,
    flower_run_id: int,
) -> VerifiedRequest:
    try:
        record: Any = content.config_records[SIGNATURE_RECORD]
        certificate = x509.load_der_x509_certificate(record["certificate"])
        certificate.verify_directly_issued_by(ca_certificate)
        sequence_number = record["sequence_number"]
        digest = _compute_request_digest(content, site_key, flower_run_id, sequence_number)
        server_key: Any = certificate.public_key()
        server_key.verify(record["value"], DOMAIN + digest, ALGORITHM)
    except _VERIFICATION_ERRORS:
        raise SignatureError("the server did not sign it for this site and run") from None
    return VerifiedRequest(sequence_number, digest)


def sign_reply(
    content: RecordDict, private_key: ec.EllipticCurvePrivateKey, request_digest: bytes
) -> None:
    digest = _compute_digest(content, "reply", request_digest.hex())
    content[SIGNATURE_RECORD] = ConfigRecord(
        {"value": private_key.sign(DOMAIN + digest, ALGORITHM)}
    )


def verify_reply(
    content: RecordDict, site_key: ec.EllipticCurvePublicKey, request_digest: bytes
) -> RecordDict:
    """Return the signed records, without the signature."""
    try:
        record: Any = content.config_records[SIGNATURE_RECORD]
        digest = _compute_digest(content, "reply", request_digest.hex())
        site_key.verify(record["value"], DOMAIN + digest, ALGORITHM)
    except _VERIFICATION_ERRORS:
        raise SignatureError("the site did not sign it for this request") from None
    return RecordDict({name: content[name] for name in content if name != SIGNATURE_RECORD})


def _compute_request_digest(
    content: RecordDict,
    site_key: ec.EllipticCurvePublicKey,
    flower_run_id: int,
    sequence_number: int,
) -> bytes:
    recipient = site_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo).hex()
    return _compute_digest(content, "request", recipient, flower_run_id, sequence_number)


def _compute_digest(content: RecordDict, *context: str | int) -> bytes:
    """SHA-256 of `context` and of every record but the signature, in a canonical JSON form."""
    records = {}
    for name, record in content.items():
        if name == SIGNATURE_RECORD:
            continue
        values: dict[str, Any] = dict(record)
        if isinstance(record, ArrayRecord):
            values = {
                key: [array.dtype, array.shape, array.stype, hashlib.sha256(array.data).hexdigest()]
                for key, array in record.items()
            }
        records[name] = [type(record).__name__, values]
    text = json.dumps([context, records], sort_keys=True, default=lambda data: {"hex": data.hex()})
    return hashlib.sha256(text.encode()).digest()
