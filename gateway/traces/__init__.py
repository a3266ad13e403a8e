"""Reads what was recorded of a site: its traffic, and its link's capacity.

    files         tells the kinds of file apart, and names the one at fault
    formats       what to call a file that no reader takes
    recording     the daemon's own history
    capture       pcap and pcapng
    table         CSV and the like, with `cells` for its numbers and times, and `rates` for units
    packet_table  such a table, with a row for each packet
    traffic       any of those, as each class's arrivals in each slot
    capacity      a Mahimahi file, a table or a recording, as a link

A reader raises `Unusable` with the cause, and `files.reading` adds the file and the key.
"""
