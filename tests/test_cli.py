import json
import subprocess
import sys
import zipfile

import broken
import pytest
from support import ROOT, python

import labkit as lk
from labkit.bench import timers
from labkit.bench.contenders import Contender
from labkit.cli import main

PYTHON = '''"""Größe: a learner's file."""
import numpy as np

def dot(x, y):
    return sum(x[k] * y[k] for k in range(len(x)))

def matmul(a, b, c):
    for i, j in np.ndindex(c.shape):
        c[i, j] = dot(a[i], b[:, j])

if __name__ == "__main__":
    raise SystemExit("not for the checker")
'''


def as_windows_saves_it(path, text):
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    return str(path)


@pytest.mark.slow
def test_check_reports_each_file(tmp_path, device, capsys):
    files = {
        "good é.py": PYTHON,
        "overrun.py": PYTHON.replace("len(x)", "len(x) + 1"),
        "syntax.py": PYTHON.replace("(a, b, c):", "(a, b, c)"),
        "good.cl": f"// labkit: local=(4, 4)\n{broken.TILED}",
        "race.cl": "// labkit: local=(4, 4)\n" + broken.OPENCL["no_second_barrier"].kernel.source,
    }
    paths = [as_windows_saves_it(tmp_path / name, text) for name, text in files.items()]
    assert main(["check", *paths, "--json", str(tmp_path / "marks.json")]) == 1
    marks = json.loads((tmp_path / "marks.json").read_text())
    verdicts = [(row["problem"], row["line"]) for row in marks["files"]]
    assert verdicts == [
        (None, None),
        ("out_of_bounds", 5),
        ("compile", 7),
        (None, None),
        ("race", 10),
    ]
    assert marks["format"] == 1 and "2 of 5" in capsys.readouterr().out
    assert main(["check", paths[0]]) == 0
    assert main(["check", str(tmp_path / "absent.py"), paths[0]]) == 2
    assert "absent.py" in capsys.readouterr().out


def test_check_follows_an_import_from_beside_the_file(tmp_path):
    (tmp_path / "my_helpers.py").write_text("def times(a, b):\n    return a @ b\n")
    kernel = "import my_helpers\ndef matmul(a, b, c):\n    c[:] = my_helpers.times(a, b)\n"
    path = as_windows_saves_it(tmp_path / "MINE.PY", kernel)
    assert [main(["check", path, *more]) for more in ([], ["--allow", "library"])] == [1, 0]


def test_bench_writes_a_table_a_file_and_a_plot(tmp_path, capsys):
    pytest.importorskip("anywidget")
    files = ["--json", str(tmp_path / "r.json"), "--plot", str(tmp_path / "r.png")]
    assert main(["bench", "cpu.axpy", "--sizes", "8", "4x5x6", "--budget", "0.2", *files]) == 0
    assert "4×5×6 float32" in capsys.readouterr().out
    assert len(lk.load_results(tmp_path / "r.json").timings) == 4
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("fastest", [8, None])
def test_tune(fastest, capsys, monkeypatch, quiet):
    def set_up(contender, problem, device):
        params = contender.params
        timer = timers.HostTimer(problem.in_numpy)
        timer.clock = lambda repeats: 1e-6 if params.get("tile") == fastest else 2e-6
        return timer

    monkeypatch.setattr(Contender, "timer", set_up)
    assert main(["tune", "cpu.blocked", "--size", "16", "--dry-run"]) == 0
    said = capsys.readouterr().out
    assert ("tile=8" in said) == (fastest == 8) and "Stored" not in said


@pytest.mark.parametrize("name, text", [("a.py", PYTHON), ("a.cl", broken.TILED)])
def test_a_utf_16_file_is_named_as_one(name, text, tmp_path, capsys):
    (tmp_path / name).write_text(text, "utf-16")
    assert main(["check", str(tmp_path / name)]) == 1
    assert "UTF-8" in capsys.readouterr().out


@pytest.mark.parametrize("command, kernel", [("bench", "cpu.fast"), ("tune", "cpu.dot")])
def test_a_mistake_is_one_line(command, kernel, capsys):
    assert main([command, kernel]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert kernel in line


def test_doctor(device, capsys):
    assert main(["doctor"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert all(word in said for word in ("Vectors", "L2", "BLAS", "OpenCL 0", "local memory"))
    assert device.name.split()[0] in said and "Not used" not in said


def test_doctor_without_a_driver(tmp_path):
    nowhere = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    said = python("from labkit.cli import main; main(['doctor'])", **nowhere)
    assert "OpenCL 0" not in said and "pocl" in said


@pytest.mark.slow
def test_the_wheel_carries_everything(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    code = f"""
import sys; sys.path.insert(0, {str(tmp_path / "site")!r})
import pathlib, labkit as lk
from labkit import course, views
assert "site" in course.lessons_folder().parts and lk.recording("h100") and views.source("cl.tiled")
cuda = "__global__ void f(int M, int N, int K, float *A, float *B, float *C) {{ *C = *A * *B; }}"
assert lk.trace("cl.naive", 1, 1, 1).reads("A") == 1
assert lk.trace(lk.from_cuda(cuda, local=(1, 1)), 1, 1, 1).reads("A") == 1
first = course.copy_lessons(pathlib.Path({str(tmp_path / "course")!r}))
print(len(list(first.parent.rglob("*.ipynb"))))
"""
    assert python(code).strip() == "45"


def test_lab_refuses_widgets_that_jupyterlab_cannot_show(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "7.7.1")
    assert main(["lab", str(tmp_path)]) == 2
    assert "ipywidgets>=8" in capsys.readouterr().err


@pytest.mark.parametrize("words", ["lab course --version", "check mine.py --sizes 2", "doctor"])
@pytest.mark.slow
def test_no_file_in_the_current_folder_hides_a_module(words, tmp_path):
    for name in ("random", "json", "queue", "numpy", "labkit", "jupyterlab", "sitecustomize"):
        (tmp_path / f"{name}.py").write_text("import os\nos._exit(9)")
    (tmp_path / "mine.py").write_text(PYTHON)
    command = [sys.executable, "-P", "-m", "labkit", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
