"""Just enough MQTT 3.1.1 to publish and subscribe at QoS 1, at little cost to the processor.

A message is a topic and a payload, as bytes.
"""

import socket

STATION_PORT, CENTRE_PORT = 1883, 1884

_CONNECT, _PUBLISH, _PUBACK, _SUBSCRIBE = b"\x10", b"\x32", b"\x40\x02", b"\x82"


def publish(number, topic, payload):
    return _packet(_PUBLISH, _text(topic) + (number % 65_535 + 1).to_bytes(2, "big") + payload)


def connect(port=STATION_PORT):
    """To a broker on loopback, with a clean session and no keepalive."""
    client = socket.create_connection(("127.0.0.1", port))
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.sendall(_packet(_CONNECT, _text(b"MQTT") + b"\x04\x02\0\0" + _text(b"")))
    assert client.recv(4, socket.MSG_WAITALL) == b"\x20\x02\0\0", "the broker refused the login"
    return client


def discard_acknowledgements(client):
    try:
        client.recv(1 << 20, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return


class Subscriber:
    """At the centre's broker."""

    def __init__(self, topics):
        self._client, self._unread = connect(CENTRE_PORT), bytearray()
        self._client.sendall(_packet(_SUBSCRIBE, b"\0\x01" + _text(topics) + b"\x01"))
        assert self._client.recv(5, socket.MSG_WAITALL)[4] == 1, "the broker refused the filter"

    def fileno(self):
        return self._client.fileno()

    def close(self):
        self._client.close()

    def read(self):
        """Wait for bytes, and acknowledge and return the messages that they complete."""
        if not (content := self._client.recv(1 << 18)):
            raise ConnectionError("the broker closed the connection")
        unread, at, messages, answers = self._unread, 0, [], []
        unread += content
        while body := _body(unread, at):
            assert unread[at] & 0xF6 == _PUBLISH[0], "a message lost its QoS"
            start, at = body
            split = start + 2 + (unread[start] << 8 | unread[start + 1])
            messages.append((bytes(unread[start + 2 : split]), bytes(unread[split + 2 : at])))
            answers.append(_PUBACK + unread[split : split + 2])
        del unread[:at]
        self._client.sendall(b"".join(answers))
        return messages


def _body(content, at):
    """Where the body of the packet at `at` starts and ends, if it is all there."""
    size = 0
    for place, digit in enumerate(content[at + 1 : at + 5]):
        size |= (digit & 127) << 7 * place
        if digit < 128:
            start = at + 2 + place
            return (start, start + size) if start + size <= len(content) else None
    return None


def _packet(kind, body):
    size, digits = len(body), []
    while size > 127:
        digits.append(size & 127 | 128)
        size >>= 7
    return kind + bytes([*digits, size]) + body


def _text(content):
    return len(content).to_bytes(2, "big") + content
