"""The recordings bear out what the lessons say of them. If one fails, mend that lesson."""

import labkit as lk

CPUS = ("epyc", "skylake", "xeon")
RECORDINGS = {name: lk.recording(name) for name in (*CPUS, "pocl", "h100")}
H100, XEON = RECORDINGS["h100"], RECORDINGS["xeon"]
ROOF = H100.extras["roofline"]
POINTS = {name: (rate, intensity) for name, rate, intensity, _ in ROOF["points"]}
SIZES = (64, 128, 256, 512, 1024, 2048, 4096)


def timings(recording, rung):
    found = RECORDINGS[recording].select(rung, group="ladder").timings
    return {timing.case.n: timing for timing in found if timing.seconds}


def ratios(recordings, first, second, sizes=SIZES):
    """How many times as fast the first is, at each of these sizes that was recorded."""
    found = []
    for name in [recordings] if isinstance(recordings, str) else recordings:
        ours, theirs = timings(name, first), timings(name, second)
        both = [n for n in sizes if n in ours and n in theirs]
        assert both
        found += [ours[n].gflops / theirs[n].gflops for n in both]
    return found


def between(low, high, values):
    return bool(values) and all(low < value < high for value in values)


def above(low, values):
    return between(low, float("inf"), values)


def rates(recording, rung):
    return {n: timing.gflops for n, timing in timings(recording, rung).items()}


def errors(first, second):
    return [timings("h100", first)[4096].error / timings("h100", second)[4096].error]


def estimate_over_recording(rung):
    return lk.estimate(rung, 4096).gflops / rates("h100", rung)[4096]


def scaling(low, high):
    found = [XEON.select(name, group="scaling").timings for name in ("auto", "numpy")]
    by_threads = [{x.case.threads: x.gflops for x in each} for each in found]
    return [each[high] / each[low] for each in by_threads]


def rises(recording, backend):
    rungs = [x for x in lk.kernels() if x.backend == backend and not x.side_path]
    found = []
    for dtype in {x.usual_type() for x in rungs}:
        largest = [rates(recording, x.name) for x in rungs if x.usual_type() == dtype]
        found.append([each[max(each)] for each in largest])
    return all(largest == sorted(largest) for largest in found)


COPIES = {n: 12 * n * n / x.transfer / 1e9 for n, x in timings("h100", "cl.coalesced").items()}
PRIVATE = rates("h100", "cl.private")
COMPILING = ratios(CPUS, "cpu.naive", "python.naive", [64])

