"""Drivers: compiled loops that call a kernel for each product of a stack, or on each thread."""

from collections.abc import Callable

from numba.core.dispatcher import Dispatcher

from labkit.cpu.handoff import deal_tasks, describe, native, run_job, take_task
from labkit.cpu.kernels import Array, compiled
from labkit.cpu.polling import poll


def for_each(kernel: Dispatcher) -> Dispatcher:
    """Return a driver that calls `kernel` on each item of its first three arguments."""

    def each(a: Array, b: Array, c: Array, numbers: tuple[int, ...]) -> None:
        for item in range(len(c)):
            poll()
            kernel(a[item], b[item], c[item], *numbers)

    return compiled(_named_after(kernel, each))


def in_parallel(kernel: Dispatcher) -> Dispatcher:
    """Return a driver that calls `kernel` on all workers at once.

    The last argument is the number of workers.
    """

    def parallel(mailboxes: Array, arguments: tuple[int, ...]) -> None:
        function, address = describe(kernel, arguments)
        run_job(mailboxes, function, address, arguments[-1])

    return native(_named_after(kernel, parallel))


def in_tasks(kernel: Dispatcher) -> Dispatcher:
    """Return a driver that calls `kernel` once for each task.

    The last two arguments are the number of tasks and the number of workers.
    """

    def work(mailboxes: Array, arguments: tuple[int, ...], workers: int, worker: int) -> None:
        previous, task = -1, take_task(mailboxes, workers, worker)
        while task >= 0:
            poll()
            kernel(*arguments, task, previous, worker)
            previous, task = task, take_task(mailboxes, workers, worker)

    def tasks(mailboxes: Array, arguments: tuple[int, ...]) -> None:
        deal_tasks(mailboxes, arguments[-2], arguments[-1])
        function, address = describe(share, (mailboxes, arguments[:-2], arguments[-1]))
        run_job(mailboxes, function, address, arguments[-1])

    share = compiled(_named_after(kernel, work))
    return native(_named_after(kernel, tasks))


def _named_after(kernel: Dispatcher, driver: Callable[..., None]) -> Callable[..., None]:
    """Give the driver a name of its own, since Numba names machine code after its function."""
    driver.__qualname__ = f"{driver.__name__}_{kernel.__module__}_{kernel.__name__}"
    return driver
