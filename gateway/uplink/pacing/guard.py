"""The guard, extended to the link: what it takes to keep a class's `max_missed` at the far end.

Serving a class first cannot get it past what already waits in the modem, nor save it from loss.

- *Foresight.* On a link whose rate never settles, no more is in flight than it would clear in time
  if it dipped. This needs no miss, and a smooth link or a long deadline leaves it idle.
- *Holding back.* A miss is put down to our own queue only if reports showed a queue long enough,
  and the link was not stalled. A debt rises with each such miss, and falls with each packet, so
  that they settle at 60% of `max_missed`. The share held back is its square root: misses come in
  clumps, and a share that leapt at each would cost most just after it, and be gone by the next.
  A steady link needs little, and gets no more.
- *Copies.* A packet is late if it, its copies and every resend that would be in time are lost, and
  it makes those behind it late too. A class gets the fewest copies that make this rare enough.
"""

import math

from gateway.system.jit import kernel
from gateway.uplink.pacing import capacity, delays, gate, ledger, losses
from gateway.uplink.pacing.records import MARGIN_HELD, MOST_COPIES, MS, SECOND, Account, Cause, Path

_AIM, _COPIES_AIM = 0.6, 0.4  # shares of `max_missed`
_MEMORY_NS = 20 * SECOND
_MOST_HELD = 0.5
_FULL_DEBT_SECONDS = 300  # missing this many seconds' worth of `max_missed` holds back the most
_LEAST_PACKETS = 20.0  # of `max_missed` in that time, so that one miss of a rare class is no alarm
_MOST_COPIED = 0.25  # of the link
_LEAST_SPACING_NS, _MOST_SPACING_NS = MS, 25 * MS
RESEND_TRIPS = 9 / 8  # RFC 9002, section 6.1.2


@kernel
def observe(path: Path, index: int, gap_ns: int) -> None:
    """Note how much of the time up to mark `index` was too late for each class, and why."""
    known, tail, sent_ns = path.delays, path.ledger.tail, ledger.at(path, index).sent_ns
    # For as long as nothing arrived, though something had been sent.
    stall_ns = min(gap_ns, known.queue_ns + sent_ns - ledger.at(path, tail + 1).sent_ns)
    worst_ns = max(known.queue_ns, stall_ns) + known.base_ns - known.least_out_ns
    for each in range(path.guard.classes):
        account = path.guard.accounts[each]
        account.worst_queue_ns = max(account.worst_queue_ns, worst_ns)
        slack_ns = account.deadline_ns - _fixed_ns(path)
        if slack_ns > 0:
            account.stalled_ns += max(0, stall_ns - slack_ns)
            if known.queue_ns > slack_ns:
                account.queued_ns += sent_ns - ledger.at(path, tail).sent_ns
    foresee(path)


@kernel
def foresee(path: Path) -> None:
    guard, safe = path.guard, math.inf
    guard.safe_bytes, guard.forgone, guard.slack_ns = 0.0, 0.0, 0
    # Marks that wait for a resend make any link look rough.
    if not capacity.is_rough(path) or delays.others_ns(path) or losses.is_resending(path):
        return
    for each in range(guard.classes):
        account = guard.accounts[each]
        if account.deadline_ns > _usual_ns(path):
            # What is in flight was sent over a round trip, and must be gone within the slack.
            slack_ns = account.deadline_ns - _fixed_ns(path)
            guard.slack_ns = min(guard.slack_ns, slack_ns) if guard.slack_ns else slack_ns
            clear_ns = path.delays.least_trip_ns + slack_ns
            safe = min(safe, capacity.dependable_rate(path, account.max_missed) * clear_ns / SECOND)
    if safe < math.inf:
        safe = path.admission.window if path.admission.window else safe
        full = max(1.0, path.capacity.rate * path.delays.age_ns / SECOND)
        guard.safe_bytes = max(safe, (1 - _MOST_HELD) * full)
        guard.forgone = max(0.0, 1 - guard.safe_bytes / full)


