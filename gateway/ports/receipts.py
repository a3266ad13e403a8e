"""The acknowledged framing's headers, as docs/wire.md gives them. Integers are little-endian."""

import struct

# From a producer, before each batch: its name, the number of the batch's first packet, how many
# that holds, and the number of its oldest packet that is not yet safe.
OFFER = struct.Struct("<16sQIQ")
# To a producer: how many of its packets are safe or dropped, and how many more were dropped.
RECEIPT = struct.Struct("<QQ")
# To a consumer, before each batch: the lease, and the number within it of the first packet.
# From a consumer: the lease, and how many of its packets have been dealt with.
LEASE = struct.Struct("<QQ")
