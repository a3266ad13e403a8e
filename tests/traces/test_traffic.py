import struct
import subprocess
from collections import Counter

import numpy as np
import pytest

from gateway.errors import ConfigError
from gateway.traces.traffic import describe_traffic, read_traffic
from tests.support.sites import site
from training.simulation.conditions import Conditions

NO_USABLE_TIMES = {
    "gen-be-test001.pcapng": "all 4 packets have the same time",
    "gen-le-test001.pcapng": "all 4 packets have the same time",
    "gen-le-test002.pcapng": "no packets",
    "gen-le-test010.pcapng": "no times",
    "raw_ip.pcap": r"spans 3,950\.2 days",
}


def naming(file, *claims):
    return site(*({"traffic": {"model": "trace", "file": str(file), **c}} for c in claims or [{}]))


def totals(config):
    (split,) = read_traffic(config).values()
    found = [(each.packets.sum(), each.bytes.sum()) for each in split.classes.values()]
    return found, split.unmatched


def udp(dscp=0, port=9, fragment=0, tags=0):
    ip = struct.pack(">BBHHHBBH8x", 0x45, dscp << 2, 28, 0, fragment, 64, 17, 0)
    return bytes(12) + b"\x81\0\0\1" * tags + b"\x08\0" + ip + struct.pack(">HH4x", 40_000, port)


def pcap(*packets, link=1):
    """From (seconds, length on the wire, captured bytes)."""
    records = [
        struct.pack("<IIII", int(time), round(time % 1 * 1e6), len(frame), size) + frame
        for time, size, frame in packets
    ]
    return struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 96, link) + b"".join(records)


