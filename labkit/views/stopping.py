"""Lets Jupyter's stop button reach the work that a view's control has started."""

from collections.abc import Callable

from IPython import get_ipython
from IPython.core.interactiveshell import ExecutionResult


def on_stop(cancel: Callable[[], None]) -> None:
    """Make Jupyter's stop button call `cancel`, whether or not a cell is running."""
    if not (shell := get_ipython()):
        return

    def after_a_cell(result: ExecutionResult | None) -> None:
        if result and isinstance(result.error_in_exec, KeyboardInterrupt):
            cancel()
        # ipykernel installs this handler when a cell ends. Its own handler ignores the signal.
        if (kernel := getattr(shell, "kernel", None)) and hasattr(kernel, "saved_sigint_handler"):
            kernel.saved_sigint_handler = lambda *_: cancel()

    shell.events.register("post_run_cell", after_a_cell)
