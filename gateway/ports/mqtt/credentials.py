"""The files that `[mqtt]` names. They are read for each connection, so can be replaced."""

import contextlib
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import ConfigError

_MAX_PASSWORD_BYTES = 65_535


@dataclass(frozen=True)
class Credentials:
    """Its methods raise `ConfigError`, which never quotes a file's content."""

    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def password(self) -> str | None:
        if not self.password_file:
            return None
        with self._reading("password_file"), self.password_file.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_PASSWORD_BYTES + 1)
            lines = [line for line in text.split("\n") if line.strip()]
            if len(lines) != 1 or "\0" in text or len(text.encode()) > _MAX_PASSWORD_BYTES:
                raise ValueError("should hold the password alone, on one line of UTF-8")
        return lines[0]

    def tls(self) -> ssl.SSLContext:
        """It verifies the broker's certificate and name, against `ca_file` or else the system's."""

        def refuse_passphrase() -> bytes:  # or OpenSSL would ask for it at the terminal
            raise ValueError("its key has a passphrase; save the key without one")

        with self._reading("ca_file", "should hold certificates, as PEM"):
            context = ssl.create_default_context(cafile=self.ca_file)
        if self.ca_file:  # a site's own authority often lacks extensions that RFC 5280 asks for
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.key_file:
            with self._reading("key_file"):
                self.key_file.open("rb").close()
        if self.cert_file:
            with self._reading("cert_file", "should hold the certificate for key_file, as PEM"):
                context.load_cert_chain(self.cert_file, self.key_file, refuse_passphrase)
        return context

    @contextlib.contextmanager
    def _reading(
        self, key: str, expected: str = "not UTF-8 text; save it as UTF-8"
    ) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            is_garbled = isinstance(error, ssl.SSLError | UnicodeDecodeError)
            cause = expected if is_garbled else getattr(error, "strerror", None) or error
            raise ConfigError(f"mqtt.{key}: {getattr(self, key)}: {cause}") from None