@kernel
def _fixed_ns(path: Path) -> int:
    return int(path.delays.least_trip_ns // 2 + delays.others_ns(path))


@kernel
def review(
    path: Path,
    now_ns: int,
    index: int,
    deadline_ns: int,
    max_missed: float,
    received: int,
    missed: int,
    received_bytes: int,
) -> None:
    """Judge one class by its running totals. `conclude` follows the last."""
    account = path.guard.accounts[index]
    account.max_missed = max_missed
    packets, misses = received - account.received, missed - account.missed
    if (
        index >= path.guard.classes
        or deadline_ns != account.deadline_ns
        or min(packets, misses) < 0
    ):
        _open(account, deadline_ns)
    else:
        _fade(account, now_ns - path.guard.reviewed_ns)
        account.packets += packets
        account.misses += misses
        account.bytes += received_bytes - account.received_bytes
        if account.packets > 0 and account.span_ns > 0:
            _hold_back(path, account, max_missed, packets)
            _plan_copies(path, account, max_missed)
            _diagnose(path, account, max_missed)
    account.received, account.missed, account.received_bytes = received, missed, received_bytes


@kernel
def conclude(path: Path, now_ns: int, classes: int) -> None:
    guard = path.guard
    guard.reviewed_ns, guard.classes, guard.held_back = now_ns, classes, 0.0
    for index in range(classes):
        guard.held_back = max(guard.held_back, guard.accounts[index].held_back)
    foresee(path)


@kernel
def _open(account: Account, deadline_ns: int) -> None:
    account.deadline_ns, account.copies, account.cause = deadline_ns, 0, Cause.NONE.value
    account.span_ns = account.packets = account.bytes = account.misses = account.cured = 0.0
    account.queued_ns = account.stalled_ns = account.worst_queue_ns = 0.0
    account.debt = account.held_back = 0.0


@kernel
def _fade(account: Account, elapsed_ns: int) -> None:
    kept = math.exp(-elapsed_ns / _MEMORY_NS)
    account.span_ns = kept * account.span_ns + elapsed_ns
    account.packets *= kept
    account.bytes *= kept
    account.misses *= kept
    account.cured *= kept
    account.queued_ns *= kept
    account.stalled_ns *= kept
    account.worst_queue_ns *= kept


@kernel
def _hold_back(path: Path, account: Account, max_missed: float, packets: int) -> None:
    frequency = account.packets / account.span_ns
    stalled = frequency * account.stalled_ns
    ours = min(account.misses - stalled, frequency * account.queued_ns - stalled)
    fresh = max(0.0, ours - account.cured)
    account.cured += fresh
    # Other misses use up the budget too, but only so far: holding back cannot win them back.
    allowed = max(
        _AIM * max_missed - (account.misses - account.cured) / account.packets,
        _AIM * max_missed / 2,
    )
    full_debt = max(_LEAST_PACKETS, max_missed * frequency * SECOND * _FULL_DEBT_SECONDS)
    debt = account.debt + (fresh - allowed * packets) / full_debt
    most = 0.0 if delays.others_ns(path) else min(_MOST_HELD, MARGIN_HELD + path.capacity.swing)
    account.debt = min(max(debt, 0.0), (most / _MOST_HELD) ** 2)
    account.held_back = _MOST_HELD * math.sqrt(account.debt)


@kernel
def _usual_ns(path: Path) -> float:
    """A packet's delay when nothing goes wrong."""
    burst_ns = gate.burst(path) * SECOND / path.capacity.rate
    return float(_fixed_ns(path) + delays.standing_ns(path) + burst_ns)


@kernel
def _resend_ns(path: Path) -> float:
    return float(RESEND_TRIPS * path.delays.trip_ns + 2 * _LEAST_SPACING_NS)


@kernel
def _missed_to_loss(path: Path, account: Account, deadline_ns: float, copies: int) -> float:
    slack_ns, resend_ns = deadline_ns - _usual_ns(path), _resend_ns(path)
    resends = math.floor(max(0.0, slack_ns) / resend_ns)
    held_up = account.packets / account.span_ns * ((resends + 1) * resend_ns - slack_ns)
    return float(losses.share(path) ** (1.0 + copies + resends) * (1 + held_up))


@kernel
def _most_copies(path: Path, account: Account) -> float:
    if not path.sees_loss:
        return 0.0
    load = max(1.0, account.bytes * SECOND / account.span_ns)
    most = min(MOST_COPIES, _MOST_COPIED * max(path.capacity.whole, path.capacity.rate) / load)
    return float(most if path.capacity.known else max(most, 1))  # or the rate is only a guess


@kernel
def _plan_copies(path: Path, account: Account, max_missed: float) -> None:
    slack_ns = account.deadline_ns - _usual_ns(path)
    most = _most_copies(path, account) if account.deadline_ns > _fixed_ns(path) else 0.0
    copies = 0
    # Loss gets only part of the budget: the estimate is rough, and queues need the rest.
    while copies + 1 <= most and (
        _missed_to_loss(path, account, account.deadline_ns, copies) > _COPIES_AIM * max_missed
    ):
        copies += 1
    # The further apart, the less likely that one run of loss takes them all.
    spacing_ns = min(max(slack_ns / (copies + 1), _LEAST_SPACING_NS), _MOST_SPACING_NS)
    account.copies, account.spacing_ns = copies, int(spacing_ns)


@kernel
def _diagnose(path: Path, account: Account, max_missed: float) -> None:
    usual_ns, cause = _usual_ns(path), Cause.NONE
    possible_ns = max(usual_ns, path.delays.least_trip_ns / 2 + account.worst_queue_ns)
    missing = account.misses > max_missed * account.packets + 1
    if account.deadline_ns <= path.delays.least_trip_ns // 2:
        cause, possible_ns = Cause.LENGTH, usual_ns
    elif not missing:
        cause = Cause.NONE
    elif delays.others_ns(path):
        cause = Cause.OTHERS
        if losses.share(path) > max_missed / 10:  # an overflowing buffer drops the copies too
            possible_ns += _resend_ns(path)
    elif account.deadline_ns < usual_ns:
        cause, possible_ns = Cause.LENGTH, usual_ns
    elif _missed_to_loss(path, account, account.deadline_ns, account.copies) > max_missed:
        cause, possible_ns = Cause.LOSS, usual_ns
    elif max(account.stalled_ns, account.queued_ns) > max_missed * account.span_ns:
        cause, possible_ns = Cause.SWINGS, possible_ns + _resend_ns(path)
    elif losses.share(path) > max_missed:
        cause, possible_ns = Cause.LOSS, account.deadline_ns + _resend_ns(path)
    for _ in range(MOST_COPIES + 1):
        if (
            _missed_to_loss(path, account, possible_ns, int(_most_copies(path, account)))
            > max_missed
        ):
            possible_ns += _resend_ns(path)
    account.cause = cause.value
    account.possible_ns = int(1.1 * max(possible_ns, account.deadline_ns))
