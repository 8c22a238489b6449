"""What `run` and `run.cmd` do: build labkit's environment on first use, and run a command in it.

run lab            open the course
run test           run the tests, then every notebook
run test-slow      run the tests that are too slow for that
run test-on NAME   run tests on another driver, system or set of versions
run exec CMD...    run any command in labkit's environment
Anything else goes on to `labkit`.
"""

# This file runs before there is an environment, so it keeps to Python 3.8 and its library.
from __future__ import annotations

import hashlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PREFIX = ROOT / ".env-labkit"
LEAST_PYTHON = (3, 11)
#: What lets a conda environment see the GPU's driver. On Windows it needs nothing.
GPU_PACKAGES = {"linux": "ocl-icd-system", "darwin": "ocl_icd_wrapper_apple"}
PYTEST = ["python", "-m", "pytest"]
PARALLEL = [*PYTEST, "-n", "auto", "--maxprocesses", "4", "--dist"]


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--save-variables"]:  # `activated` calls this through conda
        Path(arguments[1]).write_text(json.dumps(dict(os.environ)))
        return 0
    conda, stamp = find_conda(), PREFIX / "built-from"
    # The path counts too, since an environment does not survive a move.
    recipe = [(ROOT / name).read_bytes() for name in ("environment.yml", "pyproject.toml")]
    wanted = hashlib.sha256(b"".join([*recipe, bytes(ROOT)])).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        build(conda)
        stamp.write_text(wanted)
    variables = activated(conda)
    *earlier, last = commands(arguments)
    if arguments[:1] in (["test"], ["test-slow"]):
        os.chdir(ROOT)
    for command in earlier:
        if status := subprocess.call(located(command, variables), env=variables):
            return status
    last = located(last, variables)
    if sys.platform == "win32":  # it has no exec, and gives Ctrl-C to every process
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(last, env=variables)
    os.execve(last[0], last, variables)


def commands(arguments: list[str]) -> list[list[str]]:
    first, rest = "".join(arguments[:1]), arguments[1:]
    if first == "test" and not rest:
        notebooks = [*PARALLEL, "loadscope", "--nbval", "notebooks"]
        return [[*PARALLEL, "worksteal", "-m", "not slow"], notebooks]
    if first == "exec" and not rest:
        sys.exit("Give a command after exec, as in: exec python -V")
    known = {
        "test": PYTEST,
        "test-slow": [*PARALLEL, "worksteal", "-m", "slow and not exhaustive"],
        "test-on": ["python", str(ROOT / "tools" / "platforms.py")],
        "exec": [],
    }
    labkit = ["python", "-P", "-m", "labkit"]  # -P: a learner's random.py must hide no module
    return [[*known[first], *rest] if first in known else [*labkit, *arguments]]


def find_conda() -> str | None:
    names = ("micromamba", "mamba", "conda", os.getenv("MAMBA_EXE"), os.getenv("CONDA_EXE"))
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


def build(conda: str | None) -> None:
    python = None if conda else new_enough_python()
    print(f"Building the environment in {PREFIX}. This takes a few minutes, once.", file=sys.stderr)
    if PREFIX.exists():
        shutil.rmtree(PREFIX)
    safe = {"PYTHONSAFEPATH": "1"}  # a learner's random.py must hide no module from pip
    if conda:
        recipe = ("--file", ROOT / "environment.yml")
        set_up(conda, "env", "create", "--yes", "-p", PREFIX, *recipe, env={**os.environ, **safe})
        if package := GPU_PACKAGES.get(sys.platform):
            channel = ("--override-channels", "-c", "conda-forge")
            set_up(conda, "install", "--yes", "-p", PREFIX, *channel, package)
        wanted = ["--no-deps", "--no-build-isolation", "-e", str(ROOT)]
    else:
        set_up(python, "-P", "-m", "venv", PREFIX)
        wanted = ["-e", f"{ROOT}[test]"]
    variables = {**activated(conda), **safe}
    set_up(*located(["python", "-m", "pip", "install", *wanted], variables), env=variables)
    # On Windows, an older Python does not read this file as UTF-8, and loses a path with accents.
    for link in PREFIX.glob("Lib/site-packages/*labkit.pth"):
        link.write_text(f"import sys; sys.path.append({str(ROOT)!a})\n")


def new_enough_python() -> str:
    if sys.version_info >= LEAST_PYTHON:
        return sys.executable
    for minor in range(LEAST_PYTHON[1], 20):  # a Mac's python3 may stand before a newer one
        if found := shutil.which(f"python3.{minor}"):
            return found
    sys.exit(
        f"labkit needs Python 3.{LEAST_PYTHON[1]} or later, and {sys.executable} is "
        f"{platform.python_version()}.\nInstall Miniforge, which also gives OpenCL on the CPU, "
        "or a newer Python from python.org. Then run this command again."
    )


def activated(conda: str | None) -> dict[str, str]:
    """The variables of a shell in which the environment is active."""
    is_conda = (PREFIX / "conda-meta").is_dir()
    if is_conda and conda:
        # Packages bring their own scripts: on Windows, one of them registers PoCL. The command
        # itself does not go through `conda run`, which would hold back its output and signals.
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder) / "variables.json"
            set_up(conda, "run", "-p", PREFIX, "python", __file__, "--save-variables", saved)
            return json.loads(saved.read_text())
    if is_conda:
        sys.exit(
            f"conda built {PREFIX}, and is not on the PATH now. Use a terminal in which conda "
            "works, or delete that folder to build it again with pip."
        )
    programs = PREFIX / ("Scripts" if sys.platform == "win32" else "bin")
    path = os.pathsep.join([str(programs), os.getenv("PATH", os.defpath)])
    return {**os.environ, "PATH": path, "VIRTUAL_ENV": str(PREFIX)}


def located(command: list[str], variables: dict[str, str]) -> list[str]:
    """Windows would search the old PATH, and the folder of this Python before that."""
    program = shutil.which(command[0], path=variables["PATH"])
    return [program or sys.exit(f"{command[0]}: command not found"), *command[1:]]


def set_up(*command: object, env: dict[str, str] | None = None) -> None:
    words = list(map(str, command))
    if subprocess.call(words, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        sys.exit(f"The environment is not ready, because this failed: {' '.join(words)}")


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
