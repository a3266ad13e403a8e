"""Whatever a broker answers, a class goes on. And a message is not blamed in haste."""

import contextlib
import select
import socket
import socketserver
import threading

import pytest
from paho.mqtt import client as paho

from gateway.ports.mqtt import end, publisher
from gateway.ports.mqtt.client import Ending
from gateway.ports.mqtt.message import Message, read_number
from tests.support.brokers import await_ready, readiness
from tests.support.live import wait_for

HANG_UP, QUOTA = Ending("", is_hang_up=True), Ending("", 0x97)
MESSAGE = Message(b"a", b"")


@contextlib.contextmanager
def relay(port, answer):
    """Yields a URL. `answer` sees a client's packets, and may reply in the broker's place."""

    def take(near):
        packet = near.recv(2, socket.MSG_WAITALL)
        if len(packet) == 2:  # these tests' packets are short
            return packet + near.recv(read_number(packet, 1)[0], socket.MSG_WAITALL)
        return b""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            near = self.request
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                while True:
                    is_far = far in select.select([near, far], (), ())[0]
                    if not (data := far.recv(1 << 16) if is_far else take(near)):
                        return
                    reply = data if is_far else answer(data)
                    (near if reply else far).sendall(reply or data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"mqtt://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_no_answer_to_a_message_holds_up_its_class(site, broker):
    answers = {  # with ID for the message's, and what it is counted as
        b"puback": (b"\x40\x03ID\xee", "refused"),
        b"pubrec": (b"\x50\x03ID\xee", "refused"),
        b"disconnect": (b"\xe0\x01\xee", "hung_up"),
        b"short": (b"\x40\x01\x00", "hung_up"),
        b"noise": (b"\x00\x00", "hung_up"),
        b"stray": (b"\x40\x02\xff\xff", "hung_up"),
    }

    def answer(packet):
        if packet[0] & 0xF0 == paho.PUBLISH and (topic := packet[4 : 4 + packet[3]]) in answers:
            return answers[topic][0].replace(b"ID", packet[4 + len(topic) :][:2])
        return None

    central = broker(message_size_limit=10)
    reader, reasons = central.client("#"), [reason for _, reason in answers.values()]
    with relay(central.port, answer) as url:
        gateway = site(*[{"egress": url}] * (len(answers) + 1)).start()
        for place, topic in enumerate([*answers, b"big"]):
            producer = gateway.producer(place)
            producer.send_multipart([topic, bytes(20)])
            producer.send_multipart([b"after/" + topic, b""])
        gateway.await_metric("mqtt_messages_total", len(answers) + 1)
        for topic in *answers, b"big":
            reader.await_topic(f"after/{topic.decode()}")
        ends = gateway.status()["mqtt"]["ends"]
    dropped = [{reason: n for reason, n in each["dropped"].items() if n} for each in ends]
    assert dropped == [{reason: 1} for reason in [*reasons, "too_large"]]
    assert "the broker refused 'puback': code 0xEE" in gateway.log


def test_a_filter_refused_with_an_unknown_code_is_named(site, broker):
    def answer(packet):
        return b"\x90\x04" + packet[2:4] + b"\0\xee" if b"shut/#" in packet else None

    with relay(broker().port, answer) as url:
        address = site({"ingress": url, "topics": ["a/#", "shut/#"]}).start().keys["metrics"]
        wait_for(lambda: "refused 'shut/#': code 0xEE" in readiness(address), "the refusal")


def test_an_edit_loses_nothing_that_both_filters_match(site, broker):
    local = broker()
    sensor = local.client()

    def publish_just_before(packet):
        if packet[0] & 0xF0 == paho.SUBSCRIBE and b"a/#" in packet:
            sensor.publish("a/b/between")
            sensor.flush()

    with relay(local.port, publish_just_before) as url:
        gateway = site({"ingress": url, "topics": ["a/b/#"]})
        await_ready(gateway.start().keys["metrics"])
        assert gateway.stop() == 0
        gateway.keys["classes"][0]["topics"] = ["a/#"]
        gateway.save()
        await_ready(gateway.start().keys["metrics"])
        sensor.publish("a/end")
        assert gateway.consumer().recv_multipart()[0] == b"a/b/between"


@pytest.mark.parametrize(
    ("ending", "reason", "seconds"), [(HANG_UP, "hung_up", 3), (QUOTA, "refused", 60)]
)
def test_a_message_is_blamed_only_after_a_while(ending, reason, seconds):
    suspicion, pauses, now = publisher.Suspicion(), end.Pauses(), 0.0
    suspicion.note_ending(HANG_UP, [MESSAGE], now=-3_600)  # an outage proves nothing
    while not (verdict := suspicion.verdict(MESSAGE)) and now < 100:
        pauses.note_open(now)
        suspicion.note_ending(ending, [MESSAGE], now)
        now += pauses.take(now)
    assert verdict.reason == reason and seconds <= now < seconds + 5


def test_a_broker_that_says_it_is_busy_blames_no_message():
    suspicion = publisher.Suspicion()
    for now in range(100):
        suspicion.note_ending(Ending("", 0x89), [MESSAGE], now)
    assert not suspicion.verdict(MESSAGE)


def test_pauses_grow_until_a_connection_has_worked_or_lasted():
    pauses = end.Pauses()

    def after(seconds):
        pauses.note_open(0)
        return pauses.take(seconds)

    assert [after(0), after(1), after(0), after(60), pauses.take(61)] == [0.1, 0.2, 0.4, 0.1, 0.2]
    pauses.reset()
    assert after(0) == 0.1
