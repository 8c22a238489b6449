"""The history of a compiled kernel's values, from the logs of its launches."""

from functools import partial

import numpy as np

from labkit.compiler import running
from labkit.compiler.columns import column_in_source
from labkit.compiler.front import Prepared
from labkit.compiler.sites import SAME_LANE, Site
from labkit.tracing.analysis import expand
from labkit.tracing.decode import LogReader
from labkit.tracing.history import READ, STEP, TEST, UNNAMED, WRITE, History, cell_of
from labkit.tracing.scope import Scope


class CompiledHistory:
    def __init__(self) -> None:
        self.names = [""]
        self.steps = [np.empty(0, STEP)]
        self.values, self.indices = [np.empty((2, 0), int)], [np.empty((2, 0), int)]
        self.sites: list[tuple[Prepared, Site]] = []  # the sites of all the launches so far
        self.launches: list[tuple[LogReader, np.ndarray]] = []  # each with the record of each step

    def finish(self) -> History:
        values, indices = np.hstack(self.values), np.hstack(self.indices)
        steps, scopes = np.concatenate(self.steps), partial(_scopes, self.launches)
        return History(steps, self.names, values, indices, partial(_column, self.sites), scopes)

    def add(self, kernel: Prepared, reader: LogReader, events: np.ndarray) -> None:
        """Add one launch. Each of its records becomes a step for each element that it moves."""
        log, before = reader.run.log, sum(map(len, self.steps))
        own_steps, own_records = self._variable_steps(reader)
        steps = np.concatenate([self._array_steps(reader, events), own_steps])
        records = np.concatenate([reader.records, own_records])
        in_time = np.argsort(reader.order[records], kind="stable")
        in_time = in_time[reader.order[records[in_time]] < reader.run.watched_records]
        steps, records = steps[in_time], records[in_time]
        self.launches.append((reader, records))
        steps["site"] = log["site"][records] + len(self.sites)
        steps["source"], steps["line"] = reader.places[log["site"][records]].T
        steps["group"] = log["group"][records] + (len(reader.trace.launches) << 20)
        steps["worker"] = (steps["group"] << 12) + log["thread"][records]
        self.steps.append(steps)

        scalars = np.array([x.scalar for x in reader.run.code.sites], int)
        links = _Linker(log["site"][records], steps["worker"] & 0xFFFFFFFF, records, scalars)
        for number, site in enumerate(reader.run.code.sites):
            for lane, operand, its_lane in site.value_from:
                self.values.append(links.between(number, lane, operand, its_lane) + before)
            for operand in site.index_from:
                self.indices.append(links.between(number, SAME_LANE, operand, 0) + before)
        self.sites += [(kernel, site) for site in reader.run.code.sites]

    def _array_steps(self, reader: LogReader, events: np.ndarray) -> np.ndarray:
        steps = np.zeros(len(events), STEP)
        steps["kind"], steps["holder"] = np.where(events["write"], WRITE, READ), events["array"]
        for name in ("outside", "index", "value"):
            steps[name] = events[name]
        steps["cell"] = cell_of(events["array"], events["index"])
        steps["event"] = np.arange(len(events)) + reader.before
        return steps

    def _variable_steps(self, reader: LogReader) -> tuple[np.ndarray, np.ndarray]:
        """Return the steps of the tests and the accesses to variables, and the record of each."""
        log, code = reader.run.log, reader.run.code
        kinds = {running.GET: READ, running.SET: WRITE, running.TEST: TEST}
        records = np.flatnonzero(np.isin(log["kind"], list(kinds)))
        # An instruction with no type of its own, such as memcpy, is taken to move elements.
        usual = reader.trace.arrays[0].dtype
        dtypes = [np.dtype("V8") if x.is_pointer else x.dtype or usual for x in code.sites]
        units = np.array([x.itemsize for x in dtypes], int)[log["site"]]
        counts = np.maximum(log["size"][records] // units[records], 1)
        of, lanes = expand(counts)
        records = records[of]
        rows, within = log[records], lanes * units[records]

        steps = np.zeros(len(records), STEP)
        for kind, own in kinds.items():
            steps["kind"][rows["kind"] == kind] = own
        self.names += [
            x for x in dict.fromkeys(x.name for x in code.variables) if x not in self.names
        ]
        holders = [-1 - self.names.index(x.name) for x in code.variables]
        steps["holder"] = np.array([*holders, UNNAMED])[rows["other"]]
        # A parameter's first value comes from the caller, so no line of the kernel is to blame.
        is_given = np.array([x.role == "parameter" for x in code.sites], bool)
        steps["holder"][is_given[rows["site"]]] = UNNAMED
        steps["index"] = (rows["offset"] + within) // units[records]
        # Threads take turns on one stack, so a variable's address alone does not say whose it is.
        owners = (rows["group"].astype(np.int64) << 10) + rows["thread"] + 1
        steps["cell"] = (
            rows["visit"].astype(np.uint32) + within - (owners * (rows["other"] >= 0) << 32)
        )
        steps["outside"] = rows["visit"] == 0
        steps["outside"] &= steps["kind"] != TEST
        steps["event"] = np.maximum(reader.steps[records] - 1, 0)
        steps["value"] = np.nan
        for dtype in {x for x in dtypes if x.kind != "V"}:
            same = np.array([x == dtype for x in dtypes])[rows["site"]]
            steps["value"][same] = reader.values_at((rows["value"] + within)[same], dtype)
        return steps, records


def _column(sites: list[tuple[Prepared, Site]], number: int) -> int:
    kernel, site = sites[number]
    return column_in_source(kernel, site.file, site.line, site.column)


def _scopes(launches: list[tuple[LogReader, np.ndarray]], steps: np.ndarray) -> list[Scope]:
    found: list[Scope] = []
    for reader, records in launches:
        own = records[steps[steps < len(records)]]
        steps = steps[steps >= len(records)] - len(records)
        watch = reader.watch(own)
        found += [watch[rank] for rank in own.argsort().argsort().tolist()]
    return found


class _Linker:
    """Finds, for each run of an instruction, the last run of one of its operands in that thread.

    `scalars` has, for each site, the negative number of the variable that it writes, or 0.
    """

    def __init__(
        self, sites: np.ndarray, threads: np.ndarray, records: np.ndarray, scalars: np.ndarray
    ) -> None:
        firsts = np.flatnonzero(np.diff(records, prepend=-1))  # the first step of each record
        counts, sites = np.diff(firsts, append=len(records)), sites[firsts]
        times = (threads[firsts] << 28) + firsts
        # A write to a scalar is listed twice: under its site, and under the scalar.
        twice = np.flatnonzero(scalars[sites])
        keys = np.concatenate([sites, scalars[sites[twice]]])
        order = np.concatenate([np.arange(len(sites)), twice])
        by_key = np.lexsort((times[order], keys))
        self.keys, order = keys[by_key], order[by_key]
        self.firsts, self.counts, self.times = firsts[order], counts[order], times[order]

    def between(self, site: int, lane: int, operand: int, its_lane: int) -> np.ndarray:
        """Return pairs of a step of `site` and the step of `operand` that it used."""
        own, other = (slice(*np.searchsorted(self.keys, [x, x + 1])) for x in (site, operand))
        times, others = self.times[own], self.times[other]
        if not (len(times) and len(others)):
            return np.empty((2, 0), int)
        latest, since = np.searchsorted(others, times) - 1, (times >> 28 << 28) - 1
        if operand >= 0:  # a load counts only if it ran for this run: `x ? y[i] : 0` may skip it
            since = np.maximum(since, np.concatenate([[-1], times[:-1]]))
        is_used = (latest >= 0) & (others[latest] > since)
        firsts, counts = self.firsts[own][is_used], self.counts[own][is_used]
        sources, widths = (x[other][latest[is_used]] for x in (self.firsts, self.counts))
        if lane != SAME_LANE:
            lanes = np.minimum(lane, counts - 1), np.minimum(its_lane, widths - 1)
            return np.array([firsts + lanes[0], sources + lanes[1]])
        of, within = expand(counts)
        its_lanes = within * widths[of] // counts[of] if its_lane == SAME_LANE else 0
        return np.array([firsts[of] + within, sources[of] + its_lanes])
