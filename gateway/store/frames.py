"""The little-endian uint32 that comes before each frame of a multipart packet."""

MORE = 1 << 31  # another frame follows
HIDDEN = 1 << 30  # only on a first frame: it is metadata, which a stock consumer is not sent
LENGTH = HIDDEN - 1
