"""TLS 1.3 settings for the TCP carrier."""

import contextlib
import ctypes
import functools
import os
import ssl

from gateway.uplink.carriers.certificate import ALPN, Certificate

_MFD_CLOEXEC = 1


@functools.cache
def client_context() -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_CLIENT)
    # Skips the chain and the dates. The certificate's signature in TLS is still verified.
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def server_context(certificate: Certificate) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER)
    context.num_tickets = 0
    # The ssl module reads keys only from files, and this one must not reach a disk.
    with os.fdopen(_memory_file(), "wb", buffering=0) as file:
        file.write(certificate.pem())
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def _memory_file() -> int:
    """Portable builds of Python, such as conda-forge's, have no `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"certificate", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor


def _context(protocol: int) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_alpn_protocols([ALPN])
    # A newer OpenSSL's default adds a kilobyte each way: a second a connection at 9.6 kbit/s.
    with contextlib.suppress(ValueError, ssl.SSLError):
        context.set_ecdh_curve("X25519")
    return context
