"""Builds small configurations, with defaults for all that a test does not care about."""

from gateway.config import Config

MS = 1_000_000  # nanoseconds
PACKETS = {"source": "fixed", "rate_pps": 1_000}
BYTES = {"source": "fixed", "rate_mbps": 8}


def site(*classes, **keys):
    """A `Config` with a class for each dict of keys, named c0, c1 and so on.

    The link counts packets, and the guard and `send_early` are off, unless `keys` say otherwise.
    """
    tables = [
        {
            "name": f"c{index}",
            "ingress": f"tcp://127.0.0.1:{6_000 + index}",
            "egress": f"tcp://127.0.0.1:{6_100 + index}",
            "buffer_packets": 1_000,
            "when_full": "drop_newest",
            **each,
        }
        for index, each in enumerate(classes)
    ]
    defaults = {"link": PACKETS, "guard": False, "send_early": False}
    return Config.model_validate({**defaults, **keys, "classes": tables})
