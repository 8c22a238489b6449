"""The stop button, and Ctrl-C, in code that cannot answer them or must not be cut short."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
#: A Cancel makes a running function end. Its argument is a function that waits for that end.
Cancel = Callable[[Callable[[], object]], None]
#: Seconds for which a product may run with no chance to stop it.
LONGEST_RUN = 0.4


def in_main_thread() -> bool:
    """Say whether this is the main thread, the only one that gets KeyboardInterrupt."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def deferred() -> Iterator[None]:
    """Delay any stop until the block ends. A package that is half imported would stay broken."""
    handler = signal.getsignal(signal.SIGINT)
    if not (in_main_thread() and callable(handler)):
        yield
        return
    stops = []
    signal.signal(signal.SIGINT, lambda *arguments: stops.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if stops:
            handler(*stops[0])


def in_background(function: Callable[[], T], cancel: Cancel | None = None) -> T:
    """Run `function` in another thread, so that a stop ends the wait for it at once.

    After a stop, the function runs on to its end, unless `cancel` ends it.
    """
    if not in_main_thread():
        return function()
    executor, future = ThreadPoolExecutor(1, "labkit"), None
    try:
        with deferred():
            future = executor.submit(function)
        while not wait([future], 0.1).done:  # on Windows, a stop does not end a longer wait
            pass
        return future.result()
    except BaseException:
        if cancel and future and not future.done():
            with deferred():
                cancel(executor.shutdown)
        raise
    finally:
        executor.shutdown(wait=not future or future.done())
