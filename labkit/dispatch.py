"""Which rung runs a product, and which way round."""

import math
from typing import Any, NamedTuple

import numpy as np

from labkit.cpu.partition import is_stack
from labkit.cpu.rungs import can_unroll
from labkit.kernel import Kernel, Order, Params
from labkit.ladder import RUNGS
from labkit.opencl.device import Device
from labkit.opencl.discovery import is_gpu
from labkit.operands import Product
from labkit.semiring import PLUS_TIMES, SEMIRINGS, Semiring

#: Below this many multiply-adds, packing costs more than it saves.
TINY = 8192


class Plan(NamedTuple):
    rung: Kernel
    params: Params
    order: Order  #: that the operands must be given in
    swapped: bool  #: whether the rung's source assumes the other order, and so computes BᵀAᵀ
    semiring: Semiring

    def run(self, machine: Any, a: Any, b: Any, c: Any) -> None:
        if self.swapped:
            a, b, c = (x.T if len(x.shape) == 2 else x.swapaxes(1, 2) for x in (b, a, c))
        self.rung.run(machine, a, b, c, self.params)


def plan(rung: Kernel, product: Product, order: Order, params: Params) -> Plan:
    """Check that `rung` takes the product, before any work is done."""
    m, n, k = product.sizes
    params = rung.check_params(params)
    rung.check_algebra(product.semiring, product.work)
    if rung.hand_over:
        rung = RUNGS[rung.hand_over(m, n, product.work, order)]
    if m and n and k:
        rung.limit(m, n, k * math.prod(product.batch), product.semiring)
    if rung.learners and rung.order:  # a learner's kernel always gets the A and B it was promised
        order = rung.order
    swapped = rung.order not in (None, order)
    semiring = product.semiring.transposed() if swapped else product.semiring
    return Plan(rung, params, order, swapped, semiring)


def fastest(product: Product, device: Device | None) -> Kernel:
    """What kernel="auto" means."""
    m, n, k = product.sizes
    floats = product.work.kind == "f"
    if device is None:
        if product.batch and is_stack(product.batch[-1], m, n, k):
            return RUNGS["cpu.packed"]
        if floats and product.semiring is PLUS_TIMES and can_unroll(m, n) and m * n * k <= TINY:
            return RUNGS["cpu.unrolled" if product.batch else "cpu.naive"]
        return RUNGS["cpu.naive" if m * n * k <= TINY else "cpu.packed"]
    if min(m, n) < 16 and max(m, n) < 128:
        return RUNGS["cl.tiled"]
    if floats and product.semiring is PLUS_TIMES and not is_gpu(device.info):
        return RUNGS["cl.reshaped"]  # a CPU has caches, so tiles and barriers only cost it time
    roomy = device.info.max_work_group_size >= 64 and device.info.local_mem_size >= 16 << 10
    if floats and roomy and product.semiring in SEMIRINGS.values():
        return RUNGS["cl.pipelined"]
    return RUNGS["cl.register"]


def operand_type(rung: Kernel, product: Product) -> np.dtype:
    """What A and B are converted to: the working type, unless the rung reads float16 itself."""
    return (
        product.result
        if product.result == np.float16 and "float16" in rung.dtypes
        else product.work
    )