# fmt: off
CLAIMS = [
    (0, "gains more than 100 times in every CPU recording", above(100, COMPILING)),
    (0, "more than 1,000 times as fast as the first",
     above(1000, ratios(CPUS, "cpu.packed", "python.naive"))),
    (0, "Most rungs add one idea that makes large products faster",
     all(rises(x, "cpu") for x in CPUS) and rises("h100", "opencl")),
    (0, "These two estimates are within a tenth of the measured speeds",
     between(0.9, 1.1, [estimate_over_recording(x) for x in ("cl.naive", "cl.tiled")])),
    (1, "compiling gains more than 100 times at n = 64", above(100, COMPILING)),
    (3, "at least nine times as fast as the triple loop at this size",
     above(9, ratios(CPUS, "cpu.reordered", "cpu.naive", [256]))),
    (3, "`cpu.dot` and `cpu.naive` differ by less than 25% from n = 128",
     between(0.75, 1.25, ratios(CPUS, "cpu.dot", "cpu.naive", SIZES[1:]))),
    (4, "below 2 at n = 64, and between 8 and 14 from n = 256",
     between(0, 2, ratios("xeon", "cpu.threaded", "cpu.axpy", [64]))
     and between(8, 14, ratios("xeon", "cpu.threaded", "cpu.axpy", SIZES[2:]))),
    (4, "16 threads are 8 to 12 times as fast as one", between(8, 12, scaling(1, 16))),
    (5, "more than twice as fast as AXPY at n = 128 and 256",
     above(2, ratios(CPUS, "cpu.simd", "cpu.axpy", [128, 256]))),
    (6, "at n = 64, NumPy was faster on one core",
     "64×64×64" in XEON.select("numpy", group="ladder").warning),
    (6, "At n = 512, `cpu.blocked` is no faster than AXPY",
     between(0, 1, ratios(CPUS, "cpu.blocked", "cpu.axpy", [512]))),
    (6, "At n = 2,048, `cpu.simd` has at most half of its best rate",
     all(2 * x[2048] <= max(x.values()) for x in (rates(cpu, "cpu.simd") for cpu in CPUS))),
    (6, "At n = 64, `cpu.panels` has less than 0.6",
     between(0, 0.6, ratios(CPUS, "cpu.panels", "cpu.simd", [64]))),
    (6, "At n = 2,048 it is more than 1.5 times as fast",
     above(1.5, ratios(CPUS, "cpu.panels", "cpu.simd", [2048]))),
    (6, "more than 0.9 of NumPy's speed", above(0.9, ratios(CPUS, "cpu.packed", "numpy", [2048]))),
    (7, "coalescing gains more than ten times from n = 512",
     above(10, ratios("h100", "cl.coalesced", "cl.naive", SIZES[3:]))),
    (7, "the two differ by less than a third",
     between(0.75, 1.33, ratios("pocl", "cl.coalesced", "cl.naive"))),
    (7, "the copies take longer than the kernel at every size",
     all(x.transfer > x.seconds for x in timings("h100", "cl.coalesced").values())),
    (7, "from about 40 GB/s at n = 512 to less than 10 GB/s from n = 1,024",
     35 < COPIES[512] < 45 and between(0, 10, [COPIES[n] for n in SIZES[4:]])),
    (8, "tiles change the speed by less than a fifth",
     between(0.8, 1.2, ratios("h100", "cl.tiled", "cl.coalesced"))),
    (9, "about an eighth of the speed",
     between(7, 9, ratios("h100", "cublas", "cl.tiled", [4096]))),
    (9, "the column is about twice as fast",
     between(1.8, 2.2, ratios("h100", "cl.column", "cl.tiled", [4096]))),
    (9, "the square more than five times",
     above(5, ratios("h100", "cl.register", "cl.tiled", [4096]))),
    (9, "Up to n = 256, `cl.tiled` is the fastest",
     all(above(1, ratios("h100", "cl.tiled", x, [128, 256]))
         for x in ("cl.column", "cl.register"))),
    (9, "The square is the fastest only from n = 1,024",
     [x > 1 for x in ratios("h100", "cl.register", "cl.column")] == [False] * 3 + [True] * 3),
    (9, "the one for `cl.register` is somewhat too low",
     0.75 < estimate_over_recording("cl.register") < 1),
    (10, "about 0.7 of the speed",
     between(0.65, 0.75, ratios("h100", "cl.register", "cublas", [4096]))),
    (10, "vector loads gain about a fifth",
     between(1.15, 1.25, ratios("h100", "cl.vector", "cl.register", [4096]))),
    (10, "about a tenth more",
     between(1.05, 1.15, ratios("h100", "cl.pipelined", "cl.vector", [4096]))),
    (10, "more than 0.9 of the speed",
     above(0.9, ratios("h100", "cl.pipelined", "cublas", [4096]))),
    (10, "vector loads more than double the speed",
     above(2, ratios("pocl", "cl.vector", "cl.register"))),
    (10, "Pipelining is slower there",
     between(0, 1, ratios("pocl", "cl.pipelined", "cl.vector"))),
    (10, "about a third faster",
     between(1.28, 1.38, ratios("h100", "cl.pipelined", "cl.register", [4096]))),
    (10, "The estimates are a little low",
     between(0.8, 1, [estimate_over_recording(f"cl.{x}") for x in ("vector", "pipelined")])),
    (11, "about 1.5 times as fast as cuBLAS's float32, with more than 100 times its error",
     between(1.4, 1.6, ratios("h100", "cl.mma", "cublas", [4096]))
     and above(100, errors("cl.mma", "cublas"))),
    (11, "more than three times as fast as cuBLAS's float32, and its error is smaller",
     above(3, ratios("h100", "cl.warpgroup", "cublas", [4096]))
     and above(1, errors("cublas", "cl.warpgroup"))),
    (11, "about twice as fast as `cl.warpgroup`, with more than 1,000 times its error",
     between(1.8, 2.2, ratios("h100", "cublas.tf32", "cl.warpgroup", [4096]))
     and above(1000, errors("cublas.tf32", "cl.warpgroup"))),
    (11, "more than nine times as fast as `cl.mma`, and about as fast as cuBLAS in float16",
     above(9, ratios("h100", "cl.wgmma", "cl.mma", [4096]))
     and between(0.9, 1.1, ratios("h100", "cl.wgmma", "cublas.float16", [4096]))),
    (11, "Up to n = 512, `cl.tensor` and `cl.warpgroup` gain little or nothing",
     all(above(0.9, ratios("h100", "cl.pipelined", x, SIZES[:4]))
         for x in ("cl.tensor", "cl.warpgroup"))),
    (11, "about 15 times as fast as in float32",
     between(14, 16, ratios("h100", "cublas.float16", "cublas", [4096]))),
    (11, "about 32,000 GFLOP/s, near the recorded speed of `cl.register`",
     0.85 < 32_000 / rates("h100", "cl.register")[4096] < 1.15),
    (12, "about a fifth higher than the recorded speed of `cl.tiled`",
     1.15 < 7_800 / rates("h100", "cl.tiled")[4096] < 1.25),
    (12, "can deliver about 2,900 GB/s", round(ROOF["memory"], -2) == 2900),
    (16, "a factor of three to four from n = 1,024",
     between(3, 4, ratios("h100", "cl.transposed", "cl.transposed pad=0", SIZES[4:]))),
    (16, "transposing first gains nothing", above(1, ratios("h100", "cl.tiled", "cl.transposed"))),
    (17, "more than seven times as fast", above(7, ratios("pocl", "cl.reshaped", "cl.coalesced"))),
    (17, "slower up to n = 512, and after that it differs from `cl.coalesced` by less than 25%",
     between(0, 1, ratios("h100", "cl.reshaped", "cl.coalesced", SIZES[:4]))
     and between(0.75, 1.25, ratios("h100", "cl.reshaped", "cl.coalesced", SIZES[4:]))),
    (17, "about four times each time that n doubles",
     between(3.5, 4.5, [PRIVATE[2 * n] / PRIVATE[n] for n in (512, 1024)])),
    (17, "more than twice the recorded rate", estimate_over_recording("cl.private") > 2),
    (18, "about 63,000 GFLOP/s and 2,900 GB/s. They meet at about 22",
     (round(ROOF["peak"], -3), round(ROOF["memory"], -2), round(ROOF["peak"] / ROOF["memory"]))
     == (63_000, 2900, 22)),
    (18, "one is more than ten times as fast",
     POINTS["cl.coalesced"][0] > 10 * POINTS["cl.naive"][0]),
    (18, "moves 16 times to the right, and only a little up",
     POINTS["cl.tiled"][1] == 16 * POINTS["cl.coalesced"][1]
     and 1 < POINTS["cl.tiled"][0] / POINTS["cl.coalesced"][0] < 1.3),
    (18, "three quarters of the flat roof", 0.7 < POINTS["cl.pipelined"][0] / ROOF["peak"] < 0.8),
    (18, "are above the flat roof",
     above(ROOF["peak"], [POINTS[x][0] for x in ("cl.tensor", "cl.warpgroup")])),
    (18, "less than 10% below that",
     0.9 < rates("h100", "cl.tiled")[4096] / lk.estimate("cl.tiled", tile=16).limits["L1"] < 1),
    (21, "more than three times as fast as `cpu.packed`",
     above(3, ratios("xeon", "cpu.int8", "cpu.packed", [2048]))),
    (21, "about 1.5 times as fast",
     between(1.4, 1.6, ratios("epyc", "cpu.int8", "cpu.packed", [2048]))),
]
# fmt: on


def test_each_claim_holds():
    assert not [(lesson, claim) for lesson, claim, holds in CLAIMS if not holds]
