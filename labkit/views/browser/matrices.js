// Draws the arrays at one step.

const MARK = "#E0182D"; // the colour of the cells that a check's report names
const MARGIN = 3; // pixels round the picture, which leave room for the outlines

function threadColour(worker) {
  return ["#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#B8A900", "#7B5EA7", "#888888", "#8C510A"][worker % 8];
}

// The cells that a step is about, each an [array, index]: those that it moves, those that its
// statement also uses or that its values are copies of, and those of the result that it works on.
function cellsOf(replay, [first, last]) {
  const { m, values } = replay, moved = [], related = [], goals = [];
  for (let at = first; at <= last; at++) {
    if (m.array[at] >= 0) moved.push([m.array[at], m.index[at]]);
    related.push(values.source(m.node[at]));
  }
  for (const lane of m.user[first] < 0 ? [] : values.lanes(m.user[first])) {
    if (values.goal[lane] >= 0) goals.push([replay.result, values.goal[lane]]);
    for (const { node } of values.operandsOf(lane)) {
      (m.array[first] < 0 ? moved : related).push(values.source(node));
      if (values.holder[node] >= 0) related.push([values.holder[node], values.index[node]]);
    }
  }
  const inside = (cells) => cells.filter((cell) => cell && cell[1] >= 0 && cell[1] < replay.arrays[cell[0]].size);
  return { moved: inside(moved), related: inside(related), goals };
}

// For each operand, the indices that the block of work round a moment touches, directly or as copies.
function partsOf(replay, moment) {
  const { m, values } = replay, parts = new Map();
  let at = moment;
  while (at > 0 && m.block[at - 1] === m.block[moment]) at--;
  for (; at < replay.length && m.block[at] === m.block[moment]; at++) {
    if (m.array[at] < 0 || m.outside[at]) continue;
    const goal = m.user[at] < 0 ? -1 : values.goal[m.user[at]];
    for (const cell of [[m.array[at], m.index[at]], values.source(m.node[at]), goal >= 0 && [replay.result, goal]]) {
      if (cell) parts.set(cell[0], (parts.get(cell[0]) ?? new Set()).add(cell[1]));
    }
  }
  return parts;
}

class Matrices {
  constructor(parent, replay, onPoint, onClick) {
    this.replay = replay;
    this.surface = new Surface(parent, "matrices", onPoint, onClick);
    this.groups = replay.launches.map((_, launch) => gridsOf(replay, launch));
    described(this.surface.canvas, {
      tabindex: 0, role: "application",
      "aria-label": "The arrays. The arrow keys choose a cell, Page Down the next array, and Enter shows the cell's history",
    });
  }

  fit(narrow, wide, height) {
    this.layouts = this.groups.map((groups) => arrange(groups, narrow - 2 * MARGIN, wide - 2 * MARGIN, height - 2 * MARGIN));
    [this.width, this.height] = ["width", "height"].map((side) => Math.max(...this.layouts.map((x) => x[side])) + 2 * MARGIN);
  }

  // The cell that a key leads to: `down` rows, `across` columns or `arrays` arrays further on.
  neighbour([id, index], down, across, arrays) {
    const at = Math.max(0, this.shown.findIndex((grid) => grid.array.id === id));
    if (arrays || this.shown[at].array.id !== id) return [this.shown[(at + arrays + this.shown.length) % this.shown.length].array.id, 0];
    const grid = this.shown[at], [row, col] = grid.cellOf(index), within = (x, length) => Math.max(0, Math.min(length - 1, x));
    return [id, Math.min(grid.array.size - 1, grid.indexOf(within(row + down, grid.rows), within(col + across, grid.cols)))];
  }

