// A trace in the browser: where it can stop, what memory holds there, and how to say so.

const COLUMNS = { Int32Array, Float64Array };

class Replay {
  constructor(scene) {
    Object.assign(this, scene);
    const column = ({ kind, bytes }) =>
      new COLUMNS[kind](bytes.buffer.slice(bytes.byteOffset, bytes.byteOffset + bytes.byteLength));
    this.e = Object.fromEntries(Object.entries(scene.columns).map(([name, c]) => [name, column(c)]));
    this.arrays = scene.arrays.map((array) => ({ ...array, initial: column(array.initial) }));
    this.length = this.e.line.length;
  }

  // The [first, last] accesses of each step: of every request, or of one work-item's part in it.
  steps(item) {
    const { request, worker, group } = this.e, found = [];
    for (let at = 0; at < this.length; at++) {
      if (item && (group[at] !== item.group || worker[at] !== item.worker)) continue;
      const step = found[found.length - 1];
      if (step && request[step[1]] === request[at]) step[1] = at;
      else found.push([at, at]);
    }
    return found;
  }

  // Playing from the start is quick, so going back needs no undo.
  stateAt(last) {
    const e = this.e, totals = { reads: 0, writes: 0, hits: 0, misses: 0, sectors: 0, conflicts: 0 };
    const lastUse = new Int32Array(this.lines).fill(-1);
    const memory = this.arrays.map(({ initial }) => ({
      values: initial.slice(),
      touched: new Int32Array(initial.length).fill(-1),
      writer: new Int32Array(initial.length).fill(-1),
      latest: -1,
    }));
    const { cost, write, hit, outside, group } = e;
    for (let at = 0; at <= last; at++) {
      const array = this.arrays[e.array[at]], held = memory[e.array[at]], index = e.index[at];
      if (array.local) {
        totals.conflicts += cost[at];
        if (outside[at] || group[at] !== group[last]) continue;
      } else {
        totals.sectors += cost[at];
        totals.writes += write[at];
        totals.reads += 1 - write[at];
        if (outside[at]) continue;
        totals.hits += hit[at];
        totals.misses += 1 - hit[at];
        lastUse[array.firstLine + Math.floor(index / array.perLine)] = at;
      }
      held.latest = held.touched[index] = at;
      if (write[at]) {
        held.values[index] = e.value[at];
        held.writer[index] = e.worker[at];
      }
    }
    return { memory, totals, cached: this.opencl ? new Set() : this.resident(lastUse) };
  }

  // Under LRU, each set holds the lines that it saw most recently.
  resident(lastUse) {
    const [size, line, ways] = this.cache, sets = size / line / ways, filled = new Map();
    const used = [...lastUse.keys()].filter((n) => lastUse[n] >= 0).sort((p, q) => lastUse[q] - lastUse[p]);
    return new Set(used.filter((n) => filled.set(n % sets, (filled.get(n % sets) || 0) + 1).get(n % sets) <= ways));
  }

  variablesAt(at) {
    const { scope, scopeStarts, scopeEntries } = this.e;
    const entries = scopeEntries.subarray(scopeStarts[scope[at]], scopeStarts[scope[at] + 1]);
    return Array.from(entries, (entry) => this.variables[entry]);
  }

  element(array, index) {
    if (index < 0 || index >= array.initial.length) return `${array.label}[${index}]`;
    if (!array.shape.length) return array.label;
    const axes = array.columnMajor ? array.shape : [...array.shape].reverse();
    const position = place(index, axes);
    return `${array.label}[${(array.columnMajor ? position : position.reverse()).join(", ")}]`;
  }

  who(at, alone) {
    const e = this.e, { group, groups } = this.launches[e.launch[at]];
    if (!this.opencl) return this.workers > 1 ? `Thread ${e.worker[at]}` : "The kernel";
    const within = `of ${this.words.group.replace("work-", "")} (${place(e.group[at], groups).join(", ")})`;
    const item = this.words.item[0].toUpperCase() + this.words.item.slice(1);
    if (alone) return `${item} (${place(e.worker[at], group).join(", ")}) ${within}`;
    return `Warp ${e.worker[at] >> 5} ${within}`;
  }

  sentence([first, last], before, alone) {
    const e = this.e, array = this.arrays[e.array[first]], n = last - first + 1;
    const name = (at) => this.element(array, e.index[at]);
    const barrier = this.opencl && before && e.phase[first] > e.phase[before[0]] && e.launch[first] === e.launch[before[0]];
    const start = `${this.who(first, alone)}${barrier ? ", past a barrier," : ""} ${e.write[first] ? "writes" : "reads"}`;
    const over = (test) => Array.from({ length: n }, (_, i) => first + i).filter(test);
    const outside = over((at) => e.outside[at]);
    if (outside.length) {
      const at = outside[0], lands = e.index[at] >= 0 && e.index[at] < array.initial.length;
      if (lands) return `${start} ${array.label} with an index out of bounds, at the address of ${name(at)}.`;
      return `${start} ${name(at)}, which is out of bounds.`;
    }

    const indices = e.index.slice(first, last + 1).sort(), distinct = new Set(indices).size;
    const ends = [0, -1].map((end) => this.element(array, indices.at(end)));
    let what = `${count(distinct, "element")} at once, from ${ends[0]} to ${ends[1]}`;
    if (distinct === 1) {
      const value = short(e.value[first]);
      what = value ? `${name(first)} = ${value}` : `${name(first)}, which holds no number`;
    }
    if (!this.opencl) {
      const misses = over((at) => !e.hit[at]).length;
      const cost = misses > 1 ? `${misses} misses, so ${misses} lines are` : "a miss, so its whole line is";
      return `${start} ${what}: ${misses ? `${cost} fetched` : "a hit, as it is in the cache"}.`;
    }
    if (alone) return `${start} ${what}, in ${array.local ? this.words.local : "global"} memory.`;
    const cost = e.cost[first];
    if (array.local) {
      return `${start} ${what}: ${cost ? `a bank conflict, which costs ${count(cost, "extra pass", "extra passes")}` : "no bank conflict"}.`;
    }
    return `${start} ${what}: ${count(cost, "sector")}, so ${32 * cost} bytes move for the ${distinct * array.itemsize} it needs.`;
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
