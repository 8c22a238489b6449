"""Whatever a kernel does, and whatever else the machine is doing, there is a true report."""

import contextlib
import os
import subprocess
import sys
import threading
import time

import broken
import numba
import psutil
import pytest
from numba.extending import intrinsic

import labkit as lk
from labkit.core import isolation

ONE = [(1, 1, 1)]
GENERATOR = (x for x in range(3))


def interrupts(a, b, c):
    raise KeyboardInterrupt


def closes_its_output(a, b, c):
    os.close(1), os.close(2)
    raise ValueError("still heard")


@pytest.mark.parametrize(
    "kernel, problem, says",
    [
        (lambda a, b, c, d: a @ b, "exception", "f(a, b, c)"),
        (lambda a, b, c: next(GENERATOR), "exception", "cannot be copied"),
        (lambda a, b, c: sys.exit(3), "exception", "SystemExit"),
        (lambda a, b, c: os._exit(3), "exception", "exit status 3"),
        (lambda a, b, c: input(), "exception", "EOFError"),
        (lambda a, b, c: time.sleep(99), "timeout", "1 s"),
        (lambda a, b, c: [b"x" * 10**7 for _ in range(60)], "memory", "0.4 GB"),
        (interrupts, "exception", "KeyboardInterrupt"),
        (closes_its_output, "exception", "still heard"),
        (print, "wrong_value", "could not be traced"),
        (int, "exception", "TypeError"),
    ],
)
def test_an_accident_gives_a_report(kernel, problem, says):
    report = lk.check(kernel, sizes=ONE, timeout=1 if problem == "timeout" else 14, memory=4e8)
    assert (report.problem, says in str(report)) == (problem, True), str(report)


@pytest.mark.slow
def test_earlier_work_buys_no_time_to_wait(tmp_path):
    def deadlock(a, b, c):
        start = time.process_time()
        while time.process_time() < start + 0.5:
            pass
        time.sleep(8)
        (tmp_path / "late").touch()

    assert lk.check(deadlock, sizes=ONE, timeout=1).problem == "timeout"
    assert not (tmp_path / "late").exists()


@pytest.mark.slow
def test_compiling_does_not_start_the_limit_again(tmp_path):
    def restless(a, b, c):
        for _ in range(20):
            with isolation.compiling():
                pass
            time.sleep(0.4)
        (tmp_path / "late").touch()

    assert lk.check(restless, sizes=ONE, timeout=1).problem == "timeout"
    assert not (tmp_path / "late").exists()


@pytest.mark.slow
def test_the_time_that_tracing_takes_is_not_the_kernels():
    def naive(a, b, c):
        for i in range(len(a)):
            for j in range(b.shape[1]):
                c[i, j] = sum(a[i, k] * b[k, j] for k in range(len(b)))

    assert lk.check(naive, sizes=[(40, 40, 40)], timeout=1).ok


@pytest.mark.slow
def test_faults_at_a_size_that_is_only_run_get_their_line(device):
    endless = broken.NAIVE.replace("int k = 0", "uchar k = 0")
    report = lk.check(lk.from_opencl(endless, local=(4, 4)), timeout=3)
    assert report.problem == "timeout" and report.line in (5, 6)
    kernel = lk.from_opencl(broken.NAIVE, local=(4, 4), grid=lambda m, n: (n, m // (m < 100)))
    assert "ZeroDivisionError" in str(lk.check(kernel))


def test_printed_output_is_bounded(capsys, tmp_path):
    def chatty(a, b, c):
        print("x" * 50_000_000)
        print("done", file=log)
        c[:] = a @ b + os.fstat(2).st_size  # which is 0 unless it went to a file

    with (tmp_path / "log").open("w") as log:
        assert lk.check(chatty, sizes=ONE).ok
    assert 0 < len(capsys.readouterr().out) <= 2000
    assert "done" in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_compiling_has_its_own_allowance():
    @intrinsic
    def zero(context):
        def generate(context, builder, signature, arguments):
            time.sleep(3)
            return context.get_constant(numba.float64, 0.0)

        return numba.float64(), generate

    helper = numba.njit(lambda x: x + zero() if x != x else x)

    def calls_numba(a, b, c):
        c[:] = helper(0.0) + a @ b

    assert lk.check(calls_numba, sizes=ONE, timeout=1).ok


@pytest.mark.slow
def test_the_limit_counts_processor_time():
    """Give the kernel's process a twentieth of a core, once the kernel has begun."""

    def works_for_a_while(a, b, c):
        start = time.process_time()
        while type(a).__name__ == "ndarray" and time.process_time() < start + 0.15:
            os.nice(1)
        c[:] = a @ b

    def throttle():
        while not done.wait(0.01):
            for child in psutil.Process().children():
                with contextlib.suppress(psutil.Error):
                    if child.nice() > psutil.Process().nice():
                        child.suspend(), time.sleep(0.19), child.resume()

    done = threading.Event()
    (thread := threading.Thread(target=throttle)).start()
    try:
        report = lk.check(works_for_a_while, Once(lambda a, b: a @ b), sizes=ONE, timeout=1)
    finally:
        done.set(), thread.join()
    assert report.ok, str(report)


class Once(lk.Spec):
    def corners(self, size):
        return []


def test_no_process_outlives_its_parent(tmp_path):
    started = tmp_path / "started"
    code = f"""
import labkit as lk, pathlib, subprocess, sys
def kernel(a, b, c):
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"], start_new_session=True)
    pathlib.Path({str(started)!r}).touch()
    sum(range(10**12))  # which never lets another thread run
lk.check(kernel, timeout=300)"""
    parent = subprocess.Popen([sys.executable, "-c", code])
    while not started.exists() and parent.poll() is None:
        time.sleep(0.05)
    family = psutil.Process(parent.pid).children(recursive=True)
    parent.kill(), parent.wait()

    def alive():
        found = []
        for process in family:
            with contextlib.suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    deadline = time.monotonic() + 60
    while alive() and time.monotonic() < deadline:
        time.sleep(0.05)
    left = alive()
    for process in left:
        process.kill()
    assert len(family) == 3 and not left
