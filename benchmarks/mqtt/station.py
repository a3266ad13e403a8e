"""What a station publishes, and when. It is made ahead from a seed, so every setup gets the same.

Readings come from 400 sensors in no fixed order. Each has a topic of its own, a millisecond
timestamp, a counter, a drifting value with noise on it, and its radio's noisy figures.
"""

import json
import random
from datetime import UTC, datetime
from typing import NamedTuple

CLASSES = "alarms", "status", "telemetry", "pictures"  # each is the first level of its topics
ALARM, STATUS, READING, PICTURE = range(4)
READINGS_A_SECOND, STATUSES_A_SECOND, BURST = 500, 20, 200
BURST_EVERY_S, PICTURE_EVERY_S, PICTURE_BYTES = 60, 300, 5_000_000

_EPOCH = 1_800_000_000
_AREAS = "intake", "pumps", "filters", "tanks", "dosing", "outfall", "switchroom", "yard"
_QUANTITIES = [  # with a unit, a usual value and decimal places
    ("temperature", "degC", 40, 2),
    ("pressure", "kPa", 350, 1),
    ("flow", "m3/h", 120, 2),
    ("level", "m", 4, 3),
    ("vibration", "mm/s", 3, 3),
    ("current", "A", 60, 2),
    ("voltage", "V", 400, 1),
    ("humidity", "%RH", 55, 1),
    ("turbidity", "NTU", 2, 3),
    ("speed", "rpm", 1_450, 1),
]


class Message(NamedTuple):
    due: float  # in seconds from the start
    kind: int
    topic: bytes
    payload: bytes


class _Sensor:
    def __init__(self, rng):
        self._rng, self._name = rng, f"{rng.getrandbits(24):06x}"
        self._place = f"{rng.choice(_AREAS)}/{self._name}"
        self._quantity, self._unit, usual, self._places = rng.choice(_QUANTITIES)
        self._level, self._signal = usual * rng.uniform(0.5, 1.5), rng.uniform(-95, -50)
        self._count, self._booted = rng.randrange(1_000_000), rng.randrange(5_000_000)

    def reading(self, due):
        self._count += 1
        fields = {
            "value": self._value(),
            "unit": self._unit,
            "quality": "good" if self._rng.random() < 0.97 else "uncertain",
            "rssi": round(self._rng.gauss(self._signal, 3)),
            "snr": round(self._rng.gauss(9, 2), 1),
            "seq": self._count,
        }
        return self._message(due, READING, f"/{self._quantity}", fields)

    def status(self, due):
        fields = {
            "state": self._rng.choices(("running", "idle", "degraded"), (90, 8, 2))[0],
            "uptime_s": self._booted + int(due),
            "battery_v": round(self._rng.gauss(3.6, 0.05), 2),
            "free_bytes": self._rng.randrange(20_000, 60_000),
        }
        return self._message(due, STATUS, "", fields)

    def alarm(self, due):
        fields = {
            "event": f"{self._rng.getrandbits(64):016x}",
            "severity": self._rng.choice(("minor", "major", "critical")),
            "cause": f"{self._quantity} {self._rng.choice(('high', 'low', 'stuck'))}",
            "value": self._value(),
        }
        return self._message(due, ALARM, "", fields)

    def _value(self):
        self._level *= self._rng.gauss(1, 0.002)
        return round(self._level * self._rng.gauss(1, 0.02), self._places)

    def _message(self, due, kind, ending, fields):
        stamp = datetime.fromtimestamp(_EPOCH + due, UTC).isoformat(timespec="milliseconds")
        fields = {"id": self._name, "ts": stamp.replace("+00:00", "Z"), **fields}
        topic = f"{CLASSES[kind]}/{self._place}{ending}"
        return Message(due, kind, topic.encode(), json.dumps(fields, separators=",:").encode())


def messages(seconds, bursts=(), pictures=(), seed=1):
    """In order. Bursts of alarms and pictures come at the given times."""
    rng, made = random.Random(seed), []
    sensors = [_Sensor(rng) for _ in range(400)]
    for make, rate in (_Sensor.reading, READINGS_A_SECOND), (_Sensor.status, STATUSES_A_SECOND):
        times = sorted(rng.uniform(0, seconds) for _ in range(int(rate * seconds)))
        made += [make(rng.choice(sensors), due) for due in times]
    made += [sensor.alarm(due) for due in bursts for sensor in rng.sample(sensors, BURST)]
    topic = f"{CLASSES[PICTURE]}/yard/camera1".encode()
    made += [Message(due, PICTURE, topic, rng.randbytes(PICTURE_BYTES)) for due in pictures]
    return sorted(made, key=lambda each: each.due)


def scrambled(originals, seed=1):
    """The same, with random payloads of the same sizes."""
    rng = random.Random(f"scrambled {seed}")
    return [each._replace(payload=rng.randbytes(len(each.payload))) for each in originals]
