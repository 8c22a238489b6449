"""Runs a learner's code in a process that can be stopped.

This guards against mistakes: a crash, a loop without end, or a list that fills the memory. It is
no sandbox.
"""

import atexit
import contextlib
import faulthandler
import linecache
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from functools import cache
from types import ModuleType
from typing import IO, TypeVar, cast

from labkit.core import jobs, stack_request, transfer
from labkit.core.accounts import Account, ProcessOptions
from labkit.core.limits import Excess, Limits, Meter, end, peak_memory

T = TypeVar("T")
Work = Callable[[], Iterator[T]]
#: Bytes that are kept of what the process prints: the first to show, and the last for its stack.
_HEAD, _TAIL = 2000, 20_000
_POLL = 0.1
#: OpenCL compilers print this, beside the messages that a report has already.
_COUNT_OF_ERRORS = re.compile(r"^\d+ (error|warning).* generated\.\n", re.MULTILINE)
#: A third process ends the child when its own input closes, which is when this process ends. The
#: child cannot do that itself, since none of its threads can act during a compiled loop.
_GUARDIAN = "import sys; sys.stdin.read(); from labkit.core.limits import end; end({})"
#: The function with which a child sends a message to its parent. It is None in the parent.
_send: Callable[[str, object], None] | None = None
_idle: list["_Child"] = []  # at most one
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle.clear)


class Stopped(RuntimeError):
    """The process passed a limit or, if `excess` is None, crashed."""

    def __init__(
        self, message: str, excess: Excess | None, stack: list[tuple[str, int]], step: object
    ) -> None:
        super().__init__(message)
        self.excess = excess
        self.stack = stack  #: the file and the line of each frame, innermost first
        self.step = step  #: what the process last gave to `begin_step`


def call(
    function: Callable[..., T], *args: object, limits: Limits, account: Account | None = None,
    keep: bool = False,
) -> T:  # fmt: skip
    """Return function(*args) from another process. From an `account`, only plain data returns."""

    def once() -> Iterator[T]:
        yield function(*args)

    return list(stream(once, limits=limits, account=account, keep=keep))[0]


def stream(
    work: Work[T], *, limits: Limits, recover: Callable[[Stopped], Work[T] | None] | None = None,
    account: Account | None = None, keep: bool = False,
) -> Iterator[T]:  # fmt: skip
    """Run work() in another process, and yield what it yields. Each item begins a new step.

    If the process is stopped, `recover` gives the work that is left for a new one, or None. With
    `keep`, the process waits for the next such call, which then starts at once.
    """
    left: Work[T] | None = work
    while left:
        # A notebook cell is no file, so its text has to travel with the functions from it.
        cells = {name: entry for name, entry in linecache.cache.items() if entry[1:2] == (None,)}
        job, left = transfer.dumps((cells, left)), None
        child = (_idle_child() if keep else None) or _Child(limits, account)
        try:
            yield from cast(Iterator[T], child.run(job))
        except Stopped as stop:
            if not recover:
                raise
            left = recover(stop)
        finally:
            if keep and child.is_idle and not _idle:
                _idle.append(child)
            else:
                child.close()
            if child.is_idle:
                print(_COUNT_OF_ERRORS.sub("", child.printed()), end="")


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


def _idle_child() -> "_Child | None":
    """Return the kept process, or None if there is none or it is out of date."""
    try:
        child = _idle.pop()
    except IndexError:
        return None
    if child.is_current():
        return child
    child.close()
    return None


def _surroundings() -> dict[str, object]:
    """Return what a child takes from this process. A reloaded module shows as a new spec."""
    specs = {
        name: id(vars(x).get("__spec__"))
        for name, x in list(sys.modules.items())
        if type(x) is ModuleType
    }
    return {**specs, "": (os.getcwd(), tuple(sys.path), dict(os.environ))}


# The code in the other process may call these functions. Elsewhere they do nothing.


def is_inside() -> bool:
    return _send is not None


def begin_step(step: object) -> None:
    """Start the time limit again. `step` says what is about to run."""
    if _send:
        _send("step", transfer.dumps(step))


def progress() -> None:
    """Start the time limit again, in work that is slow but sure to end."""
    if _send:
        _send("progress", None)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Count the time of this block against the limit for compiling, and not for running."""
    _count_compilers(1)
    try:
        yield
    finally:
        _count_compilers(-1)


@cache
def allow_for_numba() -> None:
    """Count all later work of Numba's compiler as compiling, even in the middle of a kernel."""
    from numba.core import event

    class CompileListener(event.Listener):
        def on_start(self, _: object) -> None:
            _count_compilers(1)

        def on_end(self, _: object) -> None:
            _count_compilers(-1)

    event.register("numba:compile", CompileListener())


def _count_compilers(change: int) -> None:
    if _send:
        _send("compilers", change)


def serve(memory: float | None, name: str) -> None:
    """Run the jobs that `stream` sends, and send back their items. This is the child's loop."""
    global _send
    answers, lock, pid = os.fdopen(os.dup(1), "wb"), threading.Lock(), os.getpid()
    os.dup2(2, 1)  # what the kernel prints must not mix with the answers

    def send(kind: str, value: object) -> None:
        if memory and peak_memory() > memory:  # too briefly for the parent to see
            kind, value = "excess", "memory"
        if os.getpid() == pid:  # the kernel may have forked
            with lock:
                answers.write(transfer.dumps((kind, value)))
                answers.flush()

    _send = send
    faulthandler.enable()
    stack_request.listen(name)
    jobs_pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # and the kernel must not read the jobs
    while jobs_pipe.peek(1):
        try:
            cells, work = _load(jobs_pipe)
            linecache.cache.update(cells)
            if "numba" in sys.modules:
                allow_for_numba()
            _count_compilers(-1)
            for item in work():
                send("item", item)
            with contextlib.suppress(OSError):
                os.write(2, name.encode())  # all that it printed comes before this
            send("done", None)
        except Exception as error:
            error.add_note("".join(traceback.format_tb(error.__traceback__)[-2:]).rstrip())
            send("error", error)


