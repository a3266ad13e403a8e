"""Pushes each line of its input to a gateway whose link is `reported`.

while sleep 1; do ask-the-modem-for-its-mbps; done | python report_rate.py tcp://127.0.0.1:5580
"""

import sys

import zmq

with zmq.Context() as context, context.socket(zmq.PUSH) as gateway:
    gateway.immediate, gateway.linger = True, 5_000
    gateway.connect(sys.argv[1])
    for line in sys.stdin:
        if gateway.poll(500, zmq.POLLOUT):  # while it is away, old rates are not worth keeping
            gateway.send_string(line)
