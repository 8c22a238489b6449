"""Run tests on another driver, system or set of versions: ./run test-on NAME [PYTEST OPTIONS]

It needs Debian on x86-64, and conda. Each platform is kept in a folder `.env-NAME`, except the
classroom, which is in /opt/labkit-test.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from launch import ROOT, find_conda

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
TESTING = ["pytest", "pytest-xdist", "hypothesis", "hatchling", "playwright"]
#: What Colab has installed. googlecolab/backend-info publishes the list.
COLAB = [
    "anywidget==0.9.21", "ipykernel==6.17.1", "ipython==7.34.0", "ipywidgets==7.7.1",
    "jupyter_client==7.4.9", "jupyter_server==2.20.0", "matplotlib==3.10.0", "notebook==6.5.7",
    "numba==0.61.2", "numpy==2.1.3", "psutil==5.9.5", "scikit-learn==1.6.1", "scipy==1.16.3",
    "tqdm==4.67.3", "traitlets==5.7.1",
]  # fmt: skip
IN_PARALLEL = ["-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"]
#: The CPU rungs and the checker: few enough for an emulator.
PORTABLE = ["tests/test_portable.py"]


def intel(folder: Path, options: list[str]) -> None:
    """Intel's OpenCL runtime for CPUs, as the only device."""
    create(folder, "intel-opencl-rt")
    (vendors := folder / "only-intel").mkdir(exist_ok=True)
    shutil.copy(folder / "etc/OpenCL/vendors/intel-ocl-cpu.icd", vendors)
    tests = ["tests/opencl", "tests/checking/test_checker.py", "tests/test_ladder.py"]
    # What is left out uses another driver, or none.
    chosen = ["-m", "not slow", "-k", "not oclgrind and not cpu. and not python and not odd_dev"]
    pytest([sys.executable], options or [*tests, *chosen], OCL_ICD_VENDORS=str(vendors))


def arm(folder: Path, options: list[str]) -> None:
    """Linux on a 64-bit Arm CPU, under QEMU."""
    qemu = program("qemu-aarch64-static", "qemu-user-static libc6-arm64-cross")
    create(folder, "--platform", "linux-aarch64", "python=3.12")
    tags = [f"--platform=manylinux{x}_aarch64" for x in ("2014", "_2_27", "_2_28", "_2_34")]
    run(
        sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--only-binary=:all:",
        "--python-version=3.12", *tags, f"--target={folder}/lib/python3.12/site-packages",
        *PROJECT["dependencies"], *TESTING[:3],
    )  # fmt: skip
    # With -0, Python takes this script for itself, and so its child processes are emulated too.
    python = folder / "bin" / "emulated-python"
    python.write_text(
        f'#!/bin/sh\nexec {qemu} -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "$0" '
        '"$(dirname "$0")/python3.12" "$@"\n'
    )
    python.chmod(0o755)
    # The compiler is a program for Arm too. pip has just put a new one there.
    zig = folder / "lib/python3.12/site-packages/ziglang/zig"
    zig.rename(zig.with_name("zig-for-arm")).chmod(0o755)
    zig.write_text(f'#!/bin/sh\nexec {qemu} -cpu neoverse-n1 "$0-for-arm" "$@"\n')
    zig.chmod(0o755)
    run(python, "-m", "labkit", "doctor")
    pytest([python], options or PORTABLE)


