"""One class's bytes, from its packets to the carrier: gathered, packed, and then let out."""

from gateway.uplink.packing import Effort, Packer

_SLACK_BYTES = 1_200


class Outflow:
    """A plan counts on the class shrinking as it has of late. When it does not, the `excess` is
    kept here and let out at the link's pace, where the modem would have made others wait behind it.
    """

    def __init__(self, effort: Effort) -> None:
        self.packer = Packer(effort)
        self.linger_ns = 0  # how long it may wait for company
        self.restart()

    def restart(self) -> None:
        self.packer.restart()
        self.gathered: list[bytes] = []
        self.excess, self.offset = bytearray(), 0  # the second is how much the carrier has
        self.expected_bytes = 0.0  # on the link, of what is gathered

    def add(self, content: bytes) -> None:
        self.gathered.append(content)
        self.expected_bytes += len(content) * self.packer.ratio

    def pack(self, is_unhurried: bool) -> bytes:
        """What may leave now, of all that is gathered."""
        packed = self.packer.pack(b"".join(self.gathered), is_unhurried)
        most = 0 if self.excess else round(1.5 * self.expected_bytes) + _SLACK_BYTES
        self.gathered, self.expected_bytes = [], 0.0
        self.excess += memoryview(packed)[most:]
        return packed[:most]

    def take_excess(self, most: int) -> bytes:
        taken = bytes(self.excess[:most])
        del self.excess[:most]
        return taken
