// The stepper's controls, and how its parts fit the window. The whole trace is here, so no step
// waits for Python.

class Stepper {
  // `kept` outlives this stepper, when a slider brings a new trace.
  constructor(el, scene, kept, signal) {
    const replay = (this.replay = new Replay(scene));
    const root = (this.root = add(el, "div", "labkit labkit-stepper"));
    if (!replay.length) return void add(root, "div", "sentence", "The kernel touched no memory.");
    described(root, { role: "application", "aria-label": `Stepper for ${replay.kernel}. The arrow keys step, and space plays` });
    Object.assign(this, { kept, followed: null, steps: replay.steps(null), timer: null, pointed: null, history: null });
    this.at = this.opening = this.stepOf(replay.start);

    this.addControls();
    if (replay.remark) add(root, "div", "legend", replay.remark);
    const main = (this.main = add(root, "div", "main")), code = (this.code = add(main, "div", "code"));
    this.source = new SourceView(code, replay, (file, line) => this.runTo(file, line));
    this.variables = described(add(code, "div", "variables"), { role: "group", "aria-label": "Variables", tabindex: 0 });
    const point = (cell) => String(cell) === String(this.pointed) || ((this.pointed = cell), this.draw());
    this.matrices = new Matrices(main, replay, point, (cell) => this.choose(cell));
    this.sentence = add(root, "div", "sentence");
    const foot = add(root, "div", "foot");
    this.past = described(add(foot, "div", "history"), { role: "group", "aria-label": "The cell's history" });
    this.strip = new Surface(foot, "memory", point, (cell) => this.choose(cell));
    described(this.strip.canvas, { role: "img", "aria-label": "Memory. The sentence above says what this step moves" });
    this.totals = add(foot, "div", "totals");
    this.address = described(add(foot, "div", "address"), { "aria-live": "polite" });
    this.matrices.surface.canvas.onblur = () => point(null);

    takeKeys(root, (focused) => this.keysAt(focused), signal);
    signal.addEventListener("abort", () => clearInterval(this.timer));
    onRestyle(root, () => this.fit(), signal);
    this.play(false);
    this.fit();
  }

  addControls() {
    const { replay, root } = this, m = replay.m;
    const next = (test) => () => {
      const found = this.steps.findIndex(([first], i) => i > this.at && test(first, i));
      this.go(found < 0 ? this.steps.length - 1 : found);
    };
    this.actions = {
      Home: ["|◀", "To the start (Home)", () => this.go(0)],
      ArrowLeft: ["◀", "Step back (←)", () => this.go(this.at - 1)],
      " ": ["Play", "Play or pause (space)", () => this.play(!this.timer)],
      ArrowRight: ["▶", "Step forward (→)", () => this.go(this.at + 1)],
      End: ["▶|", "To the end (End)", () => this.go(this.steps.length - 1)],
      n: ["Next result", "To the next element written (n)", next((at) => m.write[at] && m.array[at] === replay.result)],
      b: ["barrier", "Past the next barrier (b)", next((_, step) => this.isPastBarrier(step))],
      l: ["this line", "To the next step on this line (l)", () => this.runTo(m.source[this.steps[this.at][0]], m.line[this.steps[this.at][0]])],
    };
    const bar = add(root, "div", "bar");
    this.buttons = Object.fromEntries(Object.entries(this.actions).map(([key, action]) => [key, addButton(bar, ...action)]));
    if (!m.phase.some((phase) => phase !== m.phase[0])) {
      this.buttons.b.remove();
      this.actions.b[2] = () => {}; // the key is still taken, or JupyterLab would add a cell
    }
    const speeds = [1, 4, 15, 60, 600].map((n) => [n, `${count(n, "step")}/s`]);
    this.menus = add(bar, "span", "menus");
    const speed = addMenu(this.menus, "Speed", speeds, () => ((this.kept.speed = +speed.value), this.play(!!this.timer)));
    speed.value = this.kept.speed;
    if (replay.onDevice) {
      const items = new Map();
      for (let at = 0; at < replay.length && items.size < 1024; at++) {
        const key = `${m.launch[at]} ${m.group[at]} ${m.worker[at]}`;
        if (!items.has(key)) items.set(key, [at, capital(workerName(replay, at))]);
      }
      this.menu = addMenu(this.menus, "Follow", [["", "Whole warps"], ...items.values()], () => this.follow(this.menu.value ? +this.menu.value : null));
    }
    this.scrub = described(add(bar, "input"), { type: "range", title: "Step", "aria-label": "Step" });
    this.scrub.oninput = () => this.go(+this.scrub.value);
    this.position = add(bar, "span", "position");
    this.counters = described(add(root, "div", "counters"), { role: "status", "aria-label": "Loop counters" });
  }

