"""A class's packets, from arrival to acknowledgement.

packets    a run of packets in one buffer: what a source gives, and a sink takes
log        one class's packets, in segments
"""
