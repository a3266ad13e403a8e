"""What has been sent and not yet reported, and when the link should be done with it.

A report is a round trip old. The backlog *now* is predicted by starting from the reported mark,
and playing every later one through a link of the estimated rate.
"""

from gateway.system.jit import kernel
from gateway.uplink.pacing.records import SECOND, Mark, Path


@kernel
def at(path: Path, index: int) -> Mark:
    return path.ledger.marks[index & path.ledger.mask]


@kernel
def size(path: Path, index: int) -> int:
    return int(at(path, index).total - at(path, index - 1).total)


@kernel
def in_flight(path: Path) -> int:
    return int(at(path, path.ledger.head - 1).total - at(path, path.ledger.tail).total)


@kernel
def clear(path: Path, now_ns: int) -> None:
    """Leave only a mark that stands for the start."""
    path.ledger.head, path.ledger.tail, path.ledger.free_ns = 1, 0, now_ns
    start = at(path, 0)
    start.number, start.total, start.sent_ns = -1, 0, now_ns


@kernel
def append(path: Path, now_ns: int, number: int, total: int) -> Mark:
    ledger = path.ledger
    ledger.tail = max(ledger.tail, ledger.head - ledger.mask)
    mark = at(path, ledger.head)
    mark.number, mark.total, mark.sent_ns = number, total, now_ns
    takes_ns = int(size(path, ledger.head) * SECOND / path.capacity.rate)
    ledger.free_ns = max(ledger.free_ns, now_ns) + takes_ns
    ledger.head += 1
    return mark


@kernel
def find(path: Path, number: int) -> int:
    """The index of a mark in flight, or -1."""
    low, high = path.ledger.tail + 1, path.ledger.head
    while low < high:
        middle = (low + high) // 2
        if at(path, middle).number < number:
            low = middle + 1
        else:
            high = middle
    return int(low) if low < path.ledger.head and at(path, low).number == number else -1


@kernel
def settle(path: Path, index: int, left_ns: int) -> None:
    """Mark `index` left the bottleneck at `left_ns`, so predict the rest afresh."""
    byte_ns, busy_ns = SECOND / path.capacity.rate, 0.0
    for later in range(index + 1, path.ledger.head):
        busy_ns = max(busy_ns, at(path, later).sent_ns - left_ns) + size(path, later) * byte_ns
    path.ledger.tail, path.ledger.free_ns = index, left_ns + int(busy_ns)
