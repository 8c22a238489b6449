// The highlighted source, with the present line and its arithmetic in view.

class SourceView {
  // `onChoose(file, line)` is called for a click, or for Enter.
  constructor(parent, replay, onChoose) {
    Object.assign(this, { replay, onChoose, file: -1, cursor: 0, prefix: `labkit-${Math.random().toString(36).slice(2)}` });
    this.box = described(add(parent, "div", "source"), {
      tabindex: 0, role: "listbox", "aria-label": "Source. Up and down choose a line, and Enter runs to it",
    });
    this.arithmetic = described(add(this.box, "div", "arithmetic"), { role: "note", "aria-live": "polite" });
    this.stops = replay.sources.map(() => new Set()); // the lines that have steps
    replay.m.line.forEach((line, at) => this.stops[replay.m.source[at]]?.add(line));
    this.keys = {
      ArrowUp: () => this.moveCursor(-1),
      ArrowDown: () => this.moveCursor(1),
      Enter: () => onChoose(this.file, this.cursor),
    };
  }

  open(file) {
    const { sources, blamed } = this.replay;
    this.file = file;
    this.box.replaceChildren();
    if (sources.length > 1) add(this.box, "div", "file", sources[file].name);
    this.lines = (sources[file]?.lines ?? []).map((pieces, i) => {
      const line = described(add(this.box, "div", "line"), { role: "option", id: `${this.prefix}-${i + 1}`, "data-line": i + 1 });
      line.classList.toggle("stop", this.stops[file].has(i + 1));
      line.classList.toggle("blamed", blamed?.[0] === file && blamed[1] === i + 1);
      line.onclick = () => document.getSelection().isCollapsed && this.onChoose(file, i + 1);
      // Half the indentation is enough to see, and leaves room for the rest.
      const indent = pieces.map(([, text]) => text).join("").match(/^\s*/)[0].replaceAll("\t", "    ").length;
      const code = add(line, "code");
      code.style.paddingLeft = `${Math.min(indent / 2, 16) + 2}ch`;
      for (const [style, text] of pieces) add(code, "span", style, code.textContent ? text : text.trimStart());
      return line;
    });
  }

  // `mark` is a [file, line] to show in place of the step's own.
  show(step, mark) {
    const { source, line } = this.replay.m, own = [source[step[0]], line[step[0]]], [file, number] = mark ?? own;
    if (file !== this.file) this.open(file);
    this.lit?.classList.remove("lit");
    this.lit?.removeAttribute("aria-selected");
    this.lit = this.lines[number - 1];
    const last = showArithmetic(this.arithmetic, this.replay, step);
    if (!this.lit) return this.box.append(this.arithmetic); // a kernel whose text is not known
    described(this.lit, { "aria-selected": true }).classList.add("lit");
    const isOwn = file === own[0] && number === own[1];
    if (isOwn) (this.lines[last - 1] ?? this.lit).after(this.arithmetic);
    else this.arithmetic.remove();
    this.setCursor(number);
    const end = isOwn ? this.arithmetic : this.lit; // the box grows rather than hide either
    this.tallest = Math.max(this.tallest ?? 84, end.offsetTop + end.offsetHeight - this.lit.offsetTop + 2);
    this.box.style.minHeight = `${this.tallest}px`;
    this.reveal(this.lit, end);
  }

  moveCursor(by) {
    const stops = [...this.stops[this.file]].sort((p, q) => by * (p - q));
    this.setCursor(stops.find((line) => by * (line - this.cursor) > 0) ?? this.cursor);
    this.reveal(this.lines[this.cursor - 1], this.lines[this.cursor - 1]);
  }

  setCursor(number) {
    this.box.querySelector(".cursor")?.classList.remove("cursor");
    this.cursor = number;
    this.lines[number - 1]?.classList.add("cursor");
    described(this.box, { "aria-activedescendant": `${this.prefix}-${number}` });
  }

  // Scrolls the elements from `first` to `last` to the middle, unless they are in view already.
  reveal(first, last) {
    const box = this.box, [top, bottom] = [first.offsetTop, last.offsetTop + last.offsetHeight];
    const spare = Math.max(0, box.clientHeight - (bottom - top)), margin = Math.min(16, spare / 2);
    if (top - margin < box.scrollTop || bottom + margin > box.scrollTop + box.clientHeight) box.scrollTop = top - spare / 2;
  }
}
