"""A model of a GPU: how long a launch takes, from the counts of one of its groups.

A group runs on one multiprocessor, which it shares with as many others as there is room for. Each
unit of the GPU can do only so much in a cycle, and so sets a limit. While a group waits for
memory, the others use those units, so enough groups hide the waiting.

Each cost below is in cycles, and is an array with a number for each line of the source.
"""

import math
from typing import NamedTuple

import numpy as np

from labkit.core.integers import pieces
from labkit.estimating.counts import LINE
from labkit.estimating.sampling import Workload
from labkit.tracing.analysis import SECTOR, WARP


class GpuFigures(NamedTuple):
    name: str

    # Published figures
    multiprocessors: int
    hertz: float
    l2_bytes: int
    # Published figures for one multiprocessor
    schedulers: int  #: each starts one instruction of one warp in a cycle
    registers: int
    registers_of_an_item: int
    local_bytes: int  #: each group takes 1 KB more than it asks for
    warps: int
    groups: int
    bytes_from_l2: int  #: the most in one cycle

    # Measured by tools/gpu_study/probes.cu, for the whole GPU. The rates are per second.
    l2_rate: float  #: bytes
    dram_rate: float  #: bytes
    store_rate: float  #: lines of which a request writes any part
    atomic_rate: float  #: atomic operations on one address
    start_rate: float  #: groups
    launch_seconds: dict[str, float]  #: the time of an empty kernel, by its language
    l2_latency: int  #: cycles
    dram_latency: int


H100 = GpuFigures(
    "H100", multiprocessors=132, hertz=1.98e9, l2_bytes=50 << 20,
    schedulers=4, registers=65_536, registers_of_an_item=255, local_bytes=228 << 10, warps=64,
    groups=32, bytes_from_l2=64,
    l2_rate=7.7e12, dram_rate=3.09e12, store_rate=66e9, atomic_rate=0.57e9, start_rate=1.65e9,
    launch_seconds={"cuda": 3.1e-6, "opencl": 6.0e-6}, l2_latency=283, dram_latency=685,
)  # fmt: skip

# What a compiler and a GPU typically do. These were chosen to fit half of the measured kernels.
REGISTERS_FOR_INDICES = 24  # in each work-item
REGISTERS_FOR_A_NUMBER = 1.15  # this includes temporary copies
INSTRUCTIONS_FOR_ARITHMETIC = 1.12  # this includes the instructions of the loops around it
INSTRUCTIONS_FOR_A_REQUEST = 2.5  # for global memory. This includes computing the address
INSTRUCTIONS_FOR_A_FUNCTION = 8
SPILLS_THAT_ARE_STORED = 0.33  # the others stay in registers for a few more uses
CYCLES_AFTER_A_REQUEST = 5  # a warp pauses this long after a request to local memory
CYCLES_FOR_EACH_READ = 22  # each global read adds this to the wait that it shares with others
NEAR_LATENCY = 60  # the cycles of a wait for L1, local memory or a barrier
GROUP_LATENCY = 800  # the cycles to start a group and to end it
MISSES = 0.1  # the least share of reads that miss L2, if the arrays are far larger than it


class Prediction(NamedTuple):
    seconds: float
    limits: dict[str, np.ndarray]  #: the seconds that each limit alone takes, for each line
    resident: int  #: how many groups a multiprocessor has room for
    occupancy: float  #: the share of its places for warps that they fill
    registers: int  #: how many registers each work-item has
    spills: np.ndarray  #: a group's accesses to private numbers that are not in registers


