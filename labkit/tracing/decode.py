"""Turns the log of a run into a trace's events, in the order that warps would issue them."""

from collections.abc import Sequence

import numpy as np

from labkit.compiler.running import ATOMIC, LEAVE, OUTSIDE, SET, WRITE, Run
from labkit.compiler.sites import LOCAL, Site
from labkit.core.machine import Array
from labkit.machines.faults import findings
from labkit.machines.named_arrays import RunArrays
from labkit.opencl import gpu
from labkit.tracing.analysis import expand
from labkit.tracing.record import (
    EVENT,
    WATCHED,
    Cell,
    Coverage,
    Fault,
    Memory,
    Place,
    Trace,
    unlike_an_operand,
)
from labkit.tracing.watch import Watch


class LogReader:
    """Reads the log of the trace's latest launch, which comes after `before` events.

    For each argument, `arrays` has its layout and `numbers` its position in the trace's arrays.
    """

    def __init__(
        self, trace: Trace, run: Run, launch: gpu.Launch, arrays: Sequence[Array | None],
        numbers: Sequence[int | None], before: int, limit: int,
    ) -> None:  # fmt: skip
        self.trace, self.launch, self.before = trace, launch, before
        # If the run did not finish, its start is enough to show an overrun.
        log = run.log[:WATCHED] if run.is_full else run.log
        self.order = np.argsort(log["run"].astype(np.int64) << 32 | log["turn"], kind="stable")
        self.run = run._replace(log=log[self.order] if np.any(np.diff(self.order) < 0) else log)
        self.layout, self.arrays = RunArrays(self.run, launch, arrays), arrays
        self.numbers = np.array([*self._add_arrays(numbers), 0])
        self.places = np.array([*map(self._place, run.code.sites), (0, 0)])
        self.unit, self.counts = self._units_and_counts()
        self.is_too_long = run.is_full or before + self.counts.sum() > limit
        if self.is_too_long:
            self.counts[np.cumsum(self.counts) > WATCHED] = 0

    def events(self) -> np.ndarray:
        """Return the events of the launch, and add its faults to the trace."""
        log, fields = self.run.log, [x.field for x in self.layout.parts]
        starts, sizes = np.array([(x.offset, x.dtype.itemsize) for x in fields] or [(0, 1)]).T
        lengths = np.array([x.size for x in self.layout.parts], int)

        # A vector or a struct is one record, and an event for each of its elements.
        of, lanes = expand(self.counts)
        within = lanes * self.unit[of]
        offset, kind = log["offset"][of] + within, log["kind"][of]
        anchor = np.where(log["other"][of] >= 0, log["other"][of], offset)
        part = self.layout.find(log["region"][of], anchor)
        index, rest = np.divmod(offset - starts[part], sizes[part])
        is_element = (rest < self.unit[of]) & ((index < lengths[part]) | (kind & OUTSIDE > 0))
        if not is_element.all():  # a struct's padding, or the second half of a wider member
            of, within, kind, part, index = (x[is_element] for x in (of, within, kind, part, index))
        self.records = of  # the record of each event
        self.counts = np.bincount(of, minlength=len(log))
        self.steps = np.cumsum(self.counts) - self.counts + self.before  # events before a record

        events = np.zeros(len(of), EVENT)
        events["array"], events["index"] = self.numbers[part], index
        for name, bit in (("write", WRITE), ("outside", OUTSIDE), ("atomic", ATOMIC)):
            events[name] = kind & bit
        events["source"], events["line"] = self.places[log["site"][of]].T
        events["launch"], events["worker"] = len(self.trace.launches) - 1, log["thread"][of]
        for name in ("group", "phase", "epoch", "warp_epoch"):
            events[name] = log[name][of]
        # The nth time that a warp's threads reach one instruction, they go together.
        run, site, visit = (log[name][of].astype(np.int64) for name in ("run", "site", "visit"))
        key = (run * len(self.places) + site) * (visit.max(initial=0) + 1) + visit
        events["request"] = np.unique(key, return_inverse=True)[1] + self.before
        at = log["value"][of] + within
        for dtype in {x.dtype for x in fields}:
            same = np.array([x.dtype == dtype for x in fields])[part]
            events["value"][same] = self.values_at(at[same], dtype)

        for found in findings(self.run, self.launch, self.arrays):
            cells = (Cell(int(self.numbers[found.cell[0]]), found.cell[1]),) if found.cell else ()
            place, step = self._place(found.site), int(self.steps[found.record])
            self.trace.faults.append(Fault(found.problem, found.message, *place, step, cells))
        return events

    def coverage(self) -> Coverage:
        found = Coverage()
        for site, reached in zip(self.run.code.sites, self.run.reached.tolist(), strict=True):
            if site.role == "access":
                found.add(Coverage(lines={(self._place(site), site.column): bool(reached)}))
            elif site.role in ("loop", "do", "fixed"):
                # Only a `do` loop has as many rounds as tests. -1 means that it was not reached.
                rounds = reached if site.role == "do" and reached else reached - 1
                found.add(Coverage(rounds={self._place(site): rounds}))
                if site.role == "fixed":
                    found.fixed.add(self._place(site))
        return found

    def watch(self, records: np.ndarray | None = None) -> Watch:
        """Return the variables after each of these records, or else at each of the first events."""
        log = self.run.log
        if records is None:
            is_late = (self.order >= self.run.watched_records) | (self.steps >= WATCHED)
            counts = self.counts[: np.argmax(is_late) if is_late.any() else len(log)]
        else:
            counts = np.bincount(records)
        log = log[: len(counts)]
        is_set = (log["kind"] == SET) & (log["other"] >= 0) & (log["visit"] != 0)
        kept = (counts > 0) | is_set | ((log["kind"] > SET) & (log["kind"] <= LEAVE))
        values = self.run.values[: int((log["value"] + log["size"]).max(initial=0))]
        arrays = [
            (part.region, part.field.offset, self.trace.arrays[number])
            for part, number in zip(self.layout.parts, self.numbers, strict=False)
        ]
        code, regions = self.run.code, self.run.regions[["tag", "variable"]].tolist()
        return Watch(
            log[kept], counts[kept], values.tobytes(), code.variables, code.sites, regions, arrays
        )

    def _units_and_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each record's smallest element in bytes, and how many of those it moves."""
        log, units = self.run.log, np.full(len(self.run.regions) + 1, 8)
        for region, field, _ in self.layout.parts:
            units[region] = min(units[region], field.dtype.itemsize)
        unit = units[log["region"]]
        is_access = (log["kind"] & (OUTSIDE - 1) <= WRITE) & (log["region"] >= 0)
        return unit, np.where(is_access, -(-log["size"] // unit), 0)

    def values_at(self, starts: np.ndarray, dtype: np.dtype) -> np.ndarray:
        pool = np.concatenate([self.run.values, np.zeros(8, np.uint8)])
        at_every_byte = np.ndarray(len(pool) - 7, dtype, pool, strides=(1,))
        with np.errstate(invalid="ignore"):
            return at_every_byte[starts].astype(np.float64)

    def _place(self, site: Site) -> Place:
        source = self.launch.source
        file = dict(source.headers).get(site.file)
        name, text = (source.name, source.text) if file is None else (site.file, file)
        return Place(self.trace.add_source(name, text), site.line)

    def _add_arrays(self, of_arguments: Sequence[int | None]) -> list[int]:
        """Add the launch's own arrays to the trace. Return the position there of every array."""
        numbers = []
        for region, field, _ in self.layout.parts:
            position = self.layout.argument(region)
            if position is not None and (number := of_arguments[position]) is not None:
                numbers.append(number)
                continue
            memory = Memory(unlike_an_operand(field.name), field.shape, field.dtype)
            origins = self.run.origins[region : region + 1]
            if self.run.regions["space"][region] == LOCAL:
                memory.space = "local"
            elif origins and isinstance(origins[0], np.ndarray):  # a static array of C's
                memory.initial = np.ndarray(memory.size, field.dtype, origins[0], field.offset)
            numbers.append(len(self.trace.arrays))
            self.trace.arrays.append(memory)
        return numbers
