"""One file per CPU kernel.

A name in capitals at the top of a file is a compile-time constant, like a macro in C. labkit
sets it to suit the operands and the machine before Numba sees the file.
"""

import numba
import numpy as np

#: nogil lets threads run side by side. Without fastmath, sums keep the order that is written.
compiled = numba.njit(nogil=True, error_model="numpy")

Array = np.ndarray
