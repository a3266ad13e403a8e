"""Where packets enter and leave. None of it schedules.

interfaces          a source and a sink, which is all that the slot loop knows of either
ingress, egress     those, on stock ZeroMQ sockets
acknowledged_*      those, where producers and consumers exchange `receipts`
monitor, peers      who may connect to such a socket, and what is lost when they leave
producer, consumer  for Python programs, on a shared `client`
mqtt                the same two parts, played for a broker by a process of its own
"""
