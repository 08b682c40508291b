"""Creates the certificate authority, the server's certificate and the sites' keys."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=3650)
CA_NAME = "fedora-flwr federation CA"
SIGNS_CERTIFICATES_ONLY = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


def create_server_credentials(host: str) -> dict[str, bytes]:
    """By file name. The certificate also covers loopback, where the SuperLink listens."""
    ca_key, server_key = _generate_key(), _generate_key()
    authority = (
        _build_certificate(CA_NAME, ca_key, ca_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(SIGNS_CERTIFICATES_ONLY, critical=True)
    )
    hosts = map(_build_host_entry, dict.fromkeys([host, "localhost", "127.0.0.1"]))
    server = (
        _build_certificate("fedora-flwr server", server_key, ca_key)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return {
        "ca.crt": authority.sign(ca_key, hashes.SHA384()).public_bytes(Encoding.PEM),
        "ca.key": _serialize_private_key(ca_key, PrivateFormat.PKCS8),
        "server.crt": server.sign(ca_key, hashes.SHA384()).public_bytes(Encoding.PEM),
        "server.key": _serialize_private_key(server_key, PrivateFormat.PKCS8),
    }


def create_node_key() -> tuple[bytes, str]:
    """The private key as a SuperNode reads it, and the public key as the SuperLink stores it."""
    key = _generate_key()
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    return _serialize_private_key(key, PrivateFormat.OpenSSH), public.decode()


def _generate_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _serialize_private_key(key: ec.EllipticCurvePrivateKey, key_format: PrivateFormat) -> bytes:
    return key.private_bytes(Encoding.PEM, key_format, serialization.NoEncryption())


def _build_certificate(
    subject: str, key: ec.EllipticCurvePrivateKey, ca_key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=1)  # a site's clock may be behind
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, CA_NAME)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(issuer, critical=False)
    )


def _build_host_entry(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
