"""Work on one tile of B at a time, so that it is still in the cache for the next row of A."""

from labkit.cpu.kernels import Array, compiled
from labkit.cpu.kernels.axpy import axpy


@compiled
def blocked(a: Array, b: Array, c: Array, tile: int) -> None:
    c[:] = 0
    depth, width = b.shape
    for j0 in range(0, width, tile):
        j1 = min(j0 + tile, width)
        for k0 in range(0, depth, tile):
            k1 = min(k0 + tile, depth)
            for i in range(a.shape[0]):
                for k in range(k0, k1):
                    axpy(a[i, k], b[k, j0:j1], c[i, j0:j1])
