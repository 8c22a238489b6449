"""What a product loses when one of its cores runs at half speed, as an efficiency core may."""

import os
import statistics
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import psutil

from labkit.core import hardware
from labkit.ops.multiply import matmul


def rate_kept(n: int) -> dict[str, float]:
    """The share of its rate that `cpu.packed` keeps, on all threads and on the slow core alone.

    Each thread is tied to a core, and a busy process shares the first. Run it in a process of its
    own, on Linux.
    """
    threads, cores = hardware.default_threads(), sorted(os.sched_getaffinity(0))
    a, c = np.ones((n, n), np.float32), np.empty((n, n), np.float32)
    others = set(threading.enumerate())
    matmul(a, a, out=c, threads=threads)
    helpers = set(threading.enumerate()) - others
    for thread, core in zip([threading.current_thread(), *helpers], cores, strict=False):
        os.sched_setaffinity(thread.native_id or 0, {core})

    runs = {
        "all": partial(matmul, a, a, out=c, threads=threads),
        "alone": partial(matmul, a[: n // threads], a, out=c[: n // threads], threads=1),
    }
    kept: dict[str, list[float]] = {name: [] for name in runs}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as child:  # on the first core
        rival = psutil.Process(child.pid)
        try:
            for name, run in [*runs.items()] * 5:
                seconds = []
                for switch in (rival.suspend, rival.resume):
                    switch()
                    start = time.perf_counter()
                    run()
                    seconds.append(time.perf_counter() - start)
                kept[name].append(seconds[0] / seconds[1])
        finally:
            child.kill()
    return {name: statistics.median(shares) for name, shares in kept.items()}
