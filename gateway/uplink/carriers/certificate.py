"""The receiver's throwaway certificate. Trust comes from `handshake`, which is bound to it."""

import hashlib
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

ALPN = "csac/2"


def binding_of(der: bytes) -> bytes:
    """tls-server-end-point (RFC 5929, 4.1), for a certificate signed with SHA-256 as ours is."""
    return hashlib.sha256(der).digest()


class Certificate:
    def __init__(self) -> None:
        self.key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "csac")])
        # Nobody checks the dates, so making it needs no clock either.
        dates = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
        builder = x509.CertificateBuilder(name, name, self.key.public_key(), 1, *dates)
        self.x509 = builder.sign(self.key, hashes.SHA256())
        self.binding = binding_of(self.x509.public_bytes(serialization.Encoding.DER))

    def pem(self) -> bytes:
        """With its secret key."""
        encoding = serialization.Encoding.PEM
        return self.x509.public_bytes(encoding) + self.key.private_bytes(
            encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
