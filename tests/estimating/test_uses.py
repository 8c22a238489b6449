"""An estimate's explanation, and the places where it stands in for a timing."""

import re

import families as make
import pytest
from styles import FEATURES, FILES, load
from support import python

import labkit as lk
from labkit import views
from labkit.classroom import assignment

TILED = make.tiled(16, 0, 0, 0).kernel
STRIPS = make.blocks(64, 64, 8, 8, 1, 0, 0).kernel


@pytest.mark.parametrize(
    "family, settings, size, limit, code, lesson",
    [
        (make.naive, (32, 32, 1), 4096, "L1", "sum += A", 7),  # not coalesced
        (make.naive, (16, 16), 4096, "L1", "sum += A", 8),
        (make.tiled, (32, 0, 1, 0), 4096, "L1", "sum += a", 16),  # bank conflicts
        (make.tiled, (32, 0, 0, 0), 4096, "L1", "sum += a", 9),
        (make.tiled, (2, 0, 0, 0), 4096, "latency", "t * TILE", 7),  # most of a warp is idle
        (make.blocks, (256, 256, 8, 8, 8, 0, 0), 4096, "L2", "sums[i]", 9),  # spills
        (make.fours, (128, 8, 2), 4096, "instructions", "sums[i]", 11),
        (make.fours, (128, 8, 2), 256, "instructions", "sums[i]", 9),  # too few groups
        (make.transpose_in_cuda, (0, 0, 8), 8192, "L2", "B[x * M", 7),
        (make.transpose_in_cuda, (2, 1, 8), 8192, "DRAM", "tile[", 18),
        (make.total, (0, 256, 1024), 1 << 20, "atomics", "atomicAdd", 8),
    ],
)
def test_it_names_the_limit_the_line_and_the_lesson(family, settings, size, limit, code, lesson):
    case = family(*settings)
    found = lk.estimate(case.kernel, size, spec=case.spec)
    assert (found.limit, found.lesson) == (limit, lesson)
    assert code in case.kernel.source.split("\n")[found.line - 1]
    assert found.rate <= found.limits[limit] == min(found.limits.values())
    assert sum(cost.share for cost in found.lines()) <= 1.0001 and 0 < found.occupancy <= 1


def test_with_too_few_groups_no_advice_makes_them_fewer_still():
    def advice(case, size):
        return lk.estimate(case.kernel, size).sentences()[-1]

    plain, scattered = make.naive(32, 32), make.naive(32, 32, 1)
    assert "tiles" in advice(plain, 4096) and "tiles" not in advice(plain, (256, 256, 4096))
    assert all(x in advice(scattered, (256, 256, 4096)) for x in (" 64 ", "sectors"))


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in (*FILES, *FEATURES) if not x.endswith(".c")])
@pytest.mark.sampled(every=3)
def test_every_style_of_kernel_has_an_estimate(name):
    if name == "wmma.cu":
        with pytest.raises(lk.Unsupported, match="WMMA"):
            lk.estimate(load(name))
    else:
        assert 1 < lk.estimate(load(name), 2048).gflops < 67_000  # the H100's peak


def test_it_needs_no_driver_and_gives_the_same_answer(tmp_path):
    code = "import labkit as lk; print(lk.estimate('cl.transposed', 1000).seconds)"
    said = python(code, OCL_ICD_VENDORS=str(tmp_path))
    found = lk.estimate("cl.transposed", 1000)
    assert float(said) == found.seconds and len(found.parts) == 2


def test_with_no_driver_a_timing_says_what_it_skipped(tmp_path):
    code = "import labkit as lk; print(lk.benchmark('cl.tiled', 16, budget=0.1))"
    said = python(code, OCL_ICD_VENDORS=str(tmp_path))
    assert re.search(r"cl\.tiled.*OpenCL", said) and re.search(r"numpy.* \d", said)


@pytest.mark.slow
def test_a_search_by_estimate_mends_a_conflict():
    kernel = make.tiled(32, 0, 1, 0).kernel
    found = lk.tune(kernel, 2048, axes={"PAD": (0, 1, 8)}, estimate=True)
    assert found.best == {"PAD": 1} and found.gflops == lk.estimate(kernel, 2048, PAD=1).gflops
    assert "ESTIMATED" in views.landscape(found).axes[0].get_title("left")
    with pytest.raises(lk.Unsupported):
        lk.tune("cl.tiled", 2048, axes={"tile": (8, 64)}, estimate=True).store()


def test_a_budget_of_estimated_speed():
    rate = lk.estimate(TILED).gflops
    check = lambda x: lk.check(TILED, sizes=[(5, 6, 7)], budget=lk.Budget(estimated_rate=x))  # noqa: E731
    enough, short = check(0.99 * rate), check(1.01 * rate)
    assert enough.ok and enough.counts == {"estimated_rate": pytest.approx(rate)}
    assert short.problem == "budget" and "sum += a" in short.message


def test_speed_marks_by_estimate(monkeypatch):
    monkeypatch.setattr(assignment, "runs_on_gpu", lambda kernel: False)
    rivals = {"cl.coalesced": 2, "cl.pipelined": 4}
    ours, top = (lk.estimate(x, 2048).gflops for x in (STRIPS, "cl.pipelined"))
    assert assignment.speed_marks(STRIPS, rivals, 2048) == round(2 + 4 * ours / top, 1)
    with pytest.raises(AssertionError):  # it has no test for the edge
        assignment.speed_marks(STRIPS, rivals, 70)


def test_a_profile_has_each_lines_figures_and_its_text_stays_text():
    source = make.naive(32, 8).kernel.source.replace("sum;", "sum; // <img>")
    page = views.profile(lk.from_cuda(source, local=(32, 8), DOWN=1, IN_PLACE=0))._repr_html_()
    (row,) = (x for x in page.split("<tr") if ">99%<" in x or ">100%<" in x)
    assert ">16.5<" in row and "<img" not in page  # 32 sectors of A, and one of B


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"device": None, "threads": 2, "order": "F"}])
def test_a_comparison_has_the_estimates_of_what_it_traced(options):
    drawing = views.compare(TILED, "cl.tiled", 4, 4, 4, **options).stage.children[0].drawing
    rates = lk.estimate(TILED).gflops, lk.estimate("cl.tiled", tile=16).gflops
    assert drawing.rates == pytest.approx(rates, rel=0.05)


def test_a_cpus_timing_of_a_gpu_kernel_points_to_the_estimate():
    assert "lk.estimate" in lk.recording("pocl").select("cl.tiled").caveat
    assert "lk.estimate" not in lk.recording("h100").select("cl.tiled").caveat
