"""The %%opencl cell magic. Importing labkit in a notebook registers it."""

from typing import Any

from labkit.checking.files import opencl_with_settings


def load_ipython_extension(shell: Any) -> None:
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

    shell.register_magic_function(opencl, "cell")
