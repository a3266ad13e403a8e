"""A class's packets, from arrival to acknowledgement.

packets    a run of packets in one buffer: what a source gives, and a sink takes
log        one class's packets, in segments of memory
keeper     a log that is also kept on disk, through a
journal    which writes and reads back `blocks`, in `segments` of a `folder`, and keeps their `ages`
"""
