import json

import numpy as np
import pytest
from support import plan_of

import labkit as lk
from labkit.bench import contenders, roofline, tuning
from labkit.core import storage
from labkit.cpu.host import Host
from labkit.ladder import find_kernel

A = np.ones((40, 40), "f4")


@pytest.fixture
def settings(tmp_path, monkeypatch, fresh_plans):
    monkeypatch.setenv("LABKIT_TUNED", str(tmp_path / "tuned.json"))
    storage._read_settings.cache_clear()
    yield tmp_path / "tuned.json"
    storage._read_settings.cache_clear()


def present_tile():
    return plan_of(A, A, "cpu.blocked").settings["tile"]


def test_the_winner_is_right_and_is_stored(settings, monkeypatch):
    def set_up(kernel, params, problem, device):
        tile = params.get("tile", 99)
        trial = contenders.HostTrial(
            lambda: problem.in_numpy() + (tile == 2)
        )  # quickest, but wrong
        trial.clock = lambda repeats: tile * 1e-6
        return trial

    monkeypatch.setattr(contenders, "set_up", set_up)
    found = lk.tune("cpu.blocked", 16, axes={"tile": (2, 4, 8)})
    assert "wrong" in found.cells[2,] and found.best == {"tile": 4}
    assert present_tile() != 4 and not settings.exists() and found.store() == settings
    assert present_tile() == 4 and json.loads(settings.read_text())["format"] == 1
    assert (lk.matmul(A, A, kernel="cpu.blocked") == 40).all()
    storage.store_tuned("another device", "cpu.blocked", "float32", {"tile": 8})
    assert present_tile() == 4 and [path.name for path in settings.parent.iterdir()] == [
        "tuned.json"
    ]


def test_what_does_not_fit_is_marked(device):
    found = lk.tune("cl.tiled", 16, axes={"tile": (4, 4096)}, budget=300)
    assert found.cells[4,] > 0 and "beyond the limit" in found.cells[4096,]


def test_the_budget_ends_the_search():
    assert set(lk.tune("cpu.blocked", 16, budget=1e-9).cells.values()) == {tuning.NOT_REACHED}


@pytest.mark.parametrize(
    "text", ["", '{"format": 1, "winn', "[]", '{"format": 9}', '{"format": 1, "winners": [3]}']
)
def test_a_damaged_file_is_ignored_and_kept(settings, text):
    settings.write_text(text)
    with pytest.warns(UserWarning, match="ignoring the tuned settings"):
        assert (lk.matmul(A, A, kernel="cpu.blocked") == 40).all()
    with pytest.warns(UserWarning):
        storage.store_tuned(Host().name, "cpu.blocked", "float32", {"tile": 8})
    assert present_tile() == 8 and settings.with_suffix(".json.unreadable").read_text() == text


def test_a_roofline_has_its_working(backend):
    roof = lk.roofline(backend, 16, budget=1)
    assert roof.points[0][2:] == (0.25, "2 elements for each multiply-add")
    assert len(roof.points) > 4 and roof.n == 16


def test_the_cpus_roofs_count_the_work_that_is_done(monkeypatch):
    """Each kernel's result shows how much it did, whatever the clock says."""
    counted, done, parallel = [], [], Host.parallel

    def spy(host, name, *like, **options):
        def run(blocks, count, threads):
            blocks[:] = 0
            blocks[:, 0, : options["LANES"]] = 1
            parallel(host, name, *like, **options)(blocks, count, threads)
            if name == "roof.arithmetic":  # each multiply-add has added 1 to a lane
                done.append(2 * blocks[:, 1].sum(dtype=float))
            else:  # each pass has added the first vector once, to a start of four
                passes = blocks[:, 0, 0].astype(float) - 4
                done.append((passes * blocks[0].nbytes).sum())

        return run

    monkeypatch.setattr(Host, "parallel", spy)
    monkeypatch.setattr(roofline, "_BEYOND_CACHES", 1 << 20)
    monkeypatch.setattr(roofline, "_best", lambda work, clock: counted.append(work) or clock())
    roofline._cpu_limits(Host(), threads=2)
    assert counted == pytest.approx(done, rel=1e-6) and len(done) == 3


@pytest.mark.parametrize("name", ["epyc", "xeon", "pocl", "h100"])
def test_no_recorded_rung_is_above_its_roof(name):
    roof = roofline.Roofline.stored_in(lk.recording(name))
    best = max(x.gflops for x in roof.points if not find_kernel(x.kernel).tensor_cores)
    assert roof.peak / 4 < best <= 1.02 * roof.peak and roof.memory < roof.cache
