import pytest
import tables

import labkit as lk


def test_the_performance_page_matches_the_recordings():
    assert tables.page() == tables.PAGE.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "name, backend", [("epyc", "cpu"), ("skylake", "cpu"), ("xeon", "cpu"), ("h100", "opencl")]
)
def test_each_rung_of_the_main_path_is_faster_than_the_last(name, backend):
    ladder = lk.recording(name).select(group="ladder")
    path = [x for x in lk.kernels() if x.backend == backend and not x.side_path]
    for at, rung in enumerate(path[1:], 1):
        # A rung for float32 need not be as fast as one before it that takes a narrower type.
        rivals = [x for x in path[:at] if x.usual_type() in ("float32", rung.usual_type())]
        lower, upper = rivals[-1].name, rung.name
        ratios = [ladder.ratio(upper, lower, case) for case in ladder.cases]
        at_the_largest_size = [ratio for ratio in ratios if ratio][-1]
        assert at_the_largest_size > 1, f"{upper} is no faster than {lower}"
