"""The paper's Sections 3, 4.2 and 4.3, stated plainly and in exact arithmetic.

It shares nothing with the kernels, so that they can be checked against it.
"""

import math
from collections import deque
from fractions import Fraction
from typing import NamedTuple


def masked_softmax(numerators, backlogs):
    """Eq. 11, given each exp(z)."""
    masked = [Fraction(each) * (q > 0) for each, q in zip(numerators, backlogs, strict=True)]
    return [each / sum(masked) if any(masked) else 0 for each in masked]


def weights_of(action, beta, backlogs):
    """Eq. 10 and 11."""
    return masked_softmax([math.exp(beta * float(each)) for each in action], backlogs)


def largest_remainder(weights, capacity):
    """Steps 1 to 3 of stage 2, among the queues that are keys of `weights`."""
    ideal = {i: weight / sum(weights.values()) * capacity for i, weight in weights.items()}
    quotas = {i: math.floor(each) for i, each in ideal.items()}
    ranked = sorted(ideal, key=lambda i: (quotas[i] - ideal[i], i))
    for i in ranked[: capacity - sum(quotas.values())]:
        quotas[i] += 1
    return quotas


def quotas_of(weights, backlogs, capacity):
    """Stage 2, whose result satisfies Eq. 12."""
    quotas = [0] * len(backlogs)
    while residual := min(capacity, sum(backlogs)) - sum(quotas):
        below_limit = {i: weights[i] for i, q in enumerate(backlogs) if quotas[i] < q}
        for i, extra in largest_remainder(below_limit, residual).items():
            quotas[i] = min(quotas[i] + extra, backlogs[i])
    return quotas


class Result(NamedTuple):
    """One queue's slot."""

    quota: int
    dropped: int
    delay: Fraction
    violation: bool
    backlog: int


class System:
    """Queues of arrival times, each with room for `buffer`. All times are in one unit."""

    def __init__(self, deadlines, buffer, slot, window, max_capacity):
        self.deadlines, self.buffer, self.slot = deadlines, buffer, slot
        self.window, self.max_capacity = window, max_capacity
        self.queues = [deque() for _ in deadlines]
        self.t = 0
        self.past_backlogs = [[0] * window for _ in deadlines]
        self.past_violations = [[0] * window for _ in deadlines]
        self.past_capacities = [0] * window

    @property
    def backlogs(self):
        return [len(queue) for queue in self.queues]

    def observe(self, capacity):
        """Start a slot, and return its state (Eq. 3)."""
        self.past_capacities.append(capacity)
        for past, backlog in zip(self.past_backlogs, self.backlogs, strict=True):
            past.append(backlog)
        recent = slice(-self.window, None)
        b = [q / self.buffer for past in self.past_backlogs for q in past[recent]]  # Eq. 4
        v = [c for past in self.past_violations for c in past[recent]]  # Eq. 5
        h = [k / self.max_capacity for k in self.past_capacities[recent]]  # Eq. 8
        return b + v + h

    def play(self, weights, arrivals):
        """Finish the slot. `arrivals` holds each queue's number of new packets."""
        start, end = self.t * self.slot, (self.t + 1) * self.slot
        quotas = quotas_of(weights, self.backlogs, self.past_capacities[-1])
        results = []
        for i, (queue, n, a) in enumerate(zip(self.queues, quotas, arrivals, strict=True)):
            dropped = max(0, len(queue) - n + a - self.buffer)  # Eq. 15
            backlog = min(len(queue) - n + a, self.buffer)  # Eq. 2
            delays = [start - queue.popleft() for _ in range(n)]
            times = [start + Fraction(2 * k + 1, 2 * a) * self.slot for k in range(a)]
            queue.extend(times[: a - dropped])
            if delays:  # Eq. 7, whose first case is Eq. 1
                delay = sum(delays) / len(delays)
            elif backlog:
                delay = end - queue[0]
            else:
                delay = 0
            violation = delay > self.deadlines[i]  # Eq. 6
            self.past_violations[i].append(int(violation))
            results.append(Result(n, dropped, delay, violation, backlog))
        self.t += 1
        return results
