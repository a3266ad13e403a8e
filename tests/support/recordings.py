"""Recordings as a daemon would have made them, without waiting for one."""

import numpy as np

from gateway.policy.names import Candidate
from gateway.traces.recording import Header, Recording, pack
from training.simulation.conditions import Conditions


def record(config, file, slots, policy=Candidate("strict"), seed=0, **arrays):  # noqa: B008
    block = Conditions(config, 1, seed).draw(slots)
    header = Header(
        ended="2027-01-01T00:00:00+00:00",
        slot_ms=config.slot_ms,
        unit=config.unit,
        classes=config.names,
        policy=policy.name,
        settings=config.model_dump(mode="json"),
    )
    drawn = {
        "packets": block.packets[:, 0].astype(np.uint32),
        "bytes": block.bytes[:, 0].astype(np.uint32),
        "blocked": np.zeros((slots, len(config.classes)), bool),
        "refused": np.zeros((slots, len(config.classes)), bool),
        "capacity": block.capacity[:, 0].astype(np.float32),
        "guessed": np.zeros(slots, bool),
        "delay_ms": np.zeros((slots, len(config.classes)), np.float32),
        "missed": np.zeros((slots, len(config.classes)), np.uint32),
    }
    file.write_bytes(pack(Recording(header, policy, **drawn | arrays)))
    return file
