"""Everything between the session and the network, over QUIC or TCP, at both ends.

`dialler` and `listener` are the ways in, and `interface` says what they hand over. Nothing here
blocks or starts a loop: the owner waits on one descriptor and one time, then calls `attend`.
"""
