"""What one group of a launch does, line by line, as a GPU's compiler and hardware would do it."""

from typing import NamedTuple

import numpy as np

from labkit.compiler.running import ATOMIC, OUTSIDE, WRITE, Run
from labkit.compiler.sites import LOCAL
from labkit.tracing.analysis import BANK_WIDTH, BANKS, SECTOR, WARP, run_starts

#: The counts for one line of the source. An instruction counts once for a whole warp.
COUNTS = np.dtype(
    [
        ("operations", "f8"),  # summed over the work-items. A multiply-add is two
        ("single", "f8"),  # instructions of arithmetic, in float32 or narrower
        ("double", "f8"),
        ("integer", "f8"),  # arithmetic on the elements of integer arrays
        ("special", "f8"),  # functions such as a division or exp
        ("shuffle", "f8"),
        ("indexed", "f8"),  # accesses to private arrays that cannot be in registers
        ("indexed_stores", "f8"),  # the writes among those that go to L2
        ("private", "f8"),  # accesses to private arrays that can be in registers
        ("global_requests", "f8"),
        ("sectors", "f8"),  # the sectors that the global requests touch
        ("needed_sectors", "f8"),  # the sectors that they would touch with their bytes side by side
        ("global_passes", "f8"),  # their passes over L1, which has the same banks as local memory
        ("fetched", "f8"),  # sectors that the group reads for the first time
        ("stored", "f8"),  # sectors that it writes
        ("stored_lines", "f8"),  # the lines of 128 bytes that it writes to
        ("atomics", "f8"),  # atomic operations on the address that gets the most
        ("local_requests", "f8"),
        ("passes", "f8"),  # the local requests' passes over the banks
        ("conflicts", "f8"),  # the passes that another layout would save
        # These four are counted for the slowest warp only.
        ("far_waits", "f8"),  # waits for reads that miss L1
        ("near_waits", "f8"),  # waits for reads from L1 or local memory
        ("far_reads", "f8"),  # the reads in the far waits
        ("barriers", "f8"),
    ]
)
_SKIP = 1 << 20  # as in sampling.c
LINE = BANKS * BANK_WIDTH
#: A vector's later elements wait in registers until they are used. This many numbers have room.
_ROOM = 104
#: How many lines L1 can look up together.
_LINES_IN_A_PASS = 3
#: A global read is a prefetch if this many local reads follow it. Nothing waits for a prefetch.
_WORK_AFTER_A_PREFETCH = 8


class Sample(NamedTuple):
    by_site: np.ndarray  #: COUNTS for each site
    #: For each region, the bytes that the group moves between it and L2.
    traffic: np.ndarray
    hottest: tuple[int, int]  #: the region and offset that get the most atomics


def count(run: Run, is_cuda: bool, private_words: int) -> Sample:
    log = run.log[(run.log["kind"] & (OUTSIDE - 1) <= WRITE) & (run.log["region"] >= 0)]
    is_local = run.regions["space"][log["region"]] == LOCAL
    found = np.zeros(len(run.code.sites), COUNTS)
    is_read_of_atomic = log["kind"] & (ATOMIC | WRITE) == ATOMIC  # only the write is counted
    near = _Requests(_joined(_without_repeats(log[is_local]), run, is_cuda, private_words))
    far = _Requests(_without_repeats(log[~is_local & ~is_read_of_atomic]))
    _count_local(found, near)
    traffic, is_new = _count_global(found, far, len(run.regions))
    _count_waits(found, near, far, is_new)
    return Sample(found, traffic, _count_atomics(found, far))


class _Requests:
    """Some accesses, grouped into the requests that warps make.

    `of` has the request of each access, and `heads` has the first access of each request.
    """

    def __init__(self, log: np.ndarray) -> None:
        self.log = log
        self.firsts, self.of = _groups(log["run"], log["site"], log["visit"])
        self.heads = log[self.firsts]

    def distinct(self, values: np.ndarray) -> np.ndarray:
        """Count the distinct values in each request. `values` has one for each access."""
        return np.bincount(self.of[_groups(self.of, values)[0]], minlength=len(self.heads))

    def add(self, total: np.ndarray, each: np.ndarray | float) -> None:
        total += np.bincount(self.heads["site"], self.heads["weight"] * each, len(total))


