"""Runs a learner's code in a process that can be stopped.

This guards against mistakes: a crash, or a loop without end. It is no sandbox.
"""

import contextlib
import faulthandler
import io
import linecache
import marshal
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import types
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import IO, TypeVar, cast

import cloudpickle

#: Seconds that one step may take before it counts as endless.
TIMEOUT = 14.0
_MOST_OUTPUT = 2000
T = TypeVar("T")


class Stopped(RuntimeError):
    """The process crashed or ran out of time. `stack` is its (file, line)s, innermost first."""

    def __init__(self, message: str, timed_out: bool, stack: list[tuple[str, int]]) -> None:
        super().__init__(message)
        self.timed_out, self.stack = timed_out, stack


def call(function: Callable[..., T], *args: object, timeout: float = TIMEOUT) -> T:
    def once() -> Iterator[T]:
        yield function(*args)

    return list(stream(once, timeout=timeout))[0]


def stream(
    generator: Callable[..., Iterator[T]], *args: object, timeout: float = TIMEOUT
) -> Iterator[T]:
    """What generator(*args) yields there. Each item must come within `timeout` seconds."""
    # A notebook cell is no file, so its text has to travel with the functions from it.
    cells = {name: entry for name, entry in linecache.cache.items() if entry[1:2] == (None,)}
    job = _dumps((cells, generator, args))
    command = [sys.executable, "-c", f"import {__name__} as i; i.serve({timeout})"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryFile() as printed:
        child = subprocess.Popen(
            command, env=env, start_new_session=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=printed,
        )  # fmt: skip
        assert child.stdin and child.stdout
        try:
            with child.stdin:
                child.stdin.write(job)
            while True:
                kind, value = _receive(child, child.stdout, timeout)
                if kind == "error":
                    raise cast(Exception, value)
                if kind != "item":
                    break
                yield cast(T, value)
        finally:
            _end(child)
            child.stdout.close()
            child.wait()
        if kind == "lost":
            printed.seek(max(0, printed.seek(0, os.SEEK_END) - 20_000))
            raise _stopped(printed.read().decode(errors="replace"), child.returncode, timeout)
        printed.seek(0)
        print(printed.read(_MOST_OUTPUT).decode(errors="replace"), end="")


def serve(timeout: float) -> None:
    """The other end of `stream`."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the kernel prints must not mix with the answers

    def send(kind: str, value: object) -> None:
        answers.write(_dumps((kind, value)))
        answers.flush()
        # This timer needs no GIL, says where the code was stuck, and works if the parent is gone.
        faulthandler.dump_traceback_later(timeout, exit=True)

    faulthandler.enable()
    faulthandler.dump_traceback_later(timeout, exit=True)
    try:
        cells, generator, args = pickle.load(sys.stdin.buffer)
        linecache.cache.update(cells)
        for item in generator(*args):
            send("item", item)
        send("done", None)
    except Exception as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__)[-2:]).rstrip())
        send("error", error)


class _Pickler(cloudpickle.Pickler):
    """cloudpickle may drop a function's file name, which is how its source is found."""

    dispatch_table = ChainMap(
        {types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))},
        cloudpickle.Pickler.dispatch_table,
    )


def _dumps(value: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _receive(child: subprocess.Popen[bytes], pipe: IO[bytes], timeout: float) -> tuple[str, object]:
    last_resort = threading.Timer(timeout + 3, _end, [child])
    last_resort.start()
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(1)  # for its own exit status
        return "lost", None
    finally:
        last_resort.cancel()


def _end(child: subprocess.Popen[bytes]) -> None:
    """The child, and anything that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        child.kill() if sys.platform == "win32" else os.killpg(child.pid, signal.SIGKILL)


def _stopped(printed: str, status: int, timeout: float) -> Stopped:
    stack = [(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+) in', printed)]
    if "Timeout (" in printed:
        return Stopped(f"the kernel was stopped after {timeout:.0f} seconds", True, stack)
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Stopped(f"the kernel ended its process ({how})", False, stack)
