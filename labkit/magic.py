"""What labkit adds to a notebook when it is imported: %%opencl, and the display of a verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from labkit.checking.files import opencl_with_settings
from labkit.checking.report import Report

if TYPE_CHECKING:
    from IPython import InteractiveShell


def load_ipython_extension(shell: InteractiveShell) -> None:
    def opencl(line: str, cell: str) -> None:
        """%%opencl NAME local=(8, 8), grid=lambda m, n: (n, m), TILE=8

        Makes the cell's source a kernel called NAME. The rest is as for lk.from_opencl.
        """
        name, _, settings = line.strip().partition(" ")
        if not name.isidentifier():
            raise ValueError("name the kernel first, as in: %%opencl mine local=(8, 8)")
        # The first line stays, as a comment, so that line numbers are the cell's own.
        source = f"// %%opencl {line}\n{cell}"
        shell.user_ns[name] = opencl_with_settings(source, name, settings, shell.user_ns)

    shell.register_magic_function(opencl, "cell")  # type: ignore[arg-type]
    assert shell.display_formatter
    shell.display_formatter.ipython_display_formatter.for_type(Report, _show)


def _show(report: Report) -> None:
    from labkit.views.report import show_report  # the widgets are slow to import

    show_report(report)