def _groups(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first position of each distinct row of keys, and each position's row number."""
    combined = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        key = key.astype(np.int64) - key.min(initial=0)
        span = int(key.max(initial=0)) + 1
        if int(combined.max(initial=0)) * span >= 1 << 62:
            combined = np.unique(combined, return_inverse=True)[1]
        combined = combined * span + key
    _, firsts, of = np.unique(combined, return_index=True, return_inverse=True)
    return firsts, of


def _without_repeats(log: np.ndarray) -> np.ndarray:
    """Drop each access that a work-item repeats within a stretch, since a register serves it."""
    keys = (log[name] for name in ("thread", "stretch", "region", "kind", "offset", "size"))
    return log[np.sort(_groups(*keys, log["turn"] * (log["kind"] & ATOMIC > 0))[0])]


def _joined(log: np.ndarray, run: Run, is_cuda: bool, private_words: int) -> np.ndarray:
    """Join neighbouring accesses to local memory into vectors of 8 or 16 bytes.

    The compiler does so if it knows that they are aligned. The model takes it to know that where it
    holds for every work-item of the group.
    """
    firsts, instruction = _groups(log["stretch"], log["site"], log["visit"])
    apart = np.zeros(len(firsts), np.int64)
    np.bitwise_or.at(apart, instruction, log["offset"] ^ log["offset"][firsts][instruction])
    unit = np.select([apart % 16 == 0, apart % 8 == 0], [16, 8], 1)[instruction]
    # CUDA aligns every array. OpenCL's compiler goes only by what the source declares.
    declared = np.ones(len(run.regions), int)
    declared[: len(run.code.globals)] = [16 if is_cuda else x.alignment for x in run.code.globals]
    unit = np.minimum(unit, declared[log["region"]])

    keys = (log[name] for name in ("thread", "stretch", "region", "kind"))
    firsts, vector = _groups(*keys, log["offset"] // unit * unit)
    start, end, last = log["offset"][firsts], np.zeros(len(firsts), np.int64), firsts.copy()
    np.minimum.at(start, vector, log["offset"])
    np.maximum.at(end, vector, log["offset"] + log["size"])
    np.maximum.at(last, vector, np.arange(len(log)))
    is_joined = (last - firsts <= max(16, _ROOM - private_words)) & (
        log["kind"][firsts] & ATOMIC == 0
    )
    log, kept = log.copy(), ~is_joined[vector]
    kept[firsts] = True
    log["offset"][firsts[is_joined]] = start[is_joined]
    log["size"][firsts[is_joined]] = (end - start)[is_joined]
    return log[kept]


def _passes(requests: _Requests) -> tuple[np.ndarray, np.ndarray]:
    """Return each request's passes over the banks, and the fewest that could move its bytes.

    A bank gives one word in a pass. So vectors of 8 bytes are served to half a warp at a time, and
    those of 16 to a quarter. Twice as many lanes are served if they want their vectors in pairs.
    """
    log, sizes = requests.log, requests.heads["size"]
    lanes, widths = log["thread"] % WARP, np.select([sizes > 8, sizes > 4], [16, 8], BANK_WIDTH)
    wants = np.full((len(sizes), WARP), -1)
    wants[requests.of, lanes] = log["offset"]
    pairs = (wants[:, np.arange(WARP) ^ bit] for bit in (1, 2))
    in_pairs = np.any([((x == wants) | (x < 0) | (wants < 0)).all(axis=1) for x in pairs], axis=0)
    width, together = widths[requests.of], (LINE // widths * (1 + in_pairs))[requests.of]

    part = 4 * requests.of + lanes // together
    wanted = _groups(part, log["offset"] // width)[0]
    part, width, piece = part[wanted], width[wanted], log["offset"][wanted] // width[wanted]
    shape = len(sizes), 4, BANKS
    in_bank = np.bincount(part * BANKS + piece % (LINE // width), minlength=np.prod(shape))
    least = np.ceil(np.bincount(part, width, 4 * len(sizes)) / LINE).reshape(-1, 4).sum(axis=1)
    return in_bank.reshape(shape).max(axis=2).sum(axis=1), least


def _count_local(found: np.ndarray, requests: _Requests) -> None:
    (passes, least), vectors = _passes(requests), np.ceil(requests.heads["size"] / 16)
    requests.add(found["local_requests"], vectors)
    requests.add(found["passes"], vectors * passes)
    requests.add(found["conflicts"], vectors * (passes - least))


def _count_global(
    found: np.ndarray, requests: _Requests, regions: int
) -> tuple[np.ndarray, np.ndarray]:
    """Count global requests. Return each region's bytes, and which requests read a new sector."""
    log, heads = requests.log, requests.heads
    vectors, is_write = np.ceil(heads["size"] / 16), heads["kind"] & WRITE > 0
    each = np.ceil(heads["size"] / SECTOR)
    sectors = requests.distinct(log["offset"] // SECTOR) * each
    needed = np.ceil(requests.distinct(log["offset"]) * heads["size"] / SECTOR)
    lines = requests.distinct(log["offset"] // LINE)
    passes = np.maximum(_passes(requests)[0], lines / _LINES_IN_A_PASS)
    requests.add(found["global_requests"], vectors)
    requests.add(found["sectors"], sectors)
    requests.add(found["needed_sectors"], needed)
    requests.add(found["global_passes"], vectors * passes)
    requests.add(found["stored"], sectors * is_write)
    requests.add(found["stored_lines"], lines * is_write)

    # L1 keeps what the group has read, though not through a loop so long that a sample cuts it.
    # Warps that want a new sector together all wait for it.
    reads = np.flatnonzero(log["kind"] & WRITE == 0)
    firsts, sector = _groups(
        log["region"][reads], log["offset"][reads] // SECTOR, log["stretch"][reads] // _SKIP
    )
    new = np.bincount(requests.of[reads[firsts]], minlength=len(heads)) * each
    requests.add(found["fetched"], new)
    is_new = log["stretch"][reads] == log["stretch"][reads[firsts]][sector]
    moved = SECTOR * heads["weight"] * (new + sectors * is_write)
    traffic = np.bincount(heads["region"], moved, regions)
    return traffic, np.bincount(requests.of[reads], is_new, len(heads)) > 0


def _count_atomics(found: np.ndarray, requests: _Requests) -> tuple[int, int]:
    log = requests.log[requests.log["kind"] & ATOMIC > 0]
    if not len(log):
        return -1, -1
    firsts, address = _groups(log["region"], log["offset"])
    hottest = np.bincount(address, log["weight"]).argmax()
    own = log[address == hottest]
    found["atomics"] += np.bincount(own["site"], own["weight"], len(found))
    return int(own["region"][0]), int(own["offset"][0])


def _count_waits(found: np.ndarray, near: _Requests, far: _Requests, is_new: np.ndarray) -> None:
    """Count the slowest warp's waits. The reads of one stretch start together, and share a wait."""
    heads = np.concatenate([far.heads, near.heads])
    order = np.lexsort((heads["turn"], heads["run"], heads["thread"] // WARP))
    heads, is_new = heads[order], np.pad(is_new, (0, len(near.heads)))[order]
    warps, is_read = heads["thread"] // WARP, heads["kind"] & WRITE == 0
    if not len(heads):
        return

    # A row of global reads is a prefetch if a long row of local reads follows in the same phase.
    kind = 2 * (order >= len(far.heads)) + is_read
    starts = np.flatnonzero(run_starts(warps, heads["phase"], kind))
    lengths = np.diff(starts, append=len(heads))
    is_work = (kind[starts] == 3) & (lengths >= _WORK_AFTER_A_PREFETCH)
    is_work &= ~run_starts(warps[starts], heads["phase"][starts])
    is_new &= ~np.repeat(np.append(is_work[1:], False), lengths)

    # In each stretch, one read counts: one that misses L1, if there is any.
    reads = np.flatnonzero(is_read)[np.argsort(~is_new[is_read], kind="stable")]
    waits = reads[_groups(warps[reads], heads["stretch"][reads])[0]]
    phases = np.flatnonzero(run_starts(warps, heads["phase"]) & (heads["phase"] > 0))
    slowest = np.bincount(
        warps[waits], heads["weight"][waits] * (1 + 8 * is_new[waits]), 1
    ).argmax()
    for name, chosen in (
        ("far_waits", waits[is_new[waits]]), ("near_waits", waits[~is_new[waits]]),
        ("far_reads", np.flatnonzero(is_new)), ("barriers", phases),
    ):  # fmt: skip
        own = heads[chosen[warps[chosen] == slowest]]
        found[name] += np.bincount(own["site"], own["weight"], len(found))
