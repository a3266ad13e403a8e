"""The scheduler itself, as numba kernels. The daemon drives one core; the simulator drives many.

It is handed times and sizes, and answers with counts. It has no sockets, clock, files, randomness
or payloads, so the same calls always give the same results. One slot runs:

    slot.open_slot     expire old packets, record the history
    state.observe      the state window, for an actor              Eq. 3-8
    plan.weigh         the actor's answer, as weights              Eq. 10-11, or `waiting`
    plan.plan          the policy's quotas, checked by the guard   Eq. 12
    slot.commit        dequeue what the consumers took             Eq. 1
    flight.acknowledge release what a sink has confirmed, if it does
    queues.admit       arrivals, any number of times               Eq. 2
    slot.close_slot    judge the slot against each deadline        Eq. 6-7

Equation numbers are the paper's. A *unit* is a packet or a byte, whichever the link counts.
"""
