from types import SimpleNamespace

import pytest

from fusewatch.runner.worker import meters


@pytest.mark.parametrize(
    ("cores", "idle_ticks", "seconds"),
    [({1}, 0, 10), ({1}, 300, 13), ({1}, 9000, 30), ({0, 1}, 0, 30), ({7}, 0, 30)],
)
def test_a_compiler_is_charged_its_cpu_time_and_its_idle_core(monkeypatch, cores, idle_ticks, seconds):
    """The work takes 30 s, and computes for 10 of them. The kernel does not list core 7."""
    counters = [
        b"cpu 9 9 9 9 9\ncpu0 1 1 1 1 1\ncpu1 5 0 5 %d 2\n" % (100 + each) for each in (0, idle_ticks)
    ]
    stopwatch = SimpleNamespace(own_s=30, cpu_s=10, stop=lambda _: stopwatch)
    monkeypatch.setattr(meters, "Stopwatch", lambda: stopwatch)
    monkeypatch.setattr(meters, "_read", lambda _: counters[0])
    monkeypatch.setattr(meters.os, "sched_getaffinity", lambda _: cores)
    assert meters.time_with_children(lambda: counters.pop(0)) == pytest.approx(seconds)
