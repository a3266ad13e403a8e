import subprocess
import sys

import zmq

from tests.support.live import ROOT, free_port, wait_for


def test_reports_set_the_rate_within_its_bounds_until_they_go_stale(site):
    endpoint = f"tcp://127.0.0.1:{free_port()}"
    link = {"source": "reported", "endpoint": endpoint, "min_mbps": 1, "max_mbps": 20}
    gateway = site(link=link | {"stale_ms": 60_000}).start()
    modem = gateway.client(zmq.PUSH, endpoint, {})

    def await_rate(mbps):
        wait_for(lambda: gateway.status()["link"]["capacity_per_slot"] == 1_250 * mbps)

    await_rate(1)
    assert "STALE" in gateway.command("status").stdout
    for report, mbps in (b"0.1", 1), (b"99", 20), (b" 12.5\r\n", 12.5):
        modem.send(report)
        await_rate(mbps)
    for junk in [b"fast"], [b"nan"], [b"-1"], [b"1,5"], [b"\xff"], [b"1", b"2"]:
        modem.send_multipart(junk)
    scrape = gateway.await_metric("link_bad_reports_total", 6)
    assert (scrape("link_report_stale"), gateway.status()["link"]["rate"]) == (0, "12.5 Mbit/s")

    example = [sys.executable, ROOT / "deploy/examples/report_rate.py", endpoint]
    subprocess.run(example, input="8\n", text=True, check=True, timeout=60)
    await_rate(8)

    gateway.keys["link"]["stale_ms"] = 50
    gateway.reload()
    gateway.await_metric("link_report_stale", 1)
    await_rate(1)
