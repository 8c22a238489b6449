"""The definition of the product, as three loops that Python interprets."""

import numpy as np

ZERO = np.float32(0)


def interpreted(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = ZERO
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total
