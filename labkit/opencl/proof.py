"""Tests of a device. A driver can list one that cannot link, hangs, or has a wrong clock.

A test runs in a process that can be stopped, once for each driver: its outcome is cached.
"""

from __future__ import annotations

import hashlib
import json
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from labkit.core import cache, isolation
from labkit.core.limits import Limits
from labkit.opencl import driver
from labkit.opencl.build import build
from labkit.opencl.source import Source

if TYPE_CHECKING:
    import pyopencl as cl

#: A test raises an error if the device fails it.
Test: TypeAlias = "Callable[[cl.Device], None]"
#: Seconds for which a failure is believed. The user may have mended its cause since.
RETRY_AFTER = 3600
_LIMITS = Limits(timeout=20)
_SOURCE = Source(
    "the test kernel",
    """
kernel void scramble(int rounds, global uint *out)
{
    uint x = get_global_id(0);
    for (int i = 0; i < rounds; i++) x = (x ^ x >> 7) * 2654435761u;
    out[get_global_id(0)] = x;
}""",
)
_ITEMS = 64
_failures: dict[tuple[Test, cl.Device], str] = {}


def failure(test: Test, device: cl.Device, again: bool = False) -> str:
    """Return why `device` fails `test`, or an empty text. With `again`, ignore the cache."""
    if again or (test, device) not in _failures:
        import pyopencl as cl

        about = (test.__name__, device.platform.name, device.name, device.driver_version)
        name = "proof-" + hashlib.sha256(repr((about, cl.VERSION, sys.prefix)).encode()).hexdigest()
        said, when = json.loads(cache.read(name) or '["untested", 0]')
        if again or (said and abs(time.time() - when) > RETRY_AFTER):
            said = _in_another_process(test, device)
            cache.write(name, json.dumps([said, time.time()]).encode())
        _failures[test, device] = said
    return _failures[test, device]


def runs(device: cl.Device) -> None:
    expected = [(x ^ x >> 7) * 2654435761 % 2**32 for x in range(_ITEMS)]
    if not np.array_equal(_Scrambler(device).run(1)[0], expected):
        raise ValueError("the test kernel gives a wrong result")


def keeps_time(device: cl.Device) -> None:
    """Raise ValueError if the device's clock is wrong. That of Apple's GPUs is far too slow."""
    scrambler, rounds = _Scrambler(device), 1 << 12
    scrambler.run(1)  # some drivers finish compiling at the first launch
    while min(scrambler.run(rounds)[2] for _ in range(2)) < 0.02 and rounds < 1 << 28:
        rounds *= 2
    ratios = [own / host for _, own, host in (scrambler.run(rounds) for _ in range(5))]
    # Other work can delay the host's figure, so one close agreement is enough.
    if not (0 < min(ratios) < 1.2 and max(ratios) > 0.5):
        worst = max(ratios, key=lambda ratio: abs(ratio - 1))
        raise ValueError(f"its clock counts {worst:.2g} seconds in each second")


class _Scrambler:
    def __init__(self, device: cl.Device) -> None:
        import pyopencl as cl

        self.context, self.queue = driver.new_queue(device)
        types = (np.dtype(np.int32), None)
        self.kernel = build(self.context, device, _SOURCE, "scramble", types).kernel
        self.out = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 4 * _ITEMS)

    def run(self, rounds: int) -> tuple[np.ndarray, float, float]:
        """Return the result, and the seconds by the device's clock and by the host's."""
        import pyopencl as cl

        result, start = np.empty(_ITEMS, np.uint32), time.perf_counter()
        event = self.kernel(self.queue, (_ITEMS,), None, rounds, self.out)
        event.wait()
        host = time.perf_counter() - start
        cl.enqueue_copy(self.queue, result, self.out)
        return result, (event.profile.end - event.profile.start) * 1e-9, host


def _in_another_process(test: Test, device: cl.Device) -> str:
    listed = driver.listing().devices
    if device not in listed:  # a part of a device, which its user has made
        return ""
    try:
        with isolation.compiling():  # it is no part of a learner's time
            return isolation.call(_try, test, listed.index(device), limits=_LIMITS)
    except isolation.Stopped as stop:
        return str(stop)


def _try(test: Test, position: int) -> str:
    try:
        test(driver.listing().devices[position])
    except Exception as error:
        return " ".join(str(error).split())[:400] or type(error).__name__
    return ""
