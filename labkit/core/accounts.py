"""Running a hand-in as another Unix user, so that file permissions keep it from a class's files."""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypedDict

import psutil

#: User ids that Linux distributions and systemd leave unused, and that a container still has.
_IDS = range(60_706, 61_184)
#: The variables that choose a language, a device or a number of threads. Others may hold secrets.
_PASSED_ON = re.compile(
    r"PATH|LANG|LC_\w+|TZ|(DY)?LD_LIBRARY_PATH|PYTHONPATH|CONDA_PREFIX|NBGRADER_EXECUTION|"
    r"(LABKIT|NUMBA|OCL|OPENCL|POCL|OPENBLAS|OMP|MKL|CUDA|NVIDIA)_\w+"
)
_GPU_GROUPS = ("video", "render")


class ProcessOptions(TypedDict, total=False):
    """Keywords for subprocess.Popen."""

    cwd: str
    env: dict[str, str]
    user: int
    group: int
    extra_groups: list[int]
    umask: int


class Account(NamedTuple):
    """Who runs one hand-in, and where."""

    user: int | None  #: None for the marker's own account
    base: Path  #: only the marker can write to it, and only this user can look inside

    @property
    def work(self) -> Path:
        """The current folder of its processes."""
        return self.base / "work"

    def options(self, **variables: str) -> ProcessOptions:
        """Return the options that start a process as this user, with these variables added."""
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        variables |= {"PATH": path}  # sudo does not keep an environment active
        if self.user is None:
            return ProcessOptions(cwd=str(self.work), env=os.environ | variables)
        import grp

        home = str(self.base / "home")
        variables |= {"HOME": home, "TMPDIR": home, "USER": "hand-in", "LOGNAME": "hand-in"}
        kept = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
        return ProcessOptions(
            cwd=str(self.work), env=kept | variables, user=self.user, group=self.user, umask=0o077,
            extra_groups=[x.gr_gid for x in grp.getgrall() if x.gr_name in _GPU_GROUPS],
        )  # fmt: skip

    def give(self, folder: Path) -> None:
        """Make this user the owner of a folder in `base`, and of all that is in it."""
        if self.user is not None:
            for path in (*folder.rglob("*"), folder):
                os.chown(path, self.user, self.user, follow_symlinks=False)

    def end_processes(self) -> None:
        """End every process that the hand-in left running."""
        while self.user is not None and (left := _processes_of(self.user)):
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@contextmanager
def for_hand_in(is_apart: bool) -> Iterator[Account]:
    """Provide an empty working folder and, if `is_apart`, a new user who owns nothing else."""
    account = _new_user() if is_apart else Account(None, Path(tempfile.mkdtemp()).resolve())
    try:
        for folder in (account.work, account.base / "home"):
            folder.mkdir()
            account.give(folder)
        yield account
    finally:
        account.end_processes()
        shutil.rmtree(account.base, ignore_errors=True)


@cache
def obstacle() -> str:
    """Return why a hand-in cannot run as another user here, or an empty text if it can."""
    if sys.platform == "win32" or os.geteuid() != 0:
        return "only root can run a hand-in as another user"
    command = [sys.executable, "-P", "-c", "import labkit"]
    with suppress(OSError), for_hand_in(True) as account:
        if not subprocess.run(command, capture_output=True, **account.options()).returncode:
            return ""
    return f"other users cannot run labkit in {sys.prefix}. Install it where they can, as in /opt"


def keep_from_others(paths: Iterable[Path]) -> None:
    """Take all permissions from other users, as `chmod o-rwx` does. Skip paths that are missing."""
    for path in paths:
        with suppress(FileNotFoundError):
            if (mode := path.stat().st_mode) & 0o007:
                path.chmod(mode & 0o7770)


def _new_user() -> Account:
    """Claim a free user id by making its folder. The id needs no entry in /etc/passwd."""
    import grp
    import pwd

    taken = {x.pw_uid for x in pwd.getpwall()} | {x.gr_gid for x in grp.getgrall()}
    for user in random.sample(_IDS, len(_IDS)):
        if user not in taken and not _processes_of(user):
            with suppress(FileExistsError):
                (base := Path("/tmp").resolve() / f"labkit-hand-in-{user}").mkdir(0o700)
                os.chown(base, -1, user)
                base.chmod(0o710)
                return Account(user, base)
    raise OSError("no user id is free. Delete the folders /tmp/labkit-hand-in-*")


def _processes_of(user: int) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["uids", "status"])
        if user in (process.info["uids"] or ()) and process.info["status"] != psutil.STATUS_ZOMBIE
    ]