  keysAt(focused) {
    const keys = Object.fromEntries(Object.entries(this.actions).map(([key, [, , action]]) => [key, action]));
    if (this.history) keys.Escape = () => this.choose(null);
    if (focused === this.source.box) return { ...keys, ...this.source.keys };
    if (focused !== this.matrices.surface.canvas) return keys;
    const here = () => this.pointed ?? this.history?.cell ?? cellsOf(this.replay, this.steps[this.at]).moved[0] ?? [this.replay.result, 0];
    const move = (...by) => () => ((this.pointed = this.matrices.neighbour(here(), ...by)), this.draw());
    return {
      ...keys, ArrowUp: move(-1, 0, 0), ArrowDown: move(1, 0, 0), ArrowLeft: move(0, -1, 0), ArrowRight: move(0, 1, 0),
      PageUp: move(0, 0, -1), PageDown: move(0, 0, 1), Enter: () => this.choose(here()),
    };
  }

  // Moving

  stepOf(moment) {
    return Math.max(0, this.steps.findLastIndex(([first]) => first <= moment));
  }

  isPastBarrier(step) {
    const { phase, group, launch, array } = this.replay.m, [at] = this.steps[step];
    while (step > 0 && array[this.steps[step - 1][0]] < 0) step--;
    const [before] = this.steps[step - 1] ?? [at];
    return array[at] >= 0 && phase[at] > phase[before] && group[at] === group[before] && launch[at] === launch[before];
  }

  go(step) {
    this.at = Math.max(0, Math.min(this.steps.length - 1, step));
    if (this.at === this.steps.length - 1) this.play(false);
    this.draw();
  }

  // Goes to the next step on this line, or on the first line below it that has any. It starts again
  // from the beginning if none is left.
  runTo(file, wanted) {
    const { source, line } = this.replay.m, inFile = range(0, this.steps.length).filter((i) => source[this.steps[i][0]] === file);
    const lineOf = (i) => line[this.steps[i][0]];
    const nearest = inFile.reduce((best, i) => (lineOf(i) >= wanted ? Math.min(best, lineOf(i)) : best), Infinity);
    const found = inFile.filter((i) => lineOf(i) === nearest);
    if (found.length) this.go(found.find((i) => i > this.at) ?? found[0]);
  }

  play(on) {
    clearInterval(this.timer);
    const { speed } = this.kept;
    this.timer = on ? setInterval(() => this.go(this.at + Math.ceil(speed / 60)), 1000 / Math.min(60, speed)) : null;
    this.buttons[" "].textContent = on ? "Pause" : "Play";
    for (const part of [this.sentence, this.counters, this.source.arithmetic]) part.setAttribute("aria-live", on ? "off" : "polite");
    if (on && this.at === this.steps.length - 1) this.go(0);
  }

  // Follows the worker of the moment `worker`, or whole warps if that is null, from the step nearest to `moment`.
  follow(worker, moment = this.steps[this.at][1]) {
    const { replay, menu } = this, isListed = (option) => option.value && replay.sameWorker(+option.value, worker);
    if (worker !== null && ![...menu.options].some(isListed)) add(menu, "option", "", capital(workerName(replay, worker))).value = worker;
    menu.value = worker === null ? "" : [...menu.options].find(isListed).value;
    [this.followed, this.steps, this.opening] = [worker, replay.steps(worker), -1];
    this.go(this.stepOf(moment));
  }

