"""The semiring products in NumPy: what the checker and the benchmark compare kernels with."""

import numpy as np

_OPERATIONS: dict[str, np.ufunc] = {
    "plus": np.add, "times": np.multiply, "min": np.minimum, "max": np.maximum,
    "or": np.bitwise_or, "and": np.bitwise_and,
}  # fmt: skip


def semiring_product(a: np.ndarray, b: np.ndarray, name: str) -> np.ndarray:
    """Compute a product by broadcasting, in blocks of rows of about 2**22 elements each."""
    reduce, combine = (_OPERATIONS[word] for word in name.split("_"))
    rows = max(1, (1 << 22) // b.size)
    blocks = (combine(a[i : i + rows, :, None], b) for i in range(0, len(a), rows))
    return np.concatenate([reduce.reduce(block, axis=1) for block in blocks])