def windows(folder: Path, options: list[str]) -> None:
    """Windows' Python under Wine. run.cmd builds its environment, in a copy of the project."""
    wine = program("wine", "wine wine64")
    # Python 3.12 calls functions that Wine 8 lacks.
    create(python := folder / "python", "--platform", "win-64", "python=3.11")
    copy = folder / "Zoë's course"
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0")[:-1]:
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    unwanted = re.compile("CONDA|MAMBA|VIRTUAL_ENV|PYTHON")
    variables = {name: value for name, value in os.environ.items() if not unwanted.match(name)} | {
        "WINEPREFIX": str(folder / "wine"),
        "WINEPATH": f"Z:{python};Z:{python}/Library/bin".replace("/", "\\"),
        "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d",  # Wine's lacks what NumPy calls
        "WINEDEBUG": "-all",
        "LC_ALL": "C.UTF-8",
    }
    # nbval needs a library that Wine 8 lacks.
    for command in (["doctor"], ["test", "-p", "no:nbval", *(options or PORTABLE)]):
        # Python under Wine starts only if all three streams are pipes.
        with subprocess.Popen(
            [wine, "cmd", "/c", "run.cmd", *command], cwd=copy, env=variables,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        ) as process:  # fmt: skip
            for line in process.stdout or ():
                print(line.decode("cp1252", "replace").rstrip(), flush=True)
        if process.returncode:
            sys.exit(process.returncode)


def colab(folder: Path, options: list[str]) -> None:
    """The versions that Colab has. Installing labkit must change none of them."""
    tests = ["tests/test_portable.py", "tests/views/test_colab.py", "tests/views/test_pictures.py"]
    _with_versions(folder, "3.13", COLAB, options or tests)


def floors(folder: Path, options: list[str]) -> None:
    """The oldest version of Python, and of each dependency, that pyproject.toml allows."""
    oldest = [x.split(",")[0].replace(">=", "==") for x in PROJECT["dependencies"]]
    python = PROJECT["requires-python"].removeprefix(">=")
    # ipywidgets 7 works only on Colab, which `colab` tests. ipykernel 6 has no subshells.
    pins = [*(x for x in oldest if "ipywidgets" not in x), "ipywidgets==8.0.0", "ipykernel<7"]
    chosen = ["-k", "not slow or test_storm or test_widgets or test_stepper"]
    _with_versions(folder, python, pins, options or chosen)


def classroom(folder: Path, options: list[str]) -> None:
    """nbgrader and JupyterHub, installed as an instructor does. It needs root, and adds users."""
    folder = Path("/opt/labkit-test")  # other users run it, and may have no way into the checkout
    # pip's PyOpenCL would not see conda's PoCL.
    create(folder, "python=3.11", "pip", "pocl-cpu", "pyopencl>2026.1.1", "configurable-http-proxy")
    inside = [conda(), "run", "-p", folder, "python"]
    run(*inside, "-m", "pip", "install", "--quiet", *TESTING, f"{ROOT}[class]")
    pytest(inside, options or ["tests/classroom", "-m", "slow and not alone"])
    if not options:
        pytest(inside, ["tests/classroom", "-m", "alone", "-n", "0"])


def _with_versions(folder: Path, python: str, pins: list[str], options: list[str]) -> None:
    create(folder, f"python={python}", "pip", "pocl-cpu")
    inside = [conda(), "run", "-p", folder, "python"]
    run(*inside, "-m", "pip", "install", "--quiet", *pins, *TESTING, "nbclient", "-e", ROOT)
    pytest(inside, options, OCL_ICD_VENDORS=str(folder / "etc/OpenCL/vendors"))


def create(folder: Path, *packages: str) -> None:
    if not (folder / "conda-meta" / "history").exists():
        channel = ("--override-channels", "-c", "conda-forge")
        run(conda(), "create", "--yes", "-p", folder, *channel, *packages)


def conda() -> str:
    return find_conda() or sys.exit("This needs micromamba, mamba or conda.")


def program(name: str, packages: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is missing. Run: apt install {packages}")


def pytest(python: list, options: list[str], **variables: str) -> None:
    run(*python, "-m", "pytest", *IN_PARALLEL, *options, **variables)


def run(*command: object, **variables: str) -> None:
    if status := subprocess.call(list(map(str, command)), cwd=ROOT, env=os.environ | variables):
        sys.exit(status)


if __name__ == "__main__":
    known = {each.__name__: each for each in (intel, arm, windows, colab, floors, classroom)}
    if (name := "".join(sys.argv[1:2])) not in known:
        sys.exit("\n".join([__doc__, *(f"{x:9} {known[x].__doc__}" for x in known)]))
    known[name](ROOT / f".env-{name}", sys.argv[2:])