  // Shows a cell's history, or with null closes it.
  choose(cell) {
    const { replay } = this, wasFollowing = this.history && this.followed !== null && this.followed === this.history.owner;
    const go = (at) => (this.followed === null || replay.sameWorker(at, this.followed) ? this.go(this.stepOf(at)) : this.follow(at, at));
    this.history = cell && new CellHistory(replay, cell, { go, close: () => this.choose(null) });
    this.root.focus({ preventScroll: true }); // so the arrow keys step again
    if (replay.onDevice && this.history?.owner !== undefined) this.follow(this.history.owner);
    else if (wasFollowing && !cell) this.follow(null);
    else this.draw();
  }

  // Drawing

  // The source and the arrays get the height that the window has left: side by side, or in a
  // narrow space one above the other.
  fit() {
    const { root, main, code } = this, width = root.clientWidth - 8 > 0 ? root.clientWidth - 8 : 840, isNarrow = width < 640;
    root.classList.toggle("narrow", isNarrow);
    this.buttons.n.textContent = isNarrow ? "result" : "Next result";
    if (isNarrow) root.append(this.menus);
    else this.scrub.before(this.menus);
    for (const box of [main, this.variables, this.counters, this.source.box]) box.style.minHeight = "";
    const view = root.closest(".labkit-panel") ?? root.closest(".labkit-comparison") ?? root;
    const above = root.getBoundingClientRect().top - view.getBoundingClientRect().top;
    const frame = root.closest(".jp-WindowedPanel-outer, .jp-Notebook")?.clientHeight ?? window.innerHeight - 24;
    const around = root.offsetHeight ? root.offsetHeight - main.offsetHeight : 170;
    const height = Math.max(isNarrow ? 356 : 300, Math.min(isNarrow ? 560 : 520, frame - 14 - above - around));
    const forCode = Math.max(118, Math.round(0.3 * height));
    if (isNarrow) this.matrices.fit(width, width, height - forCode);
    else this.matrices.fit(0.46 * width, 0.56 * width, height);
    main.style.maxHeight = isNarrow ? "" : `${Math.max(height, this.matrices.height)}px`;
    this.source.tallest = null;
    code.style.minHeight = isNarrow ? `${Math.max(forCode, Math.min(220, height - this.matrices.height))}px` : "";
    this.width = width;
    this.draw();
  }

  draw() {
    const { replay, at, steps, history } = this, step = steps[at], state = replay.stateAt(step[1]);
    Object.assign(this.scrub, { max: steps.length - 1, value: at });
    this.position.textContent = `${(at + 1).toLocaleString("en")} / ${steps.length.toLocaleString("en")}`;
    this.sentence.textContent = stepSentence(replay, step, replay.onDevice && this.isPastBarrier(at), this.followed !== null);
    this.totals.textContent = totalsSentence(replay, state.totals);
    this.address.textContent = this.pointed ? addressSentence(replay, this.pointed, state) : "Click a line to run to it, or a cell for its history.";
    this.root.classList.toggle("pointing", !!this.pointed);
    this.root.classList.toggle("chosen", !!history);
    showVariables(replay, step[0], this.counters, this.variables);
    if (history) history.show(this.past, step, state);
    else drawMemory(this.strip, this.width, replay, step, state, this.pointed);
    this.matrices.draw(step, state, this.pointed, history?.cell);
    keepHeight(this.counters);
    if (this.variables.offsetHeight < 100) keepHeight(this.variables);
    // A barrier or an assignment is no step, so the report's line may not be the opening step's.
    this.source.show(step, at === this.opening ? replay.blamed : null);
    keepHeight(this.main);
  }
}
