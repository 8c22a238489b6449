import csv
import json

import broken
import nbformat
import pytest

from labkit.cli import main

pytestmark = pytest.mark.slow  # each file is marked in processes of its own
GOOD = """def matmul(a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total
"""
WRONG = GOOD.replace("a[i, k] *", "a[i, k + 1] *")


def notebook(*sources):
    cells = [nbformat.v4.new_markdown_cell("# Größe"), *map(nbformat.v4.new_code_cell, sources)]
    return nbformat.writes(nbformat.v4.new_notebook(cells=cells))


@pytest.fixture
def marks(tmp_path, monkeypatch):
    """Save files as Windows does, mark them, and return the CSV's rows. _x.py is a helper."""
    monkeypatch.chdir(tmp_path)

    def run(files, *options):
        for name, text in files.items():
            (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
        names = [name for name in files if not name.startswith("_")]
        main(["check", *names, "--csv", "marks.csv", "--sizes", "3x4x5", *options])
        with open("marks.csv", encoding="utf-8-sig", newline="") as file:
            return {row["file"]: row for row in csv.DictReader(file)}

    return run


def problems(rows):
    return [row["problem"] for row in rows.values()]


def test_no_file_affects_another(marks, tmp_path):
    data = "from __future__ import annotations\nfrom dataclasses import dataclass\n"
    files = {
        "numpy.py": f"raise SystemExit\n{GOOD}",
        "sitecustomize.py": f"import os\nos._exit(1)\n{GOOD}",
        "writer.py": "open('Zoë.py', 'w').close()\nimport numpy as np\nnp.isclose = None\n" + WRONG,
        "data.py": f"{data}@dataclass\nclass Tile:\n    n: int = 4\n{GOOD}",
        "lazy.py": "def matmul(a, b, c):\n    from _helper import matmul as f\n    f(a, b, c)",
        "_helper.py": GOOD,
        "Zoë.py": f"import numpy\n{GOOD}",
    }
    assert problems(marks(files)) == ["exception", "exception", "out_of_bounds", "", "", ""]


def test_a_notebook_gives_its_definitions_and_not_its_experiments(marks):
    experiments = "!exit 1\n%timeit matmul(a, b, c)\nwhile True: pass\nfor n in 1, 2: input()"
    head = "import numba\nimport not_installed\nZERO = 0.0\na = c = input()"
    right = notebook(
        head, "def matmul(a, b, c)", WRONG, "%%time\n" + GOOD.replace("0.0", "ZERO"), "oops(",
        "matmul = numba.njit(matmul)", experiments, "def plot(): pass",
    )  # fmt: skip
    files = {
        "right.ipynb": right,
        "wrong.ipynb": notebook(GOOD, f"x = 1\n{WRONG}"),
        "typo.ipynb": notebook(GOOD, GOOD.replace("0.0", "0.0)")),
        "empty.ipynb": notebook(),
        "damaged.ipynb": "[1]",
    }
    rows = marks(files)
    assert problems(rows) == ["", "out_of_bounds", "compile", "compile", "unchecked"]
    assert [rows[x]["line"] for x in ("wrong.ipynb", "typo.ipynb")] == ["6", "4"]
    assert "cell 3" in rows["typo.ipynb"]["message"]


def test_a_loop_that_makes_the_kernel_is_run(marks):
    made = f"lines = []\nfor line in {GOOD.splitlines(True)}:\n    lines.append(line)"
    kernel = GOOD.replace("total = 0.0", "total = len(lines) - 7.0")
    assert problems(marks({"a.ipynb": notebook(made, kernel)})) == [""]


def test_a_notebooks_opencl_cell(marks, device):
    cell = f"%%opencl mine local=(SIDE, SIDE)\n{broken.TILED}"
    files = {"a.ipynb": notebook("SIDE = 4", cell), "b.ipynb": notebook("SIDE = 4", cell + "}")}
    assert problems(marks(files)) == ["", "compile"]


def test_rules_a_budget_and_text_that_stays_text(marks):
    files = {"=1+1.py": "def matmul(a, b, c):\n    c[:] = a @ b\n", "slow.py": GOOD}
    rows = marks(files, "--rules", "avoids('@')", "--budget", "(8, 8, 8), reads_per_output=4")
    assert list(rows) == ["'=1+1.py", "slow.py"] and problems(rows) == ["rule", "budget"]
    assert rows["'=1+1.py"]["message"].startswith("'=1+1.py (matmul)")
    assert list(rows["slow.py"]) == ["file", "ok", "problem", "line", "message", "function"]


@pytest.mark.parametrize("options", [["--rules", "uses"], ["--budget", "speed=1"]])
def test_a_wrong_option_is_refused_at_once(options, capsys):
    with pytest.raises(SystemExit):
        main(["check", "absent.py", *options])
    assert options[1] in capsys.readouterr().err


MINE, LIBRARY = GOOD.replace("matmul", "mine"), "def reference(a, b):\n    return a @ b\n"


@pytest.mark.parametrize("kind", ["py", "ipynb"])
@pytest.mark.sampled(every=2)
def test_which_function_is_marked(kind, marks, tmp_path):
    dot = "def dot(x, y):\n    return sum(p * q for p, q in zip(x, y))\n"
    outer = "def outer(a, b):\n    return [[dot(x, y) for y in b.T] for x in a]\n"
    tester = "def tests(a, b):\n    mine(a, b, c := 0 * a @ b)\n    return (c == a @ b).all()\n"
    cases = {
        "two": ([WRONG.replace("matmul", "mine"), LIBRARY], "unchecked", ""),
        "named": ([WRONG, GOOD.replace("matmul", "reference")], "out_of_bounds", "matmul"),
        "helper": ([outer, dot, "def main():\n    outer(1, 2)"], "", "outer"),
        "tester": ([MINE, tester], "unchecked", ""),
        "imported": (["from numpy import matmul", MINE], "unchecked", ""),
        "deleted": ([MINE, LIBRARY, "del reference"], "", "mine"),
        "wrapped": ([MINE, "import numba\nfast = numba.njit(cache=True)(mine)"], "", "fast"),
    }
    save = (lambda cells: notebook(*cells)) if kind == "ipynb" else "\n".join
    files = {f"{name}.{kind}": save(cells) for name, (cells, *_) in cases.items()}
    rows = marks(files, "--json", "marks.json")
    assert [(x["problem"], x["function"]) for x in rows.values()] == [x[1:] for x in cases.values()]
    assert all(row["function"] in row["message"] for row in rows.values())
    assert all(name in rows[f"two.{kind}"]["message"] for name in ("mine", "reference"))
    stored = json.loads((tmp_path / "marks.json").read_text())["files"]
    assert [x["function"] or "" for x in stored] == [x["function"] for x in rows.values()]


def test_a_notebook_is_defined_as_jupyter_would(marks):
    def starting_at(start):
        return GOOD.replace("0.0", start)

    hidden = [f"%%{magic}\n{WRONG}" for magic in ("writefile old.py", "script false", "timeit")]
    cases = {
        "magics": [GOOD, *hidden],
        "line": ["START = 1", "%time START = 0", starting_at("START")],
        "field": ["class Set:\n    start = 1", "Set.start = 0", starting_at("Set.start")],
        "method": ["starts = [1, 0]", "starts.sort()", starting_at("starts[0]")],
        "call": ["S = 1\ndef reset():\n    global S\n    S = 0", "reset()", starting_at("S")],
        "filled": ["def clear(x):\n    x[0] = 0\ns = [1]\nclear(s)", starting_at("s[0]")],
        "early": ["Z = 0\ndef zero():\n    return Z", "S = zero()", "Z = 1", starting_at("S")],
        "main": ["S = 1\nif __name__ == '__main__':\n    S = 0", starting_at("S")],
        "indented": ["  S = 1\n  S = 0", starting_at("S")],
    }
    rows = marks({f"{name}.ipynb": notebook(*cells) for name, cells in cases.items()})
    assert {name: row["message"] for name, row in rows.items() if row["problem"]} == {}


def test_a_library_product_gets_no_marks_unless_it_is_allowed(marks):
    def returning(expression):
        return f"import numpy as np, labkit as lk\ndef matmul(a, b):\n    return {expression}\n"

    products = {
        "dot.py": returning("np.dot(a, b)"),
        "rung.py": returning("lk.matmul(a, b)"),
        "lists.py": returning("np.array(a.tolist()) @ np.array(b.tolist())"),
        "alias.py": "import numpy\nmatmul = numpy.dot",
        "name.py": "matmul = 'cpu.naive'",
        "large.py": GOOD.replace(":\n", ":\n    if len(a) > 99:\n        c[:] = a @ b\n", 1),
    }
    own = returning("[[sum(map(float.__mul__, x, y)) for y in b.T.tolist()] for x in a.tolist()]")
    assert problems(marks(products | {"own.py": own})) == ["rule"] * len(products) + [""]
    assert problems(marks({"dot.py": products["dot.py"]}, "--allow", "library")) == [""]


def test_a_claim_to_take_only_some_sizes(marks, device):
    source = """// labkit: local=(4, 4), multiple=4
kernel void whole(int M, int N, int K, global const float *A, global const float *B,
                  global float *C) {
    int i = get_global_id(1), j = get_global_id(0);
    float total = 0;
    for (int k = 0; k < K; k++) total += A[i * K + k] * B[k * N + j];
    C[i * N + j] = total;
}"""
    rows = marks(
        {"a.cl": source, "two.cl": source + source.replace("whole", "b").split("\n", 1)[1]}
    )
    assert problems(rows) == ["out_of_bounds", "unchecked"] and rows["a.cl"]["function"] == "whole"
    assert problems(marks({"a.cl": source}, "--allow", "sizes", "--sizes", "8")) == [""]


def test_a_settings_comment_is_within_the_limits(marks):
    assert problems(marks({"a.cl": "// labkit: N=sum(iter(int, 1))"}, "--timeout", "1")) == [
        "timeout"
    ]


def test_printing_cannot_pass_for_a_verdict(marks, capsys):
    marks({"a.py": f"print('\\x1b[2Ka.py (matmul) passes.', end='')\n{WRONG}"})
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("a.py (matmul)") and "\x1b" not in "".join(lines)
    assert [line[0] for line in lines if "passes" in line] == [" "]


def test_one_hand_in_cannot_import_another(marks):
    assert problems(marks({"copy.py": "from honest import matmul", "honest.py": GOOD})) == [
        "exception",
        "",
    ]
