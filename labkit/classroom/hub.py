"""On JupyterHub: kernels that are compiled before the class, and what happens at each login."""

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from labkit import course
from labkit.core import cache, storage


def archive() -> Path:
    """Return the path of the archive of compiled kernels.

    Each learner gets a copy. In a shared cache, one could change the code that others run.
    """
    return Path(os.getenv("LABKIT_COMPILED") or Path(sys.prefix, "share", "labkit", "compiled.zip"))


def compile_ahead(numbers: Sequence[int]) -> Path:
    """Run the lessons with an empty cache, and keep what they put in it."""
    from labkit.classroom.lessons import run_lessons  # slow to import, and no login needs it

    if sys.platform != "linux":
        raise ValueError("`labkit compile` is for a hub, which runs on Linux")
    archive().parent.mkdir(parents=True, exist_ok=True)
    # The cache is made beside the archive, so that a read-only folder fails at once.
    with tempfile.TemporaryDirectory(dir=archive().parent) as folder:
        list(run_lessons(numbers, XDG_CACHE_HOME=folder))
        packed = shutil.make_archive(f"{folder}/compiled", "zip", f"{folder}/labkit")
        storage.write_atomically(archive(), Path(packed).read_bytes())
    archive().chmod(0o644)
    return archive()


def login() -> None:
    """Prepare a learner's home, and start `jupyterhub-singleuser`. This is `labkit-singleuser`."""
    options = [word for word in sys.argv[1:] if word != course.NO_SOLUTIONS]
    os.umask(0o077)  # this keeps the learner's files in /tmp private too
    with suppress(PermissionError):  # in a container, the volume may be root's
        Path.home().chmod(Path.home().stat().st_mode & 0o7700)
    try:
        # A socket's path holds only about 100 characters, and a home may be long or on NFS.
        os.environ["JUPYTER_RUNTIME_DIR"] = tempfile.mkdtemp(prefix="labkit-")
        course.copy_lessons(Path.home() / course.FOLDER, course.NO_SOLUTIONS not in sys.argv)
        if archive().exists():
            shutil.unpack_archive(archive(), cache.folder(), "zip")
    except (OSError, ValueError) as error:  # with a full disk, the learner must still get in
        print(f"labkit: {error}", file=sys.stderr)
    # A spawner does not activate the environment.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    os.execv(sys.executable, [sys.executable, "-P", "-m", "jupyterhub.singleuser", *options])
