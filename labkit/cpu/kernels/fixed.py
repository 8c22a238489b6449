"""8-bit fixed point on the reshaped operands, a 4 × 16 block of C at a time."""

from labkit.cpu.kernels import Array, compiled


@compiled
def times(x: int, y: int, frac_bits: int) -> int:
    """A product has twice the fraction bits. Drop half of them, to nearest with ties upward."""
    return (int(x) * int(y) + (1 << (frac_bits - 1))) >> frac_bits


@compiled
def saturate(x: int, bits: int) -> int:
    return min(max(x, -(1 << (bits - 1))), (1 << (bits - 1)) - 1)


@compiled
def fixed(
    a: Array, b: Array, old: Array, c: Array, totals: Array, frac: int, alpha: int, beta: int
) -> None:
    """`a` is interleaved, `b` is transposed in strips of 16, and `totals` is 4 × 16 of int16."""
    for block in range(len(a)):
        for strip in range(len(b)):
            totals[:] = 0
            for k in range(a.shape[1] // 4):
                for row in range(4):
                    x = a[block, 4 * k + row]
                    for lane in range(16):
                        product = times(x, b[strip, 16 * k + lane], frac)
                        totals[row, lane] = saturate(int(totals[row, lane]) + product, 16)

            c_block = c[4 * block : 4 * block + 4, 16 * strip : 16 * strip + 16]
            for row in range(c_block.shape[0]):
                for lane in range(c_block.shape[1]):
                    result = saturate(times(saturate(int(totals[row, lane]), 8), alpha, frac), 8)
                    if beta != 0:
                        kept = times(beta, old[4 * block + row, 16 * strip + lane], frac)
                        result = saturate(result + saturate(kept, 8), 8)
                    c_block[row, lane] = result