  draw(step, state, pointed, chosen) {
    const { replay, surface } = this, { boxes, lens } = this.layouts[replay.m.launch[step[0]]];
    const cells = cellsOf(replay, step), block = replay.m.block[step[0]];
    if (this.block !== block) [this.block, this.parts, this.bounds] = [block, partsOf(replay, step[0]), new Map()];
    const latest = (grid) => state.contents(grid.array.id).latest;
    this.shown = boxes.map((box) => box.grids.reduce((p, q) => (latest(q) > latest(p) ? q : p)));
    const scene = { step, state, cells, pointed, chosen, inTiles: this.inTiles(state) };

    surface.begin(this.width, this.height);
    this.lit = [];
    boxes.forEach((box, i) => {
      const grid = this.shown[i], { array } = grid, width = surface.text(array.label, box.x + MARGIN, box.y + MARGIN + 6, { bold: true });
      const shape = `${array.shape.join(" × ")}${array.local ? `, ${replay.words.local}` : ""}`;
      const beside = boxes.filter((x) => x.x > box.x && Math.abs(x.y - box.y) < TITLE || (x.x > box.x && x.y < box.y && x.y + x.height > box.y));
      const room = Math.min(this.width, ...beside.map((x) => x.x), lens && lens.x > box.x ? lens.x : Infinity) - box.x - width - 12;
      if (5.2 * shape.length < room) surface.text(shape, box.x + MARGIN + width + 6, box.y + MARGIN + 7, { size: 10, faint: true });
      this.drawGrid(grid, box, [0, 0, grid.rows, grid.cols], scene);
    });
    if (lens) this.drawLens(lens, boxes, scene);
    surface.end();
    // For tests, and for the script that films the stepper.
    surface.canvas.dataset.lit = JSON.stringify(this.lit.slice(-64)); // the enlarged cells come last
    surface.canvas.dataset.grids = JSON.stringify(Object.fromEntries(boxes.map(({ label, x, y, w, h, rows, cols, font }) => [label, { x: x + MARGIN, y: y + MARGIN + TITLE, w, h, rows, cols, font }])));
  }

  // Returns, for each array, the elements that have a copy in a tile or a panel at this step.
  inTiles(state) {
    const { m, values } = this.replay, found = new Map();
    for (const { array } of this.shown.filter((grid) => grid.array.local || !this.replay.onDevice)) {
      for (const at of array.id === this.replay.result ? [] : state.contents(array.id).written) {
        const source = at < 0 ? null : values.source(m.node[at]);
        if (source) found.set(source[0], (found.get(source[0]) ?? new Set()).add(source[1]));
      }
    }
    return found;
  }

  // Enlarges the cell that the learner picked, or else the one that the step moves.
  drawLens(lens, boxes, scene) {
    const wanted = [scene.chosen, ...scene.cells.moved, ...scene.cells.related].filter(Boolean);
    const gridOfCell = ([id]) => this.shown.findIndex((grid, i) => grid.array.id === id && !boxes[i].font);
    const cell = wanted.find((x) => gridOfCell(x) >= 0);
    if (!cell) return;
    const grid = this.shown[gridOfCell(cell)], [row, col] = grid.cellOf(cell[1]);
    const [top, left] = [row - (row % lens.rows), Math.max(0, Math.min(col - (col % 4), grid.cols - lens.cols))];
    const corner = this.replay.element(grid.array, grid.indexOf(top, left));
    this.surface.text(`enlarged, from ${corner}`, lens.x + MARGIN, lens.y + MARGIN + 7, { size: 10, faint: true, room: lens.width });
    this.drawGrid({ ...grid, plane: Infinity }, lens, [top, left, Math.min(grid.rows, top + lens.rows), Math.min(grid.cols, left + lens.cols)], scene);
  }

