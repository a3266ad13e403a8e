"""What each command measures, for one setup."""

import os
import time

import numpy as np

from benchmarks import forwarding, rig
from benchmarks.uplink import ends
from benchmarks.uplink.namespaces import Namespace
from benchmarks.uplink.traffic import ALARM, BULK, SIZES, sleep_until
from benchmarks.uplink.trial import Case, trial
from gateway.demo.processes import scratch
from gateway.ports.keys import Keys

_RESUME_PATIENCE = 30


def path(setup, case, seed):
    with trial(setup, case, seed) as run:

        def download():
            time.sleep(case.seconds / 6)
            run.net.transfer(upward=False)

        run.warm_up()
        return run.measure(download) if case.has_download else run.measure()


def burst(setup, case, seed, silence, alarms):
    """In the first second: alarms late, their longest delay, and the link used."""
    with trial(setup, case, seed) as run:
        run.warm_up()
        run.traffic.drain(patience=30)
        time.sleep(silence)
        first, begin = run.traffic.produced[ALARM], time.monotonic()
        run.traffic.resume(alarms)
        sleep_until(begin + 1)
        last = run.traffic.produced[ALARM]
        sleep_until((soonest := begin + case.route.trip_ms / 2_000) + 1)
        delays = run.traffic.delays_ms(first, last, patience=3)
        return np.mean(delays > case.deadline_ms), delays.max(), run.used(soonest, soonest + 1)


def share(setup, case, seed):
    """The link used by the setup and by a cubic upload, and the setup's other figures."""
    with trial(setup, case, seed) as run:
        total, uploaded = run.net.transfer(upward=True), []

        def watch():
            before = total.value
            time.sleep(case.seconds)
            uploaded.append(total.value - before)

        run.warm_up()
        used, *others = run.measure(watch)
        return used, uploaded[0] / case.route.capacity.bytes_by(case.seconds), *others


def outages(setup, cuts):
    """For each fault: reconnections, the time to resume, and the link used in the next 2 s.
    Then for each class: the packets produced, and whether each came once and in order.

    It has resumed when an alarm arrives that was produced after the fault's end.
    """
    with trial(setup, Case(warm=2)) as run:
        net, traffic, rows = run.net, run.traffic, []

        def cut(seconds):
            net.is_cut.value = True
            time.sleep(seconds)
            net.is_cut.value = False

        faults = {f"cut for {each:g} s": lambda each=each: cut(each) for each in cuts}
        faults |= {"new address": net.change_address, "new NAT port": net.change_port}
        run.warm_up()
        for name, fault in faults.items():
            before = run.gateway.scrape()("uplink_connections_total")
            fault()
            ended, number = time.monotonic(), traffic.produced[ALARM]
            traffic.delays_ms(number, number + 1, _RESUME_PATIENCE)
            alarms = traffic.rows(ALARM)
            resumed = alarms["consumed"][alarms["number"] >= number].min(initial=np.inf)
            time.sleep(2)
            made = run.gateway.scrape()("uplink_connections_total") - before
            used = run.used(resumed, resumed + 2) if np.isfinite(resumed) else 0
            rows.append((name, made, resumed - ended, used))
        traffic.drain(_RESUME_PATIENCE)
        time.sleep(0.5)  # for any that come twice
        return rows, [(traffic.produced[kind], traffic.is_whole(kind)) for kind in (ALARM, BULK)]


def top(setup, seconds, framing):
    """Mbit/s of bulk payload, and the share of its core that each end takes."""
    cores, size = sorted(os.sched_getaffinity(0)), SIZES[BULK]
    with scratch() as (stack, folder):
        host, endpoint = Namespace(stack, "host"), f"{setup}://127.0.0.1:{ends.PORT}"
        ends.make_keys(folder)
        receiver = ends.Receiver(host, folder, endpoint, framing=framing, core=cores[-1])
        gateway = ends.Gateway(
            host, folder, endpoint, max_mbps=10_000, framing=framing, core=cores[0]
        )
        gateway.await_receiver(receiver)
        bulk = [{"ingress": f"ipc://{folder}/in1", "egress": f"ipc://{folder}/out1"}]
        total, count = rig.FORK.RawValue("l"), forwarding.BATCH_BYTES // (size + 4)
        host.fork(forwarding.consume, bulk, framing, Keys(), total)
        host.fork(forwarding.produce, bulk, framing, size, count, Keys())

        def counts():
            busy = [ends.processor_seconds(each.process) for each in (gateway, receiver)]
            return np.array([time.monotonic(), total.value * size * 8e-6, *busy])

        time.sleep(3)
        before = counts()
        time.sleep(seconds)
        elapsed, *grown = counts() - before
        gateway.check()
        receiver.check()
        return np.divide(grown, elapsed)
