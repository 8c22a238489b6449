"""Lets Jupyter's stop button reach the work that a view's control has started."""

from collections.abc import Callable

from IPython import get_ipython
from IPython.core.interactiveshell import ExecutionResult


def on_stop(cancel: Callable[[], None]) -> None:
    """From now on, a stop calls `cancel`, whether or not a cell is running."""
    if not (shell := get_ipython()):
        return

    def after_a_cell(result: ExecutionResult | None) -> None:
        if result and isinstance(result.error_in_exec, KeyboardInterrupt):
            cancel()
        # ipykernel puts this handler back when a cell ends. Its own one ignores the signal.
        if hasattr(kernel := getattr(shell, "kernel", None), "saved_sigint_handler"):
            kernel.saved_sigint_handler = lambda *_: cancel()  # type: ignore[union-attr]

    shell.events.register("post_run_cell", after_a_cell)
