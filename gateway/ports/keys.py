"""CURVE keys, in ZeroMQ's certificate files."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from gateway.config.host import Host
from gateway.errors import ConfigError, GatewayError
from gateway.system.files import kind_of

_KEY_CHARACTERS = 40


@dataclass(frozen=True)
class Keys:
    """A gateway's own pair and the keys that it trusts, as Z85 text."""

    public: bytes = b""
    secret: bytes = field(default=b"", repr=False)
    server: bytes = b""
    # Each client's key, with the name of its file. Unlike the others, these can be reloaded.
    names: frozenset[tuple[str, bytes]] = field(default=frozenset(), compare=False)
    # Those that may read an egress, if they have a list of their own.
    readers: frozenset[bytes] | None = field(default=None, compare=False)

    @property
    def clients(self) -> frozenset[bytes]:
        return frozenset(key for _, key in self.names)

    def admitted(self, to_egress: bool) -> frozenset[bytes]:
        return self.readers if to_egress and self.readers is not None else self.clients

    def serve(self, socket: zmq.Socket[bytes], domain: bytes) -> None:
        """Admit only the clients that the context's ZAP handler approves; with no handler, none."""
        socket.curve_secretkey, socket.curve_server = self.secret, True
        socket.zap_domain = domain
        socket.setsockopt(zmq.ZAP_ENFORCE_DOMAIN, 1)

    def visit(self, socket: zmq.Socket[bytes], server: bytes) -> None:
        """Talk only to the holder of `server`."""
        socket.curve_publickey, socket.curve_secretkey = self.public, self.secret
        socket.curve_serverkey = server


def read_keys(config: Host) -> Keys:
    """Everything that `[curve]` names. Raises `ConfigError`."""
    if not (curve := config.curve):
        return Keys()

    def read(key: str, file: Path, secret: bool = False) -> bytes:
        try:
            return read_key(file, secret)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ConfigError(f"{config.file}: curve.{key}: {file}: {cause}") from None

    def listed(key: str, folder: Path | None) -> frozenset[tuple[str, bytes]]:
        try:
            files = sorted(folder.iterdir()) if folder else []
        except OSError as error:
            raise ConfigError(
                f"{config.file}: curve.{key}: {folder}: {error.strerror}; "
                "it should be a folder of the allowed clients' .key files"
            ) from None
        return frozenset((file.stem, read(key, file)) for file in files if file.suffix == ".key")

    secret = read("secret_key_file", curve.secret_key_file, secret=True)
    server = read("server_key_file", curve.server_key_file) if curve.server_key_file else b""
    readers = frozenset(key for _, key in listed("consumers_dir", curve.consumers_dir))
    names = listed("clients_dir", curve.clients_dir)
    return Keys(
        zmq.curve_public(secret), secret, server, names, readers if curve.consumers_dir else None
    )


def write_pair(stem: Path) -> tuple[Path, Path]:
    """Make a new pair, and return its public file and its secret one. Neither may exist."""
    from zmq.auth import create_certificates

    files = Path(f"{stem}.key"), Path(f"{stem}.key_secret")
    if taken := next(filter(os.path.lexists, files), None):
        raise GatewayError(f"{taken} already exists; choose another name, or remove it")
    umask = os.umask(0o077)
    try:
        create_certificates(stem.parent, stem.name)
        files[0].chmod(0o644)
    except OSError as error:
        raise GatewayError(f"cannot write {files[0]}: {error.strerror}") from None
    finally:
        os.umask(umask)
    return files


def read_key(file: Path, secret: bool) -> bytes:
    """Raises `ValueError`."""
    from zmq.auth import load_certificate  # brings in asyncio, which most sites never need

    if kind_of(file) != stat.S_IFREG:
        raise ValueError("no such file; make a pair with `csac-gateway keygen`")
    try:
        key = load_certificate(file)[secret]
        whole = key is None or (len(key) == _KEY_CHARACTERS and zmq.curve_public(key))
    except ValueError, IndexError, zmq.ZMQError:
        whole = False
    if not whole:
        raise ValueError("not a key file; make a pair with `csac-gateway keygen`")
    if key is None:
        raise ValueError("holds only a public key; name the .key_secret file")
    return key
