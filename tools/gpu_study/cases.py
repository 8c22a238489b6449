"""The cases that the estimate is judged on.

The model was fitted to cases that were chosen to cover each effect, and to as many that were drawn
at random. The held-out cases were drawn and timed only after that.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import product, starmap

import families as make
from families import Case

#: From the slowest to the fastest at n = 4096.
MAIN_PATH = [f"cl.{x}" for x in "naive coalesced tiled column register vector pipelined".split()]  # noqa: SIM905


def chosen() -> Iterator[Case]:
    yield from map(make.rung, [*MAIN_PATH, "cl.private", "cl.reshaped"])
    yield from (make.ragged(make.rung(x)) for x in MAIN_PATH if x != "cl.column")
    yield from (make.rung("cl.tiled", tile=tile) for tile in (8, 32))
    yield from (make.rung("cl.transposed", tile=x, pad=y) for x, y in ((32, 0), (16, 1)))
    yield from (make.rung("cl.column", tile=x, per_item=x // 4) for x in (16, 64))
    for name, *values in (
        ("cl.register", 32, 2, 8), ("cl.register", 64, 8, 8),
        ("cl.vector", 64, 4, 8), ("cl.vector", 32, 8, 16),
    ):  # fmt: skip
        yield make.rung(name, **dict(zip(("tile", "per_item", "depth"), values, strict=True)))
    for shape in ((32, 32, 1), (16, 16, 1), (16, 16, 0), (32, 4, 0)):
        yield make.ragged(make.naive(*shape))
    for family, settings in _CHOSEN.items():
        yield from starmap(family, settings)


_CHOSEN: dict[Callable[..., Case], Sequence[tuple]] = {
    make.naive: [
        (32, 32), (16, 16), (32, 8), (8, 8), (4, 4), (32, 1), (256, 1), (2, 2), (2, 64),
        (32, 32, 1), (16, 16, 1), (8, 8, 1), (16, 16, 0, 1), (32, 4, 0, 1),
    ],
    make.tiled: [
        (4, 0, 0, 0), (8, 0, 0, 0), (16, 0, 0, 0), (32, 0, 0, 0), (32, 1, 0, 0), (16, 1, 0, 0),
        (16, 0, 1, 0), (32, 0, 1, 0), (32, 1, 1, 0), (16, 1, 1, 0), (32, 0, 0, 1), (16, 0, 0, 1),
        (16, 1, 0, 1), (32, 1, 0, 1), (16, 0, 0, 0, "double"), (32, 0, 0, 0, "double"),
    ],
    make.blocks: [
        (64, 64, 8, 8, 1, 0, 0), (64, 64, 4, 16, 1, 0, 0), (32, 32, 8, 4, 1, 0, 0),
        (32, 32, 16, 2, 2, 0, 0), (32, 32, 8, 2, 2, 1, 0), (64, 64, 16, 4, 4, 0, 0),
        (64, 64, 8, 4, 4, 0, 1), (64, 64, 8, 4, 4, 1, 0), (64, 64, 8, 8, 8, 0, 0),
        (128, 128, 8, 8, 8, 0, 0), (128, 128, 16, 8, 8, 0, 1), (128, 128, 8, 8, 8, 1, 0),
        (128, 128, 16, 8, 8, 1, 1), (128, 64, 16, 8, 4, 0, 1), (128, 128, 8, 4, 4, 0, 0),
        (32, 32, 8, 4, 8, 0, 0), (128, 256, 8, 8, 16, 1, 0), (256, 128, 8, 16, 8, 0, 1),
        (128, 128, 8, 16, 16, 0, 0), (256, 256, 8, 16, 16, 1, 0), (256, 256, 8, 8, 8, 0, 0),
        (256, 128, 8, 16, 32, 1, 0), (16, 16, 16, 2, 2, 0, 0), (16, 64, 16, 1, 4, 0, 0),
    ],
    make.fours: [*product((64, 128), (8, 16), (1, 2))],
    make.indexed: [(8, 1, 0), (4, 1, 0), (8, 0, 1), (16, 0, 1), (16, 1, 0), (8, 0, 0)],
    make.direct: [
        (16, 16, 2, 2, 0), (16, 16, 4, 4, 0), (32, 8, 4, 1, 0), (32, 4, 8, 1, 0),
        (16, 8, 4, 4, 1), (16, 16, 1, 4, 0), (8, 8, 8, 8, 0), (32, 4, 8, 4, 1),
    ],
    make.lines: [(64, 1, 1), (64, 0, 4), (128, 0, 1), (256, 1, 16)],
    make.private_row: [(64, 1), (32, 1), (128, 32), (64, 64)],
    make.strips: [
        (32, 8, 0), (32, 4, 0), (16, 2, 0), (64, 16, 0), (32, 32, 0), (16, 8, 0), (32, 8, 1),
        (32, 4, 1),
    ],
    make.buffers: [(4,), (8,), (16,), (32,)],
    make.transpose_in_cuda: [
        (0, 0, 8), (0, 0, 32), (1, 0, 32), (1, 0, 8), (2, 0, 8), (2, 1, 8), (2, 1, 32), (2, 0, 32),
    ],
    make.transpose_in_opencl: [
        (16, 0, 0), (8, 0, 0), (4, 0, 0), (16, 16, 0), (16, 16, 1), (4, 4, 0),
    ],
    make.total: [
        (0, 256, 1024), (0, 128, 4096), (1, 256, 0), (1, 1024, 0), (2, 128, 0), (2, 256, 0),
        (2, 256, 1024), (3, 256, 0), (3, 256, 16), (2, 1024, 1), (2, 512, 64), (3, 512, 528),
    ],
    make.row_sums: [(1, 256), (1, 32), (32, 32), (256, 256), (1024, 1024), (8, 8)],
    make.polynomial: [(1, 256), (1, 32), (200, 128), (30, 256), (4, 1024), (500, 256)],
}  # fmt: skip


def _register_tiles() -> Iterator[tuple[int, ...]]:
    """Those whose threads make whole warps, and share the fetching of both tiles evenly."""
    sides, sums = (16, 32, 64, 128, 256), (1, 2, 4, 8, 16)
    for rows, cols, depth, tm, tn in product(sides, sides, (4, 8, 16, 32), sums, sums):
        threads = rows * cols // (tm * tn)
        is_even = not (rows * depth % threads or cols * depth % threads)
        if 32 <= threads <= 1024 and is_even and (rows + cols + 8) * depth <= 12_288:
            yield rows, cols, depth, tm, tn


def _drawn() -> Iterator[tuple[int, Sequence[tuple], Callable[..., Case]]]:
    """For each family: how many cases to draw, the settings to draw from, and what makes one."""
    both, sides = (0, 1), (1, 2, 4, 8, 16, 32, 64, 128)
    groups = [(x, y) for x, y in product(sides, sides) if 16 <= x * y <= 1024]
    tiles = list(_register_tiles())
    in_warps = [
        x for x in tiles if x[0] >= 4 * x[3] and x[1] >= 8 * x[4] and 4 <= x[3] * x[4] <= 64
    ]
    yield 14, [(*x, *y) for x in groups for y in ((0, 0), (1, 0), (0, 1))], make.naive
    yield 6, [(*x, y) for x in groups for y in both], lambda *x: make.ragged(make.naive(*x))
    yield (
        16,
        [*product((4, 8, 16, 32), (0, 1, 2, 4), both, both, ("float", "float", "double"))],
        make.tiled,
    )
    yield 26, [(*x, *y) for x in tiles for y in product(both, both)], make.blocks
    yield 14, [(*x, pad) for x in in_warps for pad in (0, 1, 4)], make.warps
    yield 4, [(64, 4, 1), (64, 4, 2), (64, 32, 2), (128, 32, 1), (64, 32, 1)], make.fours
    yield 4, [(x, *y) for x in (2, 4, 16, 32) for y in ((0, 0), (1, 0), (0, 1))], make.indexed
    yield 10, [*product((8, 16, 32), (4, 8), (1, 2, 4, 8), (1, 2, 4, 8), both)], make.direct
    yield 4, [*product((32, 128, 256), both, (2, 8, 64))], make.lines
    yield 2, [*product((32, 256), (4, 16))], make.private_row
    yield (
        8,
        [
            (x, y, z)
            for x, y, z in product((8, 16, 32, 64), (1, 2, 4, 8), both)
            if x * x <= 1024 * y
        ],
        make.strips,
    )
    names = "tile", "per_item", "depth"
    shapes = [x for x in product((16, 32, 64, 128), (4, 8), (8, 16, 32)) if x[0] > 2 * x[1]]
    yield (
        12,
        [(x, *y) for x in ("cl.register", "cl.vector") for y in shapes],
        lambda x, *y: make.rung(x, **dict(zip(names, y, strict=True))),
    )
    yield 8, [*product(range(3), (0, 1, 2), (1, 2, 4, 16))], make.transpose_in_cuda
    yield (
        5,
        [(x, x, y) for x in (8, 32) for y in (0, 1, 2)] + [(32, 0, 0)],
        make.transpose_in_opencl,
    )
    yield 12, [*product((1, 2, 3), (64, 128, 512, 1024), (0, 8, 132, 2048))], make.total
    yield 5, [(1, 64), (1, 1024), *((x, x) for x in (4, 16, 64, 128, 512))], make.row_sums
    yield 5, [*product((2, 10, 60, 100, 1000), (64, 512))], make.polynomial
    yield 8, [(*x, *y) for x in groups for y in product((1, 3, 9), both)], make.blur


def cases() -> list[Case]:
    found = {case.name: case for case in chosen()}
    for seed, times, is_held_out in ((27, 1, False), (28, 2, True)):
        rng = random.Random(seed)
        for count, settings, family in _drawn():
            end = len(found) + times * count
            for values in rng.sample(settings, len(settings)):
                if len(found) < end:
                    case = family(*values)
                    found.setdefault(case.name, case._replace(is_held_out=is_held_out))
    return list(found.values())
