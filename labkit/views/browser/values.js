// Where each value comes from, and where it goes. A node is one value in one place, as in flow.py.

class Values {
  constructor(replay, nodes) {
    Object.assign(this, nodes, { replay, length: nodes.value.length });
    this.origin = new Int32Array(this.length); // the first node of a chain of copies
    this.inputs = new Int32Array(this.length); // a bit for each array whose first contents it depends on
    for (let node = 0; node < this.length; node++) {
      const holder = this.holder[node];
      if (this.statement[node] < 0) this.inputs[node] = 1 << (holder < 0 ? 30 : holder % 30);
      let [data, copied] = [0, -1];
      for (let at = this.starts[node]; at < this.starts[node + 1]; at++) {
        const operand = this.operand[at];
        this.inputs[node] |= this.inputs[operand];
        if (this.inputs[operand]) [data, copied] = [data + 1, operand];
      }
      // A sum's first term is no copy, even if the sum began at 0.
      const isCopy = data === 1 && Object.is(this.value[copied], this.value[node]) && !this.updates(node);
      this.origin[node] = isCopy ? this.origin[copied] : node;
    }

    this.goal = new Int32Array(this.length).fill(-1); // the element of the result that it is part of. -2: several
    for (let node = this.length - 1; node >= 0; node--) {
      if (this.holder[node] === replay.result) this.goal[node] = this.index[node];
      for (let at = this.starts[node]; at < this.starts[node + 1] && this.goal[node] !== -1; at++) {
        const known = this.goal[this.operand[at]];
        this.goal[this.operand[at]] = known === -1 || known === this.goal[node] ? this.goal[node] : -2;
      }
    }
  }

  operandsOf(node) {
    return range(this.starts[node], this.starts[node + 1]).map((at) => ({ node: this.operand[at], use: this.use[at] }));
  }

  updates(node) {
    for (let at = this.starts[node]; at < this.starts[node + 1]; at++) {
      const operand = this.operand[at];
      if (this.holder[operand] === this.holder[node] && this.index[operand] === this.index[node]) return true;
    }
    return false;
  }

  // The nodes that one instruction wrote together with this one: the lanes of a vector.
  lanes(node) {
    let [first, end] = [node, node + 1];
    while (!this.isFirst[first]) first--;
    while (end < this.length && !this.isFirst[end]) end++;
    return range(first, end);
  }

  // Returns the [array, index] of the input's element that `node` is a copy of, or null.
  source(node) {
    const origin = node < 0 ? -1 : this.origin[node];
    return origin >= 0 && this.statement[origin] < 0 && this.holder[origin] >= 0 ? [this.holder[origin], this.index[origin]] : null;
  }

  // Where these nodes are: elements of one array, or a variable.
  placeOf(nodes) {
    const holder = this.holder[nodes[0]];
    if (holder < 0) return this.replay.names[-1 - holder];
    return this.replay.elements(this.replay.arrays[holder], nodes.filter((x) => this.holder[x] === holder).map((x) => this.index[x]));
  }

  // The elements that these nodes are copies of. A lane of padding is a copy of none.
  sourceOf(nodes) {
    const copies = nodes.filter((node) => this.source(node));
    return copies.length ? this.placeOf(copies.map((node) => this.origin[node])) : "";
  }

  // The computations that put inputs into `last`, in the order of time: { node, factors, rest }.
  // A factor is an operand that comes from one input alone, and the rest are earlier sums.
  terms(last) {
    const several = (bits) => (bits & (bits - 1)) !== 0, isProduct = several(this.inputs[last]);
    const isFactor = (node) => this.inputs[node] && !several(this.inputs[node]) && (isProduct || this.statement[this.origin[node]] < 0);
    const found = [], seen = new Set([this.origin[last]]);
    for (const node of seen) {
      const operands = this.operandsOf(node).map((x) => x.node), factors = operands.filter(isFactor);
      const rest = operands.filter((x) => !factors.includes(x));
      if (factors.length) found.push({ node, factors: factors.sort((p, q) => this.inputs[p] - this.inputs[q]), rest });
      for (const operand of rest) seen.add(this.origin[operand]);
    }
    return found.sort((p, q) => this.moment[p.node] - this.moment[q.node] || p.node - q.node);
  }
}
