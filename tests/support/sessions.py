"""The real slot loop, session and receiver on made-up time, joined by a made-up carrier."""

import heapq
import random
from itertools import count
from types import SimpleNamespace

import numpy as np

from gateway import Scheduler
from gateway.core.records import NEVER
from gateway.daemon import loop as loop_module
from gateway.daemon.loop import SlotLoop
from gateway.daemon.route import Route
from gateway.links.live import Modelled
from gateway.ports.keys import Keys
from gateway.store.log import Log
from gateway.store.packets import MAX_FRAMES, Packets
from gateway.uplink import link as link_module
from gateway.uplink.carriers.interface import CONTROL, Arrival, Problem
from gateway.uplink.link import Uplink
from gateway.uplink.packing import Packer
from gateway.uplink.protocol import PONG
from gateway.uplink.receiver.outlet import Outlet
from gateway.uplink.receiver.sites import Receiver
from gateway.uplink.stream import decode, encode
from tests.support.sites import MS, site

DATAGRAM_BYTES, HEADER_BYTES = 1_164, 64
RESET = Problem("reset", "the connection was reset")


def framed(*frames):
    flags = [1 << 31] * (len(frames) - 1) + [0]
    return b"".join(
        (len(f) | k).to_bytes(4, "little") + f for f, k in zip(frames, flags, strict=True)
    )


def chunk(content):
    return Packer(None).pack(content)


class End:
    """One end of a connection. Class data that is lost comes again a round trip later."""

    sends_copies, max_note_bytes, peer = True, 1_100, "nowhere"

    def __init__(self, world, site, is_gateway):
        self.world, self.site, self._is_gateway = world, site, is_gateway
        self.handshake_ns, self.heard_ns = 2 * world.delay_ns, world.now_ns
        self.is_open, self.other, self.handler = True, None, None
        self._pending, self._offsets, self._latest = [], {}, None
        self._marks = self._bytes = self._control_ns = 0

    def write(self, channel, data):
        for start in range(0, len(data), DATAGRAM_BYTES):
            self._pending.append(
                (channel, self._offsets.get(channel, 0) + start, data[start:][:DATAGRAM_BYTES])
            )
        self._offsets[channel] = self._offsets.get(channel, 0) + len(data)

    def post(self, note):
        self._pending.append((None, 0, note))

    def has_room(self, channel):
        return True

    def latest(self):
        return self._latest

    def flush(self, now_ns):
        world, marks, now_ns = self.world, [], self.world.now_ns
        for channel, offset, data in self._pending if self.is_open else ():
            size, due_ns = len(data) + HEADER_BYTES, now_ns + world.delay_ns
            self._marks, self._bytes = self._marks + 1, self._bytes + size
            marks.append(mark := (self._marks, self._bytes))
            if self._is_gateway:
                world.free_ns = max(world.free_ns, now_ns) + round(size * 8e3 / world.mbps)
                due_ns = world.free_ns + world.delay_ns
            while world.rng.random() < world.loss:
                due_ns, mark = due_ns + 9 * world.delay_ns // 4, None
            if channel == CONTROL:
                due_ns = self._control_ns = max(due_ns, self._control_ns)
            if (mark or channel is not None) and not world.is_cut:
                world.at(due_ns, self.other.take, mark and mark[0], size, channel, offset, data)
            if channel and world.rng.random() < world.repeats:
                world.at(
                    due_ns + world.rng.randrange(50 * MS),
                    self.other.take,
                    None,
                    size,
                    channel,
                    offset,
                    data,
                )
        self._pending = []
        return marks

    def take(self, mark, size, channel, offset, data):
        if not self.is_open:
            return
        self.heard_ns = now_ns = self.world.now_ns + (0 if self._is_gateway else self.world.skew_ns)
        if mark:
            _, _, marks, total = self._latest or (0, 0, 0, 0)
            self._latest = Arrival(mark, now_ns, marks + 1, total + size)
        if channel is None:
            if data == PONG and not (self._is_gateway or self.world.is_cut):  # QUIC acknowledges it
                self.other.heard_ns = self.world.now_ns
            self.handler.on_note(data, now_ns)
        else:
            self.handler.on_data(channel, offset, data, now_ns)

    def close(self, kind, text):
        self.is_open = False
        self.world.at(self.world.now_ns + self.world.delay_ns, self.other.end, Problem(kind, text))

    def end(self, problem):
        if self.is_open:
            self.is_open, self.problem = False, problem
            self.handler.on_closed(problem, self.world.now_ns)


class Dialler:
    descriptor, due_ns, ip_bytes = -1, NEVER, (0, 0)

    def __init__(self, world, scheme, place, site, channels, keys, on_open, keepalive_s):
        self._world, self._site, self._on_open = world, site, on_open
        self.end, self.problem = None, None

    def hurry(self):
        pass

    def attend(self, now_ns):
        world = self._world
        if self.end and not self.end.is_open:
            self.problem, self.end = self.end.problem, None
        elif not self.end and not world.is_cut:
            self.end, far = End(world, self._site, True), End(world, self._site, False)
            self.end.other, far.other, far.heard_ns = far, self.end, now_ns + world.skew_ns
            far.handler = world.receiver.open(far, now_ns + world.skew_ns)
            self.end.handler, self.problem = self._on_open(self.end, now_ns), None

    def drop(self, problem, now_ns):
        if not self._world.is_cut:
            self.end.close(*problem)
        self.end.is_open, self.problem, self.end = False, problem, None


