import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labkit as lk
from labkit.tracing import analysis


def by_reuse_distance(addresses, size, line, ways):
    """LRU by definition: a hit, if fewer than `ways` rivals came since the line's last use."""
    lines, sets, hits = [a // line for a in addresses], size // line // ways, []
    for now, number in enumerate(lines):
        last = max((t for t in range(now) if lines[t] == number), default=None)
        rivals = {x for x in lines[(last or 0) + 1 : now] if x % sets == number % sets}
        hits.append(last is not None and len(rivals) < ways)
    return hits


@given(st.integers(0, 999), st.sampled_from([8, 64]), st.integers(1, 4), st.integers(1, 5))
def test_the_cache_against_its_definition(seed, line, ways, sets):
    addresses = np.random.default_rng(seed).integers(0, 30 * line, 300)
    shape = (line * ways * sets, line, ways)
    hits = analysis.simulate_cache(addresses, *shape).tolist()
    assert hits == by_reuse_distance(addresses.tolist(), *shape)


def test_misses_on_paper():
    t = lk.trace("cpu.naive", 16, 16, 16)  # a row is one line
    assert t.cache(size=4096, line=64, ways=64).misses == 48  # each line once
    # A column of B is 16 lines, and 8 fit: all of B misses, and C's line never survives.
    assert t.cache(512, 64, 8).misses_by_array == {"A": 16, "B": 4096, "C": 256}
    assert t.bytes_moved(t.cache(4096, 64, 64)) == 48 * 64


def test_each_array_starts_on_its_own_line():
    assert lk.trace("cpu.naive", 1, 1, 1).cache().misses == 3


@pytest.mark.parametrize(
    "stride, count, passes", [(0, 1, 0), (1, 4, 0), (2, 8, 1), (32, 32, 31), (33, 32, 0)]
)
def test_one_warps_request(stride, count, passes):
    request, addresses = np.zeros(32, int), np.arange(32) * 4 * stride
    assert analysis.sectors(request, addresses)[1].tolist() == [count]
    assert analysis.conflicts(request, np.arange(32), addresses, np.full(32, 4))[1] == [passes]


@pytest.mark.parametrize(
    "kind, index, passes",
    [
        ("float4", "i", 0),
        ("float4", "0", 0),
        ("float4", "i % 8 * 8 + i / 8", 28),  # each quarter-warp is in four banks
        ("float4", "i % 8 + i / 8 * 16", 0),  # quarters share banks, but take turns anyway
        ("float4", "2 * i", 4),
        ("float2", "i % 16 * 16 + i / 16", 30),
        ("float2", "i", 0),
        ("float8", "i", 8),
    ],
)
def test_wide_accesses_are_served_by_parts_of_a_warp(kind, index, passes, device):
    source = f"""kernel void f(
        int M, int N, int K, global float *A, global float *B, global float *C) {{
        local {kind} tile[256];
        int i = get_local_id(0);
        tile[{index}] = 1;
    }}"""
    kernel = lk.from_opencl(source, local=(32, 1))
    assert lk.trace(kernel, 1, 1, 1).bank_conflicts() == passes


def test_a_cache_that_cannot_exist():
    with pytest.raises(ValueError, match="256"):
        lk.trace("cpu.naive", 1, 1, 1).cache(100, 64, 4)
