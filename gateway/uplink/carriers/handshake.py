"""Proves each end's key to the other, inside TLS. It owns no socket and no clock.

    gateway:  HELLO      version, channels, its key, nonce G, site; sealed to the receiver's key
    receiver: CHALLENGE  G, and nonce R sealed to the site's key
    gateway:  PROOF      R
    receiver: WELCOME    a token, by which TCP's other connections join

Sealing is HPKE (RFC 9180). Its `info` holds the hash of the certificate that this end saw, so a
seal passed on by a man in the middle, who has to show a certificate of his own, does not open.
The list of sites is consulted only after the proof, so a stranger learns nothing from it.
Without keys the messages are the same, and nothing is sealed.
"""

import hmac
import os
import struct
from collections.abc import Callable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from zmq.utils import z85

from gateway.ports.keys import Keys
from gateway.uplink.carriers.frames import Type, frame
from gateway.uplink.carriers.interface import Problem
from gateway.uplink.carriers.problems import WRONG_KEY, Failure, foreign, revoked

VERSION = 2
_NONCE_BYTES = 32
_MAX_SITE_BYTES = 255
_HELLO = struct.Struct(f"!BB32s{_NONCE_BYTES}s")
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_HELLO_INFO, _CHALLENGE_INFO = b"csac-gateway hello", b"csac-gateway challenge"


class Handshake:
    """What the two ends share."""

    def __init__(self, expected: set[Type]) -> None:
        self.site, self.channels, self.token = "", 0, b""
        self._expected = expected
        self._nonce = os.urandom(_NONCE_BYTES)
        self._binding = b""

    @property
    def is_complete(self) -> bool:
        return not self._expected

    def start(self, binding: bytes) -> bytes:
        """What to send once TLS is up, given the hash of the receiver's certificate."""
        self._binding = binding
        return b""

    def receive(self, kind: int, body: bytes) -> bytes:
        """The reply, if any. Raises `Failure`."""
        if kind not in self._expected:
            raise Failure(foreign("a message out of turn"))
        return self._answer(kind, body)

    def believe(self, problem: Problem) -> Problem:
        """What to make of the reason that the peer gave for closing."""
        return problem

    def _answer(self, kind: int, body: bytes) -> bytes:
        raise NotImplementedError


class Visitor(Handshake):
    """The gateway's part."""

    def __init__(self, site: str, channels: int, keys: Keys | None) -> None:
        super().__init__({Type.CHALLENGE})
        self.site, self.channels, self._keys = site, channels, keys

    def start(self, binding: bytes) -> bytes:
        super().start(binding)
        public = _raw(self._keys.public) if self._keys else b""
        hello = _HELLO.pack(VERSION, self.channels, public, self._nonce) + self.site.encode()
        if not self._keys:
            return frame(Type.HELLO, hello)
        sealed = _seal(hello, _raw(self._keys.server), _HELLO_INFO + binding)
        return frame(Type.SEALED_HELLO, sealed)

    def believe(self, problem: Problem) -> Problem:
        is_unproven = self._keys and Type.CHALLENGE in self._expected
        return WRONG_KEY if is_unproven and problem.kind in ("revoked", "name") else problem

    def _answer(self, kind: int, body: bytes) -> bytes:
        if kind == Type.WELCOME:
            self.token, self._expected = body, set()
            return b""
        returned, theirs = body[:_NONCE_BYTES], body[_NONCE_BYTES:]
        if not hmac.compare_digest(returned, self._nonce):
            raise Failure(WRONG_KEY)
        if self._keys:
            theirs = _unseal(theirs, self._keys, _CHALLENGE_INFO + self._binding + self._nonce)
        self._expected = {Type.WELCOME}
        return frame(Type.PROOF, theirs)


class Doorkeeper(Handshake):
    """The receiver's part."""

    def __init__(self, keys: Callable[[], Keys] | None) -> None:
        super().__init__({Type.HELLO, Type.SEALED_HELLO})
        self._keys, self._public = keys, b""

    def objection(self) -> Problem | None:
        """Why the site's key does not admit it, by the list as it is now."""
        if not self._keys:
            return None
        names = self._keys().names
        if (self.site, self._public) in names:
            return None
        if others := sorted(name for name, key in names if key == self._public):
            return Problem(
                "name",
                f"site {self.site} has the key that the receiver lists as {others[0]}.key; "
                "make the site's name and that file's name the same",
            )
        return revoked(self.site)

    def _answer(self, kind: int, body: bytes) -> bytes:
        if kind != Type.PROOF:
            return self._challenge(self._opened(kind, body))
        if not hmac.compare_digest(body, self._nonce):
            text = f"a peer could not prove the key that it gave for site {self.site}"
            raise Failure(Problem("key", f"{text}; check its curve.secret_key_file"))
        if problem := self.objection():
            raise Failure(problem)
        self.token, self._expected = os.urandom(_NONCE_BYTES), set()
        return frame(Type.WELCOME, self.token)

    def _opened(self, kind: int, hello: bytes) -> bytes:
        if (kind == Type.SEALED_HELLO) != bool(self._keys):
            has, lacks = ("receiver", "gateway") if self._keys else ("gateway", "receiver")
            text = f"the {has} uses keys and the {lacks} has none; give both ends a [curve] section"
            raise Failure(Problem("key", text))
        return _unseal(hello, self._keys(), _HELLO_INFO + self._binding) if self._keys else hello

    def _challenge(self, hello: bytes) -> bytes:
        if hello and hello[0] != VERSION:
            raise Failure(foreign(f"version {hello[0]} meets version {VERSION}"))
        name = hello[_HELLO.size :]
        site = name.decode(errors="replace")
        if not (0 < len(name) <= _MAX_SITE_BYTES and site.isprintable()):
            raise Failure(foreign("no usable site name"))
        _, self.channels, public, theirs = _HELLO.unpack_from(hello)
        self.site, self._public = site, z85.encode(public)
        ours = self._nonce
        if self._keys:
            ours = _seal(ours, public, _CHALLENGE_INFO + self._binding + theirs)
        self._expected = {Type.PROOF}
        return frame(Type.CHALLENGE, theirs + ours)


def _raw(key: bytes) -> bytes:
    return bytes(z85.decode(key))


def _seal(message: bytes, public: bytes, info: bytes) -> bytes:
    try:
        return _SUITE.encrypt(message, X25519PublicKey.from_public_bytes(public), info)
    except ValueError:
        text = "a public key is missing or unusable; make a pair with `csac-gateway keygen`"
        raise Failure(Problem("key", text)) from None


def _unseal(sealed: bytes, keys: Keys, info: bytes) -> bytes:
    try:
        return _SUITE.decrypt(sealed, X25519PrivateKey.from_private_bytes(_raw(keys.secret)), info)
    except InvalidTag, ValueError:
        raise Failure(WRONG_KEY) from None
