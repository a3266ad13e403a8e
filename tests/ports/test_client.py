import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway import Consumer, Producer
from gateway.ports import batches
from gateway.ports.keys import read_key, write_pair
from gateway.ports.reader import Reader
from tests.support.live import free_port, pack, unpack, wait_for

BATCHED = {"framing": "batch", "when_full": "block"}


def test_threads_share_a_producer_and_every_packet_arrives_in_its_order(site):
    (keys,) = site(BATCHED).start().keys["classes"]

    def send(name):
        producer.send_all(b"%s%d" % (name, number) for number in range(5_000))

    with Consumer(keys["egress"]) as consumer:
        with Producer(keys["ingress"], max_bytes=1_000) as producer, ThreadPoolExecutor() as pool:
            list(pool.map(send, [b"a", b"b"]))
        packets = [*islice(consumer, 10), *(consumer.receive(60) for _ in range(9_990))]
        with pytest.raises(TimeoutError):
            consumer.receive(0.01)
    for name in b"ab":
        assert [int(each[1:]) for each in packets if each[0] == name] == list(range(5_000))


def test_a_batch_goes_when_it_is_full_or_old_or_closed(site):
    endpoint = f"ipc://{(folder := site()).folder}/by-hand"
    gateway = folder.client(zmq.PULL, f">{endpoint}", {})
    with Producer(endpoint, max_bytes=20, max_age_ms=3_600_000) as producer:
        changing = bytearray(b"second")
        producer.send_all([b"first!", changing, b""])
        changing[:] = b"spoilt"
        assert unpack(gateway.recv()) == [b"first!", b"second"]
        with pytest.raises(TypeError):
            producer.send("text")
    assert unpack(gateway.recv()) == [b""]
    with pytest.raises(ValueError, match="closed"):
        producer.send(b"late")
    with Producer(endpoint) as producer:
        producer.send(b"alone")
        assert unpack(gateway.recv()) == [b"alone"]


def test_closing_says_when_packets_were_not_taken(site):
    producer = Producer(f"ipc://{site().folder}/nobody")
    producer.send(b"lost")
    with pytest.raises(TimeoutError, match="lost"):
        producer.close(timeout=0.05)


def test_closing_waits_until_a_blocked_gateway_has_read_everything(site):
    gateway = site(BATCHED).start()
    (keys,) = gateway.keys["classes"]
    producer = Producer(keys["ingress"], max_bytes=1_000, max_age_ms=60_000)
    producer.send_all([b"123456"] * 12_000)  # more than the gateway holds, less than the kernel
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(producer.close, 60)
        slots = gateway.await_metric("queue_packets", 1_000)("slots_total")
        gateway.await_metric("slots_total", slots + 10)
        with Consumer(keys["egress"]) as consumer:
            assert all(consumer.receive(30) for _ in range(12_000))
        closing.result()


def test_closing_frees_a_thread_that_is_waiting_to_send(site):
    producer = Producer(f">ipc://{site().folder}/nobody")
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(producer.send_all, repeat(bytes(1_000)))
        wait_for(lambda: producer._size > 60_000)
        with pytest.raises(TimeoutError):
            producer.close(timeout=0.05)
        assert isinstance(sending.exception(), TimeoutError | ValueError)


def test_a_refused_client_is_told(site):
    exposed = {key: f"tcp://0.0.0.0:{free_port()}" for key in ("ingress", "egress")}
    gateway = site(BATCHED | exposed, curve={"secret_key_file": "g.key_secret", "clients_dir": "."})
    public = write_pair(gateway.folder / "g")[0]
    gateway.start()
    stranger = write_pair(gateway.folder / "stranger")[1], public
    with pytest.raises(ConnectionError, match="refused"):
        producer = Producer(exposed["ingress"], keys=stranger)
        producer.send(b"lost")
        producer.close(60)
    with Consumer(exposed["egress"], keys=stranger) as consumer, pytest.raises(ConnectionError):
        consumer.receive()


def test_they_use_keys(site):
    exposed = {key: f"tcp://0.0.0.0:{free_port()}" for key in ("ingress", "egress")}
    gateway = site(BATCHED | exposed, curve={"secret_key_file": "g.key_secret", "clients_dir": "."})
    keys = write_pair(gateway.folder / "pump")[1], write_pair(gateway.folder / "g")[0]
    gateway.start()
    with Consumer(exposed["egress"], keys=keys) as consumer:
        with Producer(exposed["ingress"], keys=keys) as producer:
            producer.send(b"secret")
        assert consumer.receive_batch(60) == [b"secret"]


def test_a_key_that_is_out_of_reach_is_not_said_to_be_missing(tmp_path):
    (tmp_path / "keys").symlink_to("keys")  # unlike a folder's mode, this stops root too
    with pytest.raises(OSError, match="symbolic links"):
        read_key(tmp_path / "keys/pump.key", secret=False)


def test_they_are_light_to_import():
    check = "import sys; from gateway import Producer; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.fixture(scope="module")
def pair():
    with (
        zmq.Context() as context,
        context.socket(zmq.PUSH) as push,
        context.socket(zmq.PULL) as pull,
    ):
        pull.bind("inproc://pair")
        push.connect("inproc://pair")
        yield push, pull


@settings(derandomize=True, max_examples=1_000, deadline=None)
@given(st.lists(st.binary(max_size=6), max_size=4), st.data())
def test_the_daemon_and_the_client_agree_on_any_mangled_batch(pair, payloads, data):
    frame = bytearray(batches.pack(payloads))
    assert frame == pack(payloads)
    start = data.draw(st.integers(0, len(frame)))
    frame[start : start + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
    try:
        expected = batches.unpack(bytes(frame))
    except ValueError:
        expected = None
    pair[0].send(frame)
    reader = Reader(pair[1], "batch", 4_096)
    records, content, *_ = reader.read()
    found = [content[start : start + size].tobytes() for start, size in records[["start", "size"]]]
    assert (found, bool(reader.refusal)) == (expected or [], expected is None)