  // Draws the cells from (top, left) up to (bottom, right), in `box`.
  drawGrid(grid, box, [top, left, bottom, right], { step: [first, last], state, cells, pointed, chosen, inTiles }) {
    const { replay, surface } = this, { array } = grid, { w, h, font } = box, { touched, written } = state.contents(array.id);
    const xOf = (col) => box.x + MARGIN + (col - left) * w;
    const yOf = (row) => box.y + MARGIN + TITLE + (row - top) * h + 4 * Math.floor(row / grid.plane);
    const own = (list) => new Set(list.filter((cell) => cell?.[0] === array.id).map((cell) => cell[1]));
    const [moved, related, copied] = [own(cells.moved), own(cells.related), inTiles.get(array.id)];
    const byThread = replay.hasThreads && array.id === replay.result, [gapX, gapY] = [w > 4 ? 1 : 0, h > 4 ? 1 : 0];

    const strengthOf = (index) => {
      if (moved.has(index)) return 0.8;
      if (Number.isNaN(state.valueOf(array.id, index))) return 0;
      if (related.has(index)) return 0.55;
      if (copied) return copied.has(index) ? 0.36 : 0.08;
      // Colour fades with the time since the last use, which leaves a trail.
      const age = (last - touched[index]) / (8 * (last - first + 3));
      return touched[index] < 0 ? 0.08 : byThread ? 0.45 : age > 3 ? 0.22 : 0.22 + 0.22 * Math.exp(-age);
    };
    for (let row = top; row < bottom; row++) {
      for (let col = left, end; col < right && grid.indexOf(row, col) < array.size; col = end) {
        const index = grid.indexOf(row, col), strength = strengthOf(index);
        // Cells with no gap between them are painted a run at a time, which is far quicker.
        for (end = col + 1; !gapX && !byThread && end < right && strengthOf(grid.indexOf(row, end)) === strength; ) end++;
        const colour = byThread && written[index] >= 0 ? threadColour(replay.m.worker[written[index]]) : array.colour;
        surface.paint(xOf(col), yOf(row), (end - col) * w - gapX, h - gapY, strength ? colour : null, strength);
      }
    }
    for (let row = top; row < bottom && font; row++) {
      for (let col = left; col < right && grid.indexOf(row, col) < array.size; col++) {
        const label = short(state.valueOf(array.id, grid.indexOf(row, col)), 2);
        surface.text(label, xOf(col) + (w - 1) / 2, yOf(row) + h / 2, { size: font, align: "center", room: w - 2 });
      }
    }

    const outline = (indices, style, grown = 0) => [...indices].map(grid.cellOf).forEach(([row, col]) => {
      if (row < top || row >= bottom || col < left || col >= right) return;
      const more = grown + (Math.min(w, h) < 4 ? 1 : 0);
      surface.outline(xOf(col) - more, yOf(row) - more, w - gapX + 2 * more, h - gapY + 2 * more, style);
      if (indices === moved) this.lit.push([xOf(col) + w / 2, yOf(row) + h / 2, font]);
    });
    const part = box.grids && ["A", "B", "C"].includes(array.name) && this.boundsOf(grid);
    if (part) {
      const [x, y] = [xOf(part[1]), yOf(part[0])], colour = byThread ? threadColour(replay.m.worker[first]) : array.colour;
      surface.outline(x - 1, y - 1, xOf(part[3]) + w - gapX - x + 2, yOf(part[2]) + h - gapY - y + 2, { colour });
    }
    outline(own(cells.goals), { dashed: true, thickness: 1 });
    outline(moved, { thickness: Math.min(w, h) < 8 ? 1 : 2 });
    outline(own(replay.marked), { colour: MARK }, 2);
    outline(own([chosen]), { colour: "#9D4EDD", thickness: 3 }, 1);
    outline(own([pointed]), { dashed: true }, 1);
    surface.area(xOf(left), yOf(top), (right - left) * w, yOf(bottom - 1) + h - yOf(top), (x, y) => {
      const row = range(top, bottom).findLast((row) => yOf(row) - yOf(top) <= y), index = grid.indexOf(row, left + Math.floor(x / w));
      return index < array.size ? [array.id, index] : null;
    });
  }

  // The first and last row and column of the present block's part.
  boundsOf(grid) {
    const { id } = grid.array;
    if (!this.bounds.has(id) && this.parts.has(id)) {
      const wider = ([top, left, bottom, right], [row, col]) => [Math.min(top, row), Math.min(left, col), Math.max(bottom, row), Math.max(right, col)];
      this.bounds.set(id, [...this.parts.get(id)].map(grid.cellOf).reduce(wider, [Infinity, Infinity, 0, 0]));
    }
    return this.bounds.get(id);
  }
}
