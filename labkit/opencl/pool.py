"""Device memory. The buffers of temporary arrays are kept in a pool for the next call.

Making and freeing a buffer is slow, and may wait for the device. A result that the caller gets is
never from the pool. Work on another queue may still use it after it is deleted, and only the driver
knows when that work ends.
"""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING

from labkit.core.errors import Unsupported
from labkit.opencl.driver import name_of

if TYPE_CHECKING:
    import pyopencl as cl

MOST_BYTES = 2 << 30
#: Each device has one pool, which serves one queue. The queue runs its commands in order, so a
#: buffer can be used again before its last kernel has run.
_pools: dict[cl.Device, Pool] = {}
_lock = threading.Lock()


class Pool:
    """pyopencl's pool, with a bound on the memory that it could come to hold."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        from pyopencl import CommandQueue
        from pyopencl.tools import ImmediateAllocator, MemoryPool

        self.queue, self.limit = queue, min(MOST_BYTES, queue.device.global_mem_size // 16)
        # The allocator sends each new buffer to the device, so a shortage shows before a launch.
        # On a queue that other threads wait for, that command crashes NVIDIA's driver.
        self.own_queue = CommandQueue(queue.context, queue.device)
        self.allocator = ImmediateAllocator(self.own_queue)
        # A MemoryPool frees the buffers that it holds when memory is short.
        self.new_pool = partial(MemoryPool, self.allocator)
        self.kept = self.new_pool()

    def new_buffer(self, size: int) -> cl.MemoryObjectHolder:
        """Return a buffer whose memory goes back to the driver, and not to the pool."""
        import pyopencl as cl

        try:
            buffer = self.allocator(size)
        except cl.MemoryError:
            self.kept.free_held()
            buffer = self.allocator(size)
        self.own_queue.finish()
        return buffer

    def allocate(self, size: int) -> cl.MemoryObjectHolder:
        room = self.limit - size - size // 8  # the pool rounds a size up by less than an eighth
        if self.kept.active_bytes > room:
            # The arrays that are alive fill it. Their memory will be freed, and a new pool starts.
            self.kept.stop_holding()
            self.kept = self.new_pool()
        if room < 0:
            return self.new_buffer(size)
        before, buffer = self.kept.managed_bytes, self.kept.allocate(size)
        if self.kept.managed_bytes != before:  # the buffer is new
            self.own_queue.finish()
            if self.kept.managed_bytes > self.limit:
                self.kept.free_held()
        return buffer


def pool_for(queue: cl.CommandQueue) -> Pool:
    for pool in _pools.values():
        if pool.queue is queue or pool.queue == queue:
            return pool
    if queue.device in _pools:
        _pools[queue.device].kept.stop_holding()
    pool = _pools[queue.device] = Pool(queue)
    return pool


def allocate(
    queue: cl.CommandQueue, name: str, size: int, is_result: bool = False
) -> cl.MemoryObjectHolder:
    import pyopencl as cl

    try:
        with _lock:
            pool = pool_for(queue)
            return (pool.new_buffer if is_result else pool.allocate)(max(size, 1))
    except cl.MemoryError:
        raise Unsupported(
            f"{name} needs {size:,} bytes, and {name_of(queue.device)} has too little memory "
            "free. Delete device arrays that you no longer need, or use a CPU rung"
        ) from None
