"""Real captures, through the LTE scenario."""

import time

import dpkt

from tests.support.live import scenario

TRACE = "capacity/mahimahi-TMobile-LTE-short.up"
CAPTURES = [["iec104.pcap", "modbus-plc4x.pcapng"], ["voip-fax-dscp.pcap"], ["http-bulk.pcap"]]


def frames(file):
    with file.open("rb") as stream:
        return [frame for _, frame in dpkt.pcap.UniversalReader(stream)]


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(each in rest for each in part)


def test_captures_come_out_whole_in_order_and_no_faster_than_the_trace(site, data_dir):
    keys = scenario("lte-trace")
    keys["link"]["file"] = str(data_dir / TRACE)
    stamps = [int(line) for line in (data_dir / TRACE).read_text().split()]
    offered = [
        [frame for name in names for frame in frames(data_dir / "captures" / name)]
        for names in CAPTURES
    ]
    gateway = site(**keys).start()
    consumers = [gateway.consumer(index, rcvhwm=0) for index in range(3)]
    producers = [gateway.producer(index, sndhwm=0) for index in range(3)]

    # The slot that was open at `began` had started by then, which ties the trace to this clock.
    began = time.monotonic()
    first = gateway.scrape()
    first_slot = first("slots_total") + first("slots_skipped_total")
    scrapes = []
    for start in range(0, max(map(len, offered)), 300):
        for producer, packets in zip(producers, offered, strict=True):
            for packet in packets[start : start + 300]:
                producer.send(packet)
        scrapes.append((gateway.scrape(), time.monotonic() - began))
        time.sleep(0.05)
    gateway.await_metric("packets_received_total", sum(map(len, offered)))
    while (last := gateway.scrape())("queue_packets"):
        scrapes.append((last, time.monotonic() - began))

    largest = max(len(packet) for packets in offered for packet in packets)
    for scrape, seconds in scrapes:
        slot = scrape("slots_total") + scrape("slots_skipped_total")
        assert slot - first_slot <= seconds * 100 + 2
        allowed = 1_500 * sum((first_slot - 1) * 10 <= stamp < slot * 10 for stamp in stamps)
        assert scrape("sent_bytes_total") <= allowed + largest

    total = 0
    for consumer, packets, each in zip(consumers, offered, keys["classes"], strict=True):
        dropped = int(last("packets_dropped_total", each["name"]))
        delivered = [consumer.recv() for _ in range(len(packets) - dropped)]
        assert is_subsequence(delivered, packets)
        assert not consumer.poll(0)
        total += sum(map(len, delivered))
    assert total == last("sent_bytes_total") > 400 * 1_200
