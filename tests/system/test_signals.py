import signal
from types import SimpleNamespace

from gateway.system import signals


def test_one_request_that_arrives_twice_does_not_cut_the_drain_short(monkeypatch):
    handlers, times = {}, iter([5.0, 5.001, 6.0])
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.setattr(signals, "time", SimpleNamespace(monotonic=times.__next__))
    seen, stops = signals.Signals(), []
    for _ in range(3):
        handlers[signal.SIGTERM]()
        stops.append(seen.stops)
    assert stops == [1, 1, 2]
