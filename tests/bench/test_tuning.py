import json

import numpy as np
import pytest

import labkit as lk
from labkit import storage
from labkit.bench import contenders, tuning
from labkit.cpu.host import Host
from labkit.ladder import RUNGS

A = np.ones((40, 40), "f4")


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("LABKIT_TUNED", str(tmp_path / "tuned.json"))
    storage._read_settings.cache_clear()
    yield tmp_path / "tuned.json"
    storage._read_settings.cache_clear()


def present_tile():
    return RUNGS["cpu.blocked"].candidates(Host(), A, A)[0]["tile"]


def test_the_winner_is_right_and_is_stored(settings, monkeypatch):
    def set_up(kernel, params, problem, device):
        tile = params.get("tile", 99)
        trial = contenders.Trial(lambda: problem.in_numpy() + (tile == 2))  # quickest, but wrong
        trial.clock = lambda repeats: tile * 1e-6
        return trial

    monkeypatch.setattr(contenders, "set_up", set_up)
    found = lk.tune("cpu.blocked", 16, axes={"tile": (2, 4, 8)})
    assert "wrong" in found.cells[2,] and found.best == {"tile": 4}
    assert not settings.exists() and found.store() == settings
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
    assert min(roof.peak, roof.memory, roof.cache) > 0
    assert roof.points[0][2:] == (0.25, "2 elements for each multiply-add")
