"""Models of memory hardware, as functions of addresses."""

from dataclasses import dataclass, field

import numpy as np

from labkit.core.integers import whole_number

SECTOR = 32  # the fewest bytes that a GPU fetches
BANKS, BANK_WIDTH = 32, 4
WARP = 32


@dataclass(frozen=True)
class CacheRun:
    hits: int
    misses: int
    line: int = field(repr=False)
    misses_by_array: dict[str, int]
    hit: np.ndarray = field(repr=False, compare=False)  #: whether each access hit


def check_cache(size: int, line: int, ways: int) -> None:
    for name, value in (("size", size), ("line", line), ("ways", ways)):
        whole_number(name, value, 1)
    if line % 8 and line != 4:
        raise ValueError(
            f"a cache line holds whole elements: 4 bytes or a multiple of 8, not {line}"
        )
    if size % (line * ways):
        raise ValueError(
            f"a cache's size must be a multiple of line × ways ({line * ways} bytes), not {size}"
        )


def simulate_cache(addresses: np.ndarray, size: int, line: int, ways: int) -> np.ndarray:
    """Say for each access whether it hits. Each set of the cache evicts its least recent line."""
    count = size // (line * ways)
    sets: dict[int, dict[int, bool]] = {}
    hits = []
    for number in (addresses // line).tolist():
        held = sets.setdefault(number % count, {})  # a dict keeps the order of insertion
        hits.append(held.pop(number, False))
        held[number] = True
        if len(held) > ways:
            del held[next(iter(held))]
    return np.array(hits, bool)


def sectors(requests: np.ndarray, addresses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct requests, and how many sectors each of them touches."""
    return np.unique(_distinct(requests, addresses // SECTOR)[0], return_counts=True)


def conflicts(
    requests: np.ndarray, workers: np.ndarray, addresses: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct requests, and how many extra passes over the banks each of them takes.

    The arguments have a row for each element of a vector. A bank serves one word per pass, to any
    number of items. A pass moves at most 128 bytes, so accesses of 8 bytes are served by
    half-warps, and those of 16 by quarter-warps.
    """
    order = np.lexsort((addresses, workers, requests))
    requests, workers, addresses, sizes = (x[order] for x in (requests, workers, addresses, sizes))
    starts = run_starts(requests, workers)
    vector = np.cumsum(starts) - 1
    width = np.bincount(vector, sizes)[vector]
    part = workers % WARP // np.select([width > 8, width > 4], [WARP // 4, WARP // 2], WARP)
    piece = (addresses - addresses[starts][vector]) // 16  # a longer vector is several accesses
    _, first, together = np.unique(
        (requests * 4 + part) * 8 + piece % 8, return_index=True, return_inverse=True
    )
    both_words = np.concatenate([addresses, addresses + sizes - 1]) // BANK_WIDTH
    together, words = _distinct(np.tile(together, 2), both_words)
    per_bank = np.bincount(together * BANKS + words % BANKS, minlength=len(first) * BANKS)
    ids, position = np.unique(requests[first], return_inverse=True)
    return ids, np.bincount(position, per_bank.reshape(-1, BANKS).max(axis=1) - 1).astype(int)


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Say for each row whether it is the first, or has other keys than the row before it."""
    starts = np.ones(len(keys[0]), bool)
    starts[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return starts


def expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give row i `counts[i]` parts. Return each part's row, and its position within that row."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


def _distinct(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((second, first))
    order = order[run_starts(first[order], second[order])]
    return first[order], second[order]