class Source:
    descriptor, refusal, more, acknowledges = -2, None, False, False

    def __init__(self):
        self.waiting = []

    def read(self, packets, size):
        data = np.frombuffer(bytearray(b"".join(self.waiting[: min(packets, 100)])), np.uint8)
        records = decode(data, MAX_FRAMES)[0]
        self.sizes, self.more = records["size"].astype(np.int64), len(self.waiting) > len(records)
        return Packets(records, data)

    def take(self, count, is_behind):
        del self.waiting[:count]
        self.more = bool(self.waiting)


class Consumer:
    descriptor, is_hung = None, False

    def __init__(self, world):
        self.world, self.room, self.got = world, NEVER, []  # of when, from whom, and what
        self.clear_at = 0  # its room when nothing waits in the line to it

    def is_ready(self):
        return self.room > 0

    def is_clear(self):
        return self.room >= self.clear_at - 20

    def send(self, packets, label):
        count = min(self.room, len(packets.records))
        each = (encode(packets.after(index).first(1)) for index in range(count))
        self.got += [(self.world.now_ns, label.tobytes(), packet) for packet in each]
        self.room -= count
        return count

    @property
    def packets(self):
        return [packet for _, _, packet in self.got]


class World:
    def __init__(
        self, monkeypatch, *classes, mbps=10, trip_ms=40, loss=0, repeats=0, seed=0, **keys
    ):
        self.now_ns, self.skew_ns, self.free_ns = 10**9, 123 * 10**12, 0
        self.mbps, self.delay_ns, self.loss, self.repeats = mbps, trip_ms * MS // 2, loss, repeats
        self.rng, self.is_cut, self._events, self._order = random.Random(seed), False, [], count()
        for module in loop_module, link_module:
            monkeypatch.setattr(module, "monotonic_ns", lambda: self.now_ns)
        monkeypatch.setattr(loop_module, "wait", self._wait)
        monkeypatch.setattr(link_module, "Dialler", lambda *given: Dialler(self, *given))
        keys = {
            "link": {"source": "measured", "max_mbps": 200},
            "guard": True,
            "send_early": True,
            **keys,
        }
        self.config = site(
            *classes, uplink={"endpoint": "quic://127.0.0.1:1", "site": "edge"}, **keys
        )
        self.consumers = [Consumer(self) for _ in classes]
        self.start_receiver()
        self.start_gateway()

    def start_receiver(self, max_frames=MAX_FRAMES):
        pairs = zip(self.config.names, self.consumers, strict=True)
        self.receiver = Receiver(
            {name: Outlet(each, max_frames, each.is_clear) for name, each in pairs}
        )
        for outlet in self.receiver.outlets.values():
            outlet.has_consumers = True

    def start_gateway(self):
        self.scheduler = scheduler = Scheduler(self.config, splits=True, confirms=True, logged=True)
        stated = None if self.config.link.source == "measured" else Modelled(self.config)
        logs = [Log(scheduler.cores, scheduler.ring, index) for index in range(len(self.consumers))]
        self.uplink, self.sources = (
            Uplink(scheduler, logs, stated, Keys()),
            [Source() for _ in logs],
        )
        parts = zip(self.sources, logs, self.uplink.sinks, strict=True)
        routes = [Route(scheduler, index, *each) for index, each in enumerate(parts)]
        self.loop = SlotLoop(scheduler, self.uplink, routes)

    def visitor(self, site):
        """A connection for a test to play a gateway on. What it is told is noted."""
        near, far = End(self, site, True), End(self, site, False)
        near.other, far.other, near.told = far, near, bytearray()
        far.heard_ns += self.skew_ns
        near.handler = SimpleNamespace(
            on_data=lambda _, __, data, ___: near.told.extend(data),
            on_note=lambda *_: None,
            on_closed=lambda *_: None,
        )
        far.handler = self.receiver.open(far, self.now_ns + self.skew_ns)
        return near

    def reset(self):
        if near := self.uplink.dialler.end:
            near.end(RESET)
            near.other.end(RESET)

    def offer(self, index, *frames):
        self.sources[index].waiting.append(packet := framed(*frames))
        self.sources[index].more = True
        return packet

    def run(self, seconds, each_slot=lambda: None):
        until_ns = self.now_ns + seconds * 1e9
        while self.now_ns < until_ns:
            each_slot()
            self.loop.run_slot()

    def at(self, time_ns, step, *arguments):
        heapq.heappush(self._events, (time_ns, next(self._order), step, arguments))

    def _wait(self, descriptors, timeout_ns):
        far_ns = self.receiver.due_ns - self.skew_ns
        next_ns = min(self._events[0][0] if self._events else NEVER, far_ns)
        self.now_ns = max(self.now_ns + 20_000, min(self.now_ns + timeout_ns, next_ns))
        while self._events and self._events[0][0] <= self.now_ns:
            _, _, step, arguments = heapq.heappop(self._events)
            step(*arguments)
        self.receiver.step(self.now_ns + self.skew_ns)
        return [Dialler.descriptor]
