// The history of one cell: who wrote it, what it is a copy of, and the terms of its sum.

class CellHistory {
  // `actions` has go(moment), stepNumber(moment) and close().
  constructor(replay, [id, index], actions) {
    Object.assign(this, { replay, actions, cell: [id, index], array: replay.arrays[id] });
    const { m, values } = replay;
    this.accesses = range(0, replay.length).filter((at) => m.array[at] === id && m.index[at] === index && !m.outside[at]);
    // For an element of the result, `final` is its last write, even if that is still to come.
    this.final = id === replay.result ? this.accesses.findLast((at) => m.write[at]) : undefined;
    const node = this.final === undefined ? -1 : m.node[this.final];
    // The element's owner is the worker that computes it. Another launch may only copy it into place.
    const isComputed = node >= 0 && !values.source(node) && values.inputs[node];
    this.owner = isComputed ? values.moment[values.origin[node]] : this.final;
    this.termsOf = new Map();
  }

  show(box, [, now], state) {
    const { replay, actions } = this, { m, values } = replay, hadFocus = [...box.querySelectorAll("button")].indexOf(document.activeElement);
    const own = this.accesses.filter((at) => replay.reaches(at, now)), write = own.findLast((at) => m.write[at] && at <= now);
    const reads = own.filter((at) => !m.write[at] && at > (write ?? -1) && at <= now).length;
    const node = m.node[this.final ?? write] ?? -1, source = node < 0 ? "" : values.sourceOf([node]);
    if (!this.termsOf.has(node)) this.termsOf.set(node, node < 0 ? [] : values.terms(node));
    const terms = this.termsOf.get(node), done = terms.filter((term) => values.moment[term.node] <= now);

    box.replaceChildren();
    const head = add(box, "div", "head"), value = short(state.valueOf(...this.cell));
    add(head, "b", "", replay.element(this.array, this.cell[1]) + (value && ` = ${value}`));
    const said = [];
    if (source) said.push(`${write === undefined ? "will be " : ""}a copy of ${source}`);
    if (this.owner !== undefined && (replay.onDevice || replay.hasThreads)) said.push(`owned by ${workerName(replay, this.owner)}`);
    else if (write !== undefined && replay.onDevice) said.push(`written by ${itemName(replay, write)}`);
    if (terms.length) said.push(`${done.length} of ${count(terms.length, "term")} so far`);
    else said.push(`${count(reads, "read")} ${write === undefined ? "so far" : "since"}`);
    described(add(head, "span", "said", said.join(", ")), { "aria-live": "polite" });

    const link = (text, title, at) => at !== undefined && addButton(head, text, title, () => actions.go(at));
    link(`Written on line ${m.line[write]}`, "Go to the step that wrote it", write);
    if (write === undefined) link("Its write", "Go to the step that writes it", own.find((at) => m.write[at]));
    link("Next read", "Go to the next step that reads it", own.find((at) => !m.write[at] && at > now));
    addButton(head, "×", "Close the history (Escape)", actions.close);

    const list = add(box, "div", "terms");
    if (!terms.length) add(list, "span", "legend", addressSentence(replay, this.cell, state));
    if (done.length > 64) add(list, "span", "sign", "…");
    for (const term of done.slice(-64)) this.addTerm(list, term);
    if (done.length) addValue(add(list, "span", "sign", "→").parentNode, "span", [values.value[done.at(-1).node]], ["latest"]);
    list.scrollLeft = list.scrollWidth;
    if (hadFocus >= 0) (box.querySelectorAll("button")[hadFocus] ?? head.lastChild).focus({ preventScroll: true });
  }

  // Adds one term of the sum. "×" and "+" appear only where the numbers show that the kernel used them.
  addTerm(list, { node, factors, rest }) {
    const { values } = this.replay, numbers = factors.map((x) => values.value[x]);
    const sum = rest.reduce((total, x) => total + values.value[x], numbers.reduce((p, q) => p * q));
    const isProduct = Math.abs(sum - values.value[node]) <= 1e-3 * Math.abs(sum);
    if (list.children.length) add(list, "span", "sign", isProduct ? "+" : "then");
    const names = factors.length > 4 ? [...new Set(factors.map((x) => values.inputs[x]))].map((bits) => factors.filter((x) => values.inputs[x] === bits)) : factors.map((x) => [x]);
    const caption = names.map((nodes) => values.sourceOf(nodes) || values.placeOf(nodes)).join(" ");
    const button = addValue(list, "button", [0], [caption]);
    button.firstChild.textContent = factors.length > 4 ? short(values.value[node]) : numbers.map((x) => short(x)).join(isProduct ? " × " : ", ");
    Object.assign(button, { title: "Go to this term", onclick: () => this.actions.go(values.moment[node]) });
  }
}
