"""The three loops in each of their six orders. The innermost decides how memory is walked."""

from labkit.cpu.kernels import Array, compiled


@compiled
def ijk(a: Array, b: Array, c: Array) -> None:
    c[:] = 0
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@compiled
def ikj(a: Array, b: Array, c: Array) -> None:
    c[:] = 0
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@compiled
def jik(a: Array, b: Array, c: Array) -> None:
    c[:] = 0
    for j in range(b.shape[1]):
        for i in range(a.shape[0]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@compiled
def jki(a: Array, b: Array, c: Array) -> None:
    c[:] = 0
    for j in range(b.shape[1]):
        for k in range(a.shape[1]):
            for i in range(a.shape[0]):
                c[i, j] += a[i, k] * b[k, j]


@compiled
def kij(a: Array, b: Array, c: Array) -> None:
    c[:] = 0
    for k in range(a.shape[1]):
        for i in range(a.shape[0]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@compiled
def kji(a: Array, b: Array, c: Array) -> None:
    c[:] = 0
    for k in range(a.shape[1]):
        for j in range(b.shape[1]):
            for i in range(a.shape[0]):
                c[i, j] += a[i, k] * b[k, j]