def _load(job: IO[bytes]) -> tuple[dict, Work[object]]:
    try:
        return pickle.load(job)
    except Exception as error:  # loading runs the learner's code, such as its imports
        raise transfer.CannotCopy(
            "the kernel runs in another process, which could not load it "
            f"({type(error).__name__}: {error})"
        ) from None


class _Child:
    def __init__(self, limits: Limits, account: Account | None) -> None:
        self.is_trusted = account is None
        self.limits, self.head, self.tail = limits, b"", b""
        self.is_idle, self.has_printed_all = False, threading.Event()
        self.surroundings = _surroundings()
        self.messages: queue.SimpleQueue[tuple[str, object]] = queue.SimpleQueue()
        self.name = f"labkit-{uuid.uuid4().hex}"
        serving = f"from {__name__} import serve; serve({limits.memory}, {self.name!r})"
        self.process = _start_python(serving, subprocess.PIPE, account)
        assert self.process.stdin
        self.jobs_pipe = self.process.stdin
        self.guardian = _start_python(_GUARDIAN.format(self.process.pid), subprocess.DEVNULL)
        self.readers = [
            threading.Thread(target=self._read_messages, args=[self.process.stdout], daemon=True),
            threading.Thread(target=self._read_output, args=[self.process.stderr], daemon=True),
        ]
        for reader in self.readers:
            reader.start()

    def run(self, job: bytes) -> Iterator[object]:
        meter, compilers, step = Meter(self.process.pid, self.limits), 1, None
        self.is_idle = False
        self.has_printed_all.clear()
        with contextlib.suppress(OSError):
            self.jobs_pipe.write(job)
            self.jobs_pipe.flush()
        while True:
            kind, value = self._receive(meter)
            if kind != "compilers":
                meter.begin_step()
            if kind == "item":
                yield value
            elif kind == "step" and self.is_trusted and isinstance(value, bytes):
                step = pickle.loads(value)
            elif kind == "compilers" and isinstance(value, int):
                compilers += value
                meter.is_compiling = compilers > 0
            elif kind == "error" and isinstance(value, Exception):
                raise value
            elif kind == "excess":
                raise self._stop(cast(Excess | None, value), step)
            elif kind == "done":
                self.is_idle = True
                return

    def is_current(self) -> bool:
        """Say whether the process is alive, and would do what a new process would."""
        before, self.surroundings = self.surroundings, _surroundings()
        is_same = all(self.surroundings.get(name) == value for name, value in before.items())
        return is_same and self.process.poll() is None

    def printed(self) -> str:
        """Return the start of what the last job printed."""
        self.has_printed_all.wait(1)
        text, self.head = self.head.partition(self.name.encode())[0][:_HEAD], b""
        return text.decode(errors="replace").replace("\r\n", "\n")

    def close(self) -> None:
        end(self.process.pid)
        with contextlib.suppress(OSError):
            self.jobs_pipe.close()
        self.guardian.kill()
        self.guardian.communicate()
        self.process.wait()
        for reader in self.readers:
            reader.join(1)

    def _receive(self, meter: Meter) -> tuple[str, object]:
        while True:
            jobs.checkpoint()
            is_due = time.monotonic() - meter.read_at >= _POLL
            if is_due and (excess := meter.excess()):
                return "excess", excess
            with contextlib.suppress(queue.Empty):
                return self.messages.get(timeout=_POLL)

    def _stop(self, excess: Excess | None, step: object) -> Stopped:
        if excess:
            stack_request.send(self.process, self.name)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(3)  # for its stack, and its own exit status
        end(self.process.pid)
        status = self.process.wait()
        self.readers[1].join(1)
        places = re.findall(r'File "(.*)", line (\d+) in', self.tail.decode(errors="replace"))
        number = f"{status:#x}" if status > 255 else status  # as Windows writes a crash's
        how = signal.strsignal(-status) if status < 0 else f"exit status {number}"
        said = self.limits.describe(excess) if excess else f"the kernel ended its process ({how})"
        return Stopped(said, excess, [(file, int(line)) for file, line in places], step)

    def _read_messages(self, pipe: IO[bytes]) -> None:
        unpickler = pickle.Unpickler if self.is_trusted else transfer.PlainUnpickler
        with pipe:
            try:
                while True:
                    self.messages.put(unpickler(pipe).load())
            except (EOFError, pickle.UnpicklingError):
                self.messages.put(("excess", None))
            except Exception as error:
                self.messages.put(("error", error))

    def _read_output(self, pipe: IO[bytes]) -> None:
        with pipe:
            while printed := os.read(pipe.fileno(), 1 << 16):
                self.head = (self.head + printed)[: _HEAD + len(self.name)]
                self.tail = (self.tail + printed)[-_TAIL:]
                if self.name.encode() in printed:
                    self.has_printed_all.set()
            self.has_printed_all.set()


def _start_python(
    code: str, output: int, account: Account | None = None
) -> subprocess.Popen[bytes]:
    variables = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    options = (
        account.options(**variables) if account else ProcessOptions(env=os.environ | variables)
    )
    # With PYTHONPATH, a sitecustomize.py in any of those folders would run too.
    code = f"import sys; sys.path[:] = {[*map(os.path.abspath, sys.path)]!a}; {code}"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code], **options, start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        stdin=subprocess.PIPE, stdout=output, stderr=output,
    )  # fmt: skip
