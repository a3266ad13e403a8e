"""A real Mosquitto on a free loopback port, and stock clients for it."""

import contextlib
import datetime
import os
import pwd
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import urllib.error
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from tests.support.live import PATIENCE_SECONDS, ROOT, fetch, free_port, wait_for

_TOOLS = ROOT / ".tools"  # where `.ci/run` unpacks Debian's packages


def find(name):
    """A Mosquitto program, or None."""
    folders = [_TOOLS / "usr/sbin", _TOOLS / "usr/bin", os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def environment():
    """In which those programs find their libraries."""
    libraries = [*_TOOLS.glob("usr/lib/*-linux-gnu*"), *_TOOLS.glob("lib/*-linux-gnu*")]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))}


def certify(stem, name="localhost"):
    """Write a certificate with a home-made authority after it, and its key. Returns both files."""
    key, signer = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    subject, issuer = (
        x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, Path(stem).name)
    )
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def issue(holder, own, extension):
        made = x509.CertificateBuilder(issuer, holder, own.public_key(), None, now - day, now + day)
        made = made.serial_number(x509.random_serial_number()).add_extension(extension, False)
        return made.sign(signer, hashes.SHA256()).public_bytes(pem)

    files, pem = (Path(f"{stem}.crt"), Path(f"{stem}.pem")), serialization.Encoding.PEM
    files[0].write_bytes(
        issue(subject, key, x509.SubjectAlternativeName([x509.DNSName(name)]))
        + issue(issuer, signer, x509.BasicConstraints(ca=True, path_length=None))
    )
    files[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files


class Mosquitto:
    """`port` is open to anyone, and `url` is for the product.

    With `tls`, `passwords` or `acl`, `url` is a second listener that has them. `clients_ca` makes
    it ask for a client's certificate. `settings` are further lines of mosquitto.conf.
    """

    def __init__(
        self,
        folder,
        tls=False,
        passwords=None,
        acl=None,
        clients_ca=None,
        persistence=True,
        **settings,
    ):
        self.folder, self.port, self.process, self._clients = Path(folder), free_port(), None, []
        self.folder.mkdir(parents=True, exist_ok=True)
        usual = {
            "per_listener_settings": "true",
            "user": pwd.getpwuid(os.getuid()).pw_name,
            "persistence": str(persistence).lower(),
            "persistence_location": f"{self.folder}/",
            "max_queued_messages": 1_000_000,  # at 0, Mosquitto 2.0.11 hangs up after a refusal
        }
        lines = [f"{key} {value}" for key, value in (usual | settings).items()]
        lines += [f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        if tls or passwords or acl:
            port = free_port()
            self.url = f"mqtts://localhost:{port}" if tls else f"mqtt://127.0.0.1:{port}"
            lines += [f"listener {port} 127.0.0.1", f"allow_anonymous {str(not passwords).lower()}"]
        if tls:
            self.ca_file, key = certify(self.folder / "broker")
            lines += [f"certfile {self.ca_file}", f"keyfile {key}"]
            lines += [f"cafile {clients_ca}", "require_certificate true"] if clients_ca else []
        if passwords:
            file = self.folder / "passwords"
            file.write_text("".join(f"{name}:{word}\n" for name, word in passwords.items()))
            subprocess.run([find("mosquitto_passwd"), "-U", file], env=environment(), check=True)
            lines.append(f"password_file {file}")
        if acl:
            (self.folder / "acl").write_text(acl)
            lines.append(f"acl_file {self.folder / 'acl'}")
        (self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [find("mosquitto"), "-c", self.folder / "mosquitto.conf"],
                stdout=log,
                stderr=log,
                env=environment(),
            )
        wait_for(self._answers, "the broker")
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.log

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        for each in self._clients:
            each.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def client(self, *filters):
        self._clients.append(Client(self.port, f"test{len(self._clients)}", filters))
        return self._clients[-1]

    def _answers(self):
        assert self.process.poll() is None, self.log
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Client:
    """It speaks MQTT 5, in a session that outlives the broker's restarts."""

    def __init__(self, port, name, filters):
        self.messages, self._sent, ready = [], [], threading.Event()
        self._paho = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, name, protocol=paho.MQTTv5
        )
        client.on_message = lambda _, __, message: self.messages.append(message)
        client.on_subscribe = lambda *_: ready.set()
        client.reconnect_delay_set(0.05, 0.05)
        session = Properties(PacketTypes.CONNECT)
        session.SessionExpiryInterval, session.ReceiveMaximum = 3_600, 1_000
        client.connect("127.0.0.1", port, clean_start=False, properties=session)
        options = SubscribeOptions(qos=2, retainAsPublished=True)
        client.subscribe([(each, options) for each in filters or ["unused"]])
        client.loop_start()
        assert ready.wait(PATIENCE_SECONDS)

    def publish(self, topic, payload=b"", qos=1, **options):
        self._sent.append(self._paho.publish(topic, payload, qos, **options))

    def flush(self):
        """Wait until the broker has acknowledged everything."""
        while self._sent:
            self._sent.pop().wait_for_publish(PATIENCE_SECONDS)

    def await_topic(self, topic):
        """Every message so far, once one has come on `topic`."""
        wait_for(lambda: any(each.topic == topic for each in self.messages), topic)
        return list(self.messages)

    def close(self):
        self._paho.disconnect()
        self._paho.loop_stop()


class OldBroker:
    """A relay to `port` that will not have MQTT 5. It says so, or else just hangs up.

    It also `refuses` a filter, which Mosquitto's ACLs never do.
    """

    def __init__(self, port, says_so=True, refuses=None):
        def relay(near, far):
            while data := (end := select.select([near, far], (), ())[0][0]).recv(1 << 16):
                if refuses and (place := data.find(refuses)) > 0:  # in a SUBSCRIBE of its own
                    near.sendall(b"\x90\x03" + data[place - 4 : place - 2] + b"\x80")
                    data = data[: place - 6] + data[place + len(refuses) + 1 :]
                (far if end is near else near).sendall(data)

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with contextlib.suppress(OSError):
                    if b"MQTT\x05" in (connect := self.request.recv(1 << 16)):
                        self.request.sendall(b"\x20\x02\x00\x01" if says_so else b"")
                        return
                    with socket.create_connection(("127.0.0.1", port)) as far:
                        far.sendall(connect)
                        relay(self.request, far)

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.url = f"mqtt://127.0.0.1:{self._server.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def readiness(address):
    """What `/readyz` says, whether or not it is ready."""
    try:
        return fetch(address, "/readyz")
    except urllib.error.HTTPError as error:
        return error.read().decode()


def await_ready(*addresses):
    for address in addresses:
        wait_for(lambda address=address: readiness(address) == "ok\n", "the brokers")
