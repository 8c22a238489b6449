// A trace in the browser: where it can stop, and what memory and the variables hold there.
// `m` has a column for each field of the moments, which steps.py explains.

class Replay {
  constructor(scene) {
    Object.assign(this, scene);
    const unpack = (value) => {
      if (!value.bytes) return value;
      const { buffer, byteOffset, byteLength } = value.bytes;
      return new globalThis[value.kind](buffer.slice(byteOffset, byteOffset + byteLength));
    };
    const unpackAll = (table) => Object.fromEntries(Object.entries(table).map(([name, x]) => [name, unpack(x)]));
    [this.m, this.scopes] = [unpackAll(scene.moments), unpackAll(scene.scopes)];
    this.arrays = scene.arrays.map((array, id) => ({ ...array, id, initial: unpack(array.initial), size: array.shape.reduce((p, q) => p * q, 1) }));
    this.length = this.m.line.length;
    this.values = new Values(this, unpackAll(scene.nodes));
    this.hasThreads = !this.onDevice && this.m.worker.some((worker) => worker > 0);
    // Variables are listed in the order in which the source names them, so that each keeps its place.
    const code = this.sources.flatMap(({ lines }) => lines.flat()).filter(([style]) => !style);
    this.order = new Map([...new Set(code.flatMap(([, text]) => text.split(/[^\p{L}\p{N}_]+/u)))].map((name, i) => [name, i]));
  }

  sameWorker(at, other) {
    const { launch, group, worker } = this.m;
    return worker[at] === worker[other] && group[at] === group[other] && launch[at] === launch[other];
  }

  // The [first, last] moments of each step: of whole warps, or of the worker of the moment `followed`.
  steps(followed) {
    const { request, leads } = this.m, found = [];
    for (let at = 0; at < this.length; at++) {
      if (followed === null ? !leads[at] : !this.sameWorker(at, followed)) continue;
      const step = found.at(-1);
      if (step && request[step[1]] === request[at]) step[1] = at;
      else found.push([at, at]);
    }
    return found;
  }

  // Says whether the access `at` touches memory that the moment `now` sees. Local memory is one group's own.
  reaches(at, now) {
    const { array, outside, group, launch } = this.m;
    return array[at] >= 0 && !outside[at] && (!this.arrays[array[at]].local || (group[at] === group[now] && launch[at] === launch[now]));
  }

  // Returns the state after the moment `last`. Playing from the start is quick, so going back needs no undo.
  stateAt(last) {
    const m = this.m, totals = { reads: 0, writes: 0, hits: 0, misses: 0, sectors: 0, conflicts: 0 };
    const lastUse = new Int32Array(this.lines).fill(-1), memory = [];
    const contents = (id) => (memory[id] ??= {
      touched: new Int32Array(this.arrays[id].size).fill(-1), // the moment of each element's last access,
      written: new Int32Array(this.arrays[id].size).fill(-1), // and of its last write
      latest: -1,
    });
    for (let at = 0; at <= last; at++) {
      if (m.array[at] < 0) continue;
      const array = this.arrays[m.array[at]], index = m.index[at];
      if (array.local) {
        totals.conflicts += m.cost[at];
      } else {
        totals.sectors += m.cost[at];
        totals.writes += m.write[at];
        totals.reads += 1 - m.write[at];
      }
      if (!this.reaches(at, last)) continue;
      if (!array.local) {
        totals.hits += m.hit[at];
        totals.misses += 1 - m.hit[at];
        lastUse[array.firstLine + Math.floor(index / array.perLine)] = at;
      }
      const held = contents(array.id);
      held.latest = held.touched[index] = at;
      if (m.write[at]) held.written[index] = at;
    }
    const valueOf = (id, index) => {
      const at = contents(id).written[index];
      return at < 0 ? this.arrays[id].initial[index] : m.value[at];
    };
    return { contents, valueOf, totals, cached: this.onDevice ? new Set() : this.resident(lastUse) };
  }

  // Returns the lines in the cache. Under LRU, each set holds the lines that it saw most recently.
  resident(lastUse) {
    const [size, line, ways] = this.cache, sets = size / line / ways, filled = new Map();
    const used = [...lastUse.keys()].filter((n) => lastUse[n] >= 0).sort((p, q) => lastUse[q] - lastUse[p]);
    return new Set(used.filter((n) => filled.set(n % sets, (filled.get(n % sets) || 0) + 1).get(n % sets) <= ways));
  }

  // The counters, from the outermost loop in, and all variables. Each is a [name, value].
  scopeAt(at) {
    const { starts, counters, entries, pairs } = this.scopes, scope = this.m.scope[at];
    const all = Array.from(entries.subarray(starts[scope], starts[scope + 1]), (entry) => pairs[entry]);
    return { counters: all.slice(0, counters[scope]), variables: all.slice(counters[scope]) };
  }

  // Returns the last moment of the same worker's previous step, or -1.
  before(at) {
    const { request, group } = this.m;
    for (let other = at - 1; other >= 0 && group[other] === group[at]; other--) {
      if (this.sameWorker(at, other) && request[other] !== request[at]) return other;
    }
    return -1;
  }

  // An element's index along each axis of its array.
  position(array, index) {
    return array.columnMajor ? place(index, array.shape) : place(index, [...array.shape].reverse()).reverse();
  }

  element(array, index) {
    if (index < 0 || index >= array.size) return `${array.label}[${index}]`;
    return array.shape.length ? `${array.label}[${this.position(array, index).join(", ")}]` : array.label;
  }

  // Several elements as a slice, such as B[2, 0:4], if they make one.
  elements(array, indices) {
    const distinct = [...new Set(indices)].sort((p, q) => p - q);
    if (distinct.length === 1) return this.element(array, distinct[0]);
    const positions = distinct.map((index) => this.position(array, index));
    const spans = array.shape.map((_, axis) => positions.reduce(([low, high], p) => [Math.min(low, p[axis]), Math.max(high, p[axis])], [Infinity, 0]));
    if (spans.reduce((size, [low, high]) => size * (high - low + 1), 1) !== distinct.length) {
      return `${this.element(array, distinct[0])} … ${this.element(array, distinct.at(-1))}`;
    }
    return `${array.label}[${spans.map(([low, high]) => (low < high ? `${low}:${high + 1}` : low)).join(", ")}]`;
  }
}

// The position of number `n` in a block of these sizes, with the first axis fastest.
function place(n, sizes) {
  return sizes.map((size) => {
    const position = n % size;
    n = Math.floor(n / size);
    return position;
  });
}
