"""Each row of C is a sum of rows of B, added by AXPY: "a times x plus y"."""

from labkit.cpu.kernels import Array, compiled, inlined


@inlined
def axpy(scale: float, x: Array, y: Array) -> None:
    # No step needs the one before it, so the compiler does a vector of them at a time.
    # A scale of 0 is not skipped: 0 times infinity must still give NaN.
    for j in range(len(y)):
        y[j] += scale * x[j]


@compiled
def by_axpy(a: Array, b: Array, c: Array) -> None:
    for i in range(a.shape[0]):
        c[i, :] = 0
        for k in range(a.shape[1]):
            axpy(a[i, k], b[k, :], c[i, :])