def room_for(work: Workload, gpu: GpuFigures) -> tuple[int, float, int]:
    """Return a work-item's registers, its spills, and how many groups fit on a multiprocessor.

    The spills are the share of its numbers that do not fit in registers, and so go to memory.
    """
    warps, words = pieces(work.items, WARP), work.private_words
    most = min(gpu.registers_of_an_item, gpu.registers // (warps * WARP))
    registers = min(most, round(REGISTERS_FOR_INDICES + REGISTERS_FOR_A_NUMBER * words))
    needed = words + REGISTERS_FOR_INDICES / 2  # when registers are short, indices take half
    resident = min(
        gpu.groups,
        gpu.warps // warps,
        gpu.registers // (registers * warps * WARP),
        gpu.local_bytes // (work.local_bytes + 1024),
    )
    return registers, max(0, needed - most) / max(1, words), resident


def time_of(work: Workload, gpu: GpuFigures = H100) -> Prediction:
    count, warps = work.counts, pieces(work.items, WARP)
    evenly = np.full(len(count), 1 / len(count))  # for a cost that belongs to no line
    registers, spilled, resident = room_for(work, gpu)
    spills = count["indexed"] + spilled * count["private"]

    # One group's use of its multiprocessor. Float64 and integers run at half the rate.
    arithmetic = count["single"] + 2 * (count["double"] + count["integer"])
    arithmetic = (arithmetic + INSTRUCTIONS_FOR_A_FUNCTION * count["special"]) / gpu.schedulers
    moves = count["local_requests"] + count["shuffle"] + spills
    moves += INSTRUCTIONS_FOR_A_REQUEST * count["global_requests"]
    instructions = INSTRUCTIONS_FOR_ARITHMETIC * arithmetic + moves / gpu.schedulers
    # L1 and local memory share one path, which makes one pass in a cycle.
    l1 = count["global_passes"] + count["passes"] + count["shuffle"] + spills
    busy = math.hypot(instructions.sum(), l1.sum())

    # The whole launch's use of what the multiprocessors share
    turns = pieces(work.groups, gpu.multiprocessors)  # the groups of the busiest one
    spilled_lines = count["indexed_stores"] + SPILLS_THAT_ARE_STORED * spilled * count["private"]
    stores = count["stored_lines"] + spilled_lines
    moved = SECTOR * (count["fetched"] + count["stored"]) + LINE * spilled_lines
    l2 = work.groups * gpu.hertz * (moved / gpu.l2_rate + stores / gpu.store_rate)
    l2 = max(l2, turns * moved / gpu.bytes_from_l2, key=sum)
    # L2 has two halves, and each keeps its own copy of what its multiprocessors read.
    fits = work.footprint <= gpu.l2_bytes / 2
    from_dram = 0 if fits else work.footprint / (work.groups * moved.sum())

    # How long one group waits. A group with few warps also waits for its own instructions.
    misses = max(from_dram, MISSES * (1 - gpu.l2_bytes / max(1, work.footprint)))
    waiting = count["far_waits"] * (gpu.l2_latency + misses * (gpu.dram_latency - gpu.l2_latency))
    waiting += CYCLES_FOR_EACH_READ * count["far_reads"] + GROUP_LATENCY * evenly
    waiting += NEAR_LATENCY * (count["near_waits"] + count["barriers"])
    pauses = CYCLES_AFTER_A_REQUEST * count["local_requests"]
    alone = (instructions * gpu.schedulers + pauses) / warps
    waiting += alone * max(0, 1 - busy / max(1, alone.sum()))
    rounds = pieces(turns, resident)  # the groups of a round wait at the same time

    limits = {
        "arithmetic": turns * arithmetic,
        "instructions": turns * instructions,
        "L1": turns * l1,
        "L2": l2,
        "DRAM": work.groups * gpu.hertz * from_dram * moved / gpu.dram_rate,
        "atomics": work.groups * gpu.hertz * count["atomics"] / gpu.atomic_rate,
        "launch": work.groups * gpu.hertz * evenly / gpu.start_rate,
        "latency": rounds * waiting,
    }

    # Units overlap their work, but not perfectly: adding squares gives a little more than the
    # longest. A warp's own work cannot hide its waiting, so those two add in full. With barriers,
    # that is so for the work of its whole group.
    cycles = {name: cost.sum() for name, cost in limits.items()}
    working = max(turns * busy, *(cycles[name] for name in ("L2", "DRAM", "atomics", "launch")))
    own = rounds * (busy if count["barriers"].any() else busy / warps)
    total = working**2 + cycles["latency"] ** 2 + 2 * cycles["latency"] * own
    start = gpu.launch_seconds[work.places[0].source.language]
    seconds = {name: cost / gpu.hertz for name, cost in limits.items()}
    seconds["launch"] += start * evenly
    occupancy = min(resident, turns) * warps / gpu.warps
    whole = math.sqrt(total) / gpu.hertz + start
    return Prediction(whole, seconds, resident, occupancy, registers, spills)