def block(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def test_every_public_capture_agrees_with_tshark(data_dir, tool):
    fields = ["frame.len", "ip.dsfield.dscp", "ipv6.tclass.dscp", "tcp.port", "udp.port"]
    files = sorted(data_dir.glob("capture*/*"))
    assert len(files) >= 16
    for file in files:
        config = naming(file, {"dscp": [46, 48]}, {"ports": [80, 502, 2404, 53]}, {})
        if file.name in NO_USABLE_TIMES:
            with pytest.raises(ConfigError, match=NO_USABLE_TIMES[file.name]):
                read_traffic(config)
            continue
        arguments = ["-n", "-r", file, "-Tfields", *(f"-e{name}" for name in fields)]
        packets, sizes = Counter(), Counter()
        for line in subprocess.check_output([tool("tshark"), *arguments], text=True).splitlines():
            size, dscp4, dscp6, tcp, udp = line.split("\t")
            by_port = {"80", "502", "2404", "53"} & set((tcp or udp).split(","))
            owner = 0 if (dscp4 or dscp6).split(",")[0] in ("46", "48") else 1 if by_port else 2
            packets[owner] += 1
            sizes[owner] += int(size)
        assert totals(config) == ([(packets[k], sizes[k]) for k in range(3)], 0), file


def test_a_packet_goes_to_the_first_class_that_claims_it_and_the_rest_are_counted(saved):
    frames = udp(46, 502), udp(0, 502, tags=2), udp(0, 502, fragment=9), udp(), b"\0" * 9
    file = saved(pcap(*((time, 1_000 + time, frame) for time, frame in enumerate(frames))))
    config = naming(file, {"dscp": [46]}, {"ports": [502]})
    assert totals(config) == ([(1, 1_000), (1, 1_001)], 3)
    assert describe_traffic(config)[0].endswith("in 4.0 s; 3 matched no class")
    assert totals(naming(file, {}, {"dscp": [46]})) == ([(4, 4_010), (1, 1_000)], 0)


def test_each_pcapng_interface_has_its_own_clock_and_link_type(saved):
    def packet(interface, ticks, frame):
        return block(6, struct.pack("<5I", interface, 0, ticks, len(frame), 100) + frame)

    in_milliseconds = struct.pack("<HHB3x4x", 9, 1, 3)
    content = block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
    content += block(1, struct.pack("<HHI", 1, 0, 0))
    content += block(1, struct.pack("<HHI", 101, 0, 0) + in_milliseconds)
    content += packet(0, 1_000_000, udp(46)) + packet(1, 1_500, udp(46)[14:])
    (split,) = read_traffic(naming(saved(content), {"dscp": [46]})).values()
    assert split.classes["c0"].slots.tolist() == [0, 50]


@pytest.mark.parametrize(
    ("link", "header"),
    [
        (9, "0021"),
        (9, "21"),
        (9, "ff03 21"),
        (50, "ff03 0021"),
        (51, "1100 0001 001e 0021"),
        (166, "0103 0021"),
        (204, "01 0021"),
        (1, "00" * 12 + "8864 1100 0001 001d 21"),
    ],
)
def test_ppp_has_ports_however_its_header_was_shortened(saved, link, header):
    frames = (bytes.fromhex(header) + each[14:] for each in (udp(46), udp(0, 502), udp()))
    file = saved(pcap(*((time, 100, frame) for time, frame in enumerate(frames)), link=link))
    assert totals(naming(file, {"dscp": [46]}, {"ports": [502]})) == ([(1, 100), (1, 100)], 1)


def test_what_ppp_carries_beside_ip_has_no_ports(saved):
    compressed, plain = (b"\xff\3\0" + kind + udp(0, 502)[14:] for kind in (b"\xfd", b"\x21"))
    file = saved(pcap((0, 60, compressed), (1, 70, plain), (2, 80, b"\xff"), link=9))
    assert totals(naming(file, {"ports": [502]})) == ([(1, 70)], 2)


@pytest.mark.parametrize("order", "<>")
def test_a_modified_pcap_is_read(saved, order):
    content = struct.pack(f"{order}IHHiIII", 0xA1B2CD34, 2, 4, 0, 0, 96, 1)
    for time, frame in enumerate([udp(0, 502), udp()]):
        content += struct.pack(f"{order}IIII8x", time, 0, len(frame), 100 + time) + frame
    assert totals(naming(saved(content), {"ports": [502]})) == ([(1, 100)], 1)


def test_a_capture_that_was_cut_short_keeps_its_whole_packets_and_says_so(saved):
    config = naming(saved(pcap((1, 60, udp()), (2, 70, udp()), (3, 80, udp()))[:-5]))
    assert totals(config) == ([(2, 130)], 0)
    assert "ends in the middle of a packet" in describe_traffic(config)[1]


def test_a_damaged_capture_gives_counts_or_a_message_but_never_a_traceback(saved, data_dir):
    rng = np.random.default_rng(0)
    refused = 0
    for name in "many_interfaces-1.pcapng", "four_ipv6_http_streams.pcap", "VlanPackets.pcap":
        whole = np.fromfile(data_dir / "capture-formats" / name, np.uint8)[:4_000]
        for number in range(100):
            damaged = whole.copy()
            damaged[rng.integers(4, len(whole), 20)] = rng.integers(0, 256, 20)
            file = saved(damaged.tobytes() + bytes(number))
            try:
                read_traffic(naming(file, {"ports": [80]}))
            except ConfigError:
                refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize(
    "content",
    [
        '"No.","Time","Length","Info"\n"1","0.000000","60","a, b"\n"2","0.004000","1500","c"\n'
        '"3","0.020000","40","d"\n',
        "\ufeffCapture;;\r\n\r\nNo.;Time;Length\r\n1;0,000;60\r\n2;0,004;1.500\r\n;;\r\n3;0,02;40",
        'time,size\n7.004,"1,500"\n7.000,60\ntime,size\n7.020,40\n',
        "frame.time\tframe.len\nJan  3, 2027 10:00:00.000000000 UTC\t60\n"
        "Jan  3, 2027 10:00:00.004000000 UTC\t1500\nJan  3, 2027 10:00:00.020000000 UTC\t40\n",
    ],
)
def test_a_table_of_packets_however_it_was_saved_plays_and_repeats(saved, content):
    block = Conditions(naming(saved(content)), 1, seed=0).draw(4)
    assert block.packets.ravel().tolist() == [2, 0, 1, 2]
    assert block.bytes.ravel().tolist() == [1_560, 0, 40, 1_560]


def test_a_table_is_split_by_its_own_columns(saved):
    file = saved(
        "time,len,dscp,tcp.dstport,udp.dstport\n0,1,46,,\n1,2,0,502,\n2,4,,,502\n3,8,0,,\n"
    )
    assert totals(naming(file, {"dscp": [46]}, {"ports": [502]})) == ([(1, 1), (2, 6)], 1)


@pytest.mark.parametrize(
    ("content", "claim", "words"),
    [
        ("Time,Length\n0,1\n1,1\n", {"dscp": [1]}, "'DSCP' to split it by"),
        ("Time,Length\n0,1.5\n1,1\n", {}, "line 2: '1.5' under 'Length' is not a size"),
        ("Time,Length\n" + "0.1,1\n0.3,1\n0.2,1\n" * 9, {}, "not intervals"),
        ("Time,Length\n0,1\n".encode("utf-16"), {}, "UTF-8"),
        (b"\x1f\x8b\x08", {}, "gunzip"),
        (b"PK\x03\x04", {}, "damaged or cut short"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_class_and_cause(saved, content, claim, words):
    with pytest.raises(ConfigError, match=rf"classes\['c0'\]\.traffic: .*trace: .*{words}"):
        read_traffic(naming(saved(content), claim))
