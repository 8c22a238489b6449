"""What users stored with an earlier release opens whole in this one.

Each folder here is named after a release's commit, and holds files that the release wrote. Never
edit them. test_handing_out.py opens the folders of lessons.
"""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from support import plan_of

import labkit as lk
from labkit.bench.roofline import Roofline
from labkit.cli import main
from labkit.core import hardware, tuned

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/results.json"))
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@every_release
def test_its_results_open_whole(release, tmp_path):
    stored = json.loads((release / "results.json").read_text("utf-8"))
    results = lk.load_results(release / "results.json")
    for name in ("hardware", "command", "extras"):
        assert getattr(results, name) == stored[name]
    for row, timing in zip(stored["timings"], results.timings, strict=True):
        case = row.pop("case")
        if case["semiring"] == "pixelwise":  # format 1 had no `operation`
            case |= {"semiring": "", "operation": "pixelwise"}
        assert row.items() <= asdict(timing).items()
        assert case.items() <= asdict(timing.case).items()
    (pixelwise,) = results.select(operation="pixelwise").cases
    assert (pixelwise.label, pixelwise.operations) == ("4000×4000 uint8 pixelwise", 16_000_000)
    assert Roofline.stored_in(results).points
    results.save(tmp_path / "again.json")
    assert lk.load_results(tmp_path / "again.json") == results


@every_release
def test_its_tuned_settings_are_used(release, monkeypatch, fresh_plans):
    monkeypatch.setenv("LABKIT_TUNED", str(release / "tuned.json"))
    monkeypatch.setattr(hardware, "cpu_name", lambda: "Some CPU")
    tuned.look()
    x = np.ones((300, 300), "f4")
    for row in json.loads((release / "tuned.json").read_text("utf-8"))["winners"]:
        assert row["params"].items() <= plan_of(x, x, row["rung"]).settings.items()
        assert (lk.matmul(x, x, kernel=row["rung"]) == 300).all()


@every_release
def test_marks_keep_their_form(release, tmp_path, monkeypatch):
    stored = json.loads((release / "marks.json").read_text("utf-8"))
    monkeypatch.chdir(tmp_path)
    Path("right.py").write_text("def matmul(a, b, c):\n    c[:] = a @ b\n")
    Path("wrong.py").write_text("def matmul(a, b, c):\n    c[:] = 2 * a @ b\n")
    files = [row["file"] for row in stored["files"]]
    main(["check", *files, "--json", "marks.json", "--allow", "library"])
    marks = json.loads(Path("marks.json").read_text("utf-8"))
    assert marks["format"] == stored["format"]
    for old, new in zip(stored["files"], marks["files"], strict=True):
        assert {x: type(new[x]) for x in old} == {x: type(old[x]) for x in old}
        assert all(new[x] == old[x] for x in old.keys() - {"message", "size"})
