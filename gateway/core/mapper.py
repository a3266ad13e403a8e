"""The integer quota mapper (Section 4.3, stage 2)."""

from gateway.core.records import Records
from gateway.system.jit import kernel


@kernel
def divide(shares: Records, units: int) -> None:
    """Eq. 12: divide `units` in proportion to `weight`, giving no class more than its `limit`.

    The quotas add up to `units`, or to the sum of the limits if that is less. A class with a limit
    of zero is masked, as in Eq. 11. Every other class needs a weight above zero.
    """
    wanted = 0
    for index in range(len(shares)):
        shares[index].quota = 0
        wanted += shares[index].limit
    residual = min(units, wanted)
    while residual > 0:
        _by_largest_remainder(shares, residual)
        residual = 0
        for index in range(len(shares)):
            surplus = max(0, shares[index].quota - shares[index].limit)
            shares[index].quota -= surplus
            residual += surplus


@kernel
def _by_largest_remainder(shares: Records, units: int) -> None:
    """Add `units` to the quotas that are below their limits. Ties go to the higher priority."""
    total = 0.0
    for index in range(len(shares)):
        if shares[index].quota < shares[index].limit:
            total += shares[index].weight
    residual = units
    for index in range(len(shares)):
        share = shares[index]
        share.remainder = -total
        if share.quota < share.limit:
            floor = int(units * share.weight / total)
            # Left undivided, so that equal remainders of whole weights compare as equal.
            share.remainder = units * share.weight - floor * total
            share.quota += floor
            residual -= floor
    for _ in range(residual):
        best = 0
        for index in range(1, len(shares)):
            if shares[index].remainder > shares[best].remainder:
                best = index
        shares[best].quota += 1
        shares[best].remainder = -total
