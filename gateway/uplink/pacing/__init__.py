"""The uplink's rate control, and the guard's extension to the link, as numba kernels.

It keeps the link busy with only a few milliseconds waiting in the modem, so that the rest of the
queue stays where it can be scheduled. It is handed times and counts, and has no socket, clock or
randomness, so a simulator runs the same code. `pacer.Pacer` is its face.

    terms       lets the core spend what the gate allows, and reviews each class for the guard
    gate        what may leave now
    ledger      what has left, and when the link should be done with it
    reports     checks each of the receiver's reports, and hands it to:
      delays      the delay with no queue, the queue, and the receiver's clock
      capacity    the link's rate
      losses      whether loss is our doing
      survey      what the link could have carried, and when, for recordings
    admission   a learned policy's choice of window and standing queue, on a rough link
    guard       holds back, or asks for copies, for a class that would miss its budget

Times are nanoseconds, sizes are IP-level bytes, and rates are bytes a second.
"""
