// Two grids, and links between their cells. Pointing at either end of a link lights both.

function render({ model, el }) {
  const { grids, links, notes, colour, legend } = model.get("scene");
  const root = add(el, "div", "labkit labkit-layout");
  const sentence = add(root, "div", "sentence");
  const surface = new Surface(root, draw);
  add(root, "div", "legend", legend);

  function draw() {
    const [side, cell] = surface.pointed || [0, model.get("scene").first];
    const lit = links.filter((link) => link[side] === cell);
    sentence.textContent = lit.length ? notes[lit[0][0]] : model.get("scene").unlinked;

    const fit = (grid, room) => Math.max(4, Math.min(30, Math.floor(room / grid.cols), Math.floor(640 / grid.rows)));
    const beside = (grids[0].cols + grids[1].cols) * 24 + 120 <= surface.width;
    const room = (grid) => (beside ? (surface.width - 120) * grid.cols / (grids[0].cols + grids[1].cols) : surface.width - 50);
    const sizes = grids.map((grid) => fit(grid, room(grid)));
    const heights = grids.map((grid, i) => grid.rows * sizes[i] + 30);
    surface.begin(beside ? Math.max(...heights) : heights[0] + heights[1]);

    grids.forEach((grid, i) => {
      const size = sizes[i], top = 22 + (i && !beside ? heights[0] : 0);
      const left = 44 + (i && beside ? Math.max(grids[0].cols * sizes[0] + 60, 240) : 0);
      surface.text(grid.title, left, top - 11, { bold: true });
      grid.rowNames.forEach((name, row) => {
        if (size >= 10) surface.text(name, left - 5, top + (row + 0.5) * size, { size: 10, align: "right" });
      });
      grid.labels.forEach((label, at) => {
        const x = left + (at % grid.cols) * size, y = top + Math.floor(at / grid.cols) * size;
        const outline = (i === side && at === cell) || lit.some((link) => link[i] === at);
        const strength = grid.shades[at];
        surface.cell([i, at], x, y, size, size, { colour: strength ? colour : null, strength, label, outline });
      });
    });
    surface.end();
  }

  draw();
  return () => surface.close();
}

export default { render };
