"""Loops that do one thing each, to find the most that a core can do of it."""

from labkit.cpu.kernels import Array, compiled
from labkit.cpu.vector import load, store

LANES = 16


@compiled
def arithmetic(blocks: Array, steps: int, workers: int, worker: int) -> None:
    """Run six chains of multiply-adds that neither wait for each other nor touch memory."""
    c = blocks[worker]
    x = load(c, 0, 0, LANES)
    sum0, sum1, sum2 = load(c, 1, 0, LANES), load(c, 2, 0, LANES), load(c, 3, 0, LANES)
    sum3, sum4, sum5 = load(c, 4, 0, LANES), load(c, 5, 0, LANES), load(c, 6, 0, LANES)
    for _ in range(steps):
        sum0, sum1, sum2 = sum0 * x + x, sum1 * x + x, sum2 * x + x
        sum3, sum4, sum5 = sum3 * x + x, sum4 * x + x, sum5 * x + x
    store(c, 1, 0, sum0 + sum1 + sum2 + sum3 + sum4 + sum5)


@compiled
def reading(blocks: Array, passes: int, workers: int, worker: int) -> None:
    """Add up four rows, over and over. The adds are there so that no read can be left out."""
    c = blocks[worker]
    sum0 = sum1 = sum2 = sum3 = load(c, 0, 0, LANES)
    for _ in range(passes):
        for j in range(0, c.shape[1], LANES):
            sum0, sum1 = sum0 + load(c, 0, j, LANES), sum1 + load(c, 1, j, LANES)
            sum2, sum3 = sum2 + load(c, 2, j, LANES), sum3 + load(c, 3, j, LANES)
    store(c, 0, 0, sum0 + sum1 + sum2 + sum3)
