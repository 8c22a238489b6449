// Two grids, and links between their cells. Pointing at either end of a link lights both.

function showLayout(el, scene, signal) {
  const { grids, links, notes, colour, legend } = scene;
  const root = add(el, "div", "labkit labkit-layout");
  const sentence = described(add(root, "div", "sentence"), { "aria-live": "polite" });
  const holder = add(root, "div");
  let chosen = [0, scene.first], pointed = null;
  const surface = new Surface(holder, "", (key) => ((pointed = key), draw()), (key) => ((chosen = key ?? chosen), draw()));
  add(root, "div", "legend", legend);
  described(root, { role: "application", "aria-label": "Where each element lies. The arrow keys choose one" });

  const move = (across, down) => () => {
    const [side, cell] = chosen, next = cell + across + down * grids[side].cols;
    if (next >= 0 && next < grids[side].labels.length) chosen = [side, next];
    pointed = null;
    draw();
  };
  const keys = { ArrowLeft: move(-1, 0), ArrowRight: move(1, 0), ArrowUp: move(0, -1), ArrowDown: move(0, 1) };
  takeKeys(root, () => keys, signal);

  // Finds each grid's corner and cell size. They are side by side if they fit, or else one is above the other.
  function arrange(width) {
    const tallest = Math.max(300, window.innerHeight - 270);
    for (let size = 30; ; size--) {
      const [first, second] = grids.map((grid) => [grid.cols * size, grid.rows * size + 30]);
      const left = 44 + Math.max(first[0] + 60, 240); // the first title needs 240 pixels
      if (left + second[0] + 4 <= width && Math.max(first[1], second[1]) <= tallest) {
        return [size, [[44, 22], [left, 22]], Math.max(first[1], second[1])];
      }
      if (size <= 4 || (Math.max(first[0], second[0]) + 48 <= width && first[1] + second[1] <= tallest)) {
        return [size, [[44, 22], [44, 22 + first[1]]], first[1] + second[1]];
      }
    }
  }

  function draw() {
    const [side, cell] = pointed ?? chosen, lit = links.filter((link) => link[side] === cell);
    sentence.textContent = lit.length ? notes[lit[0][0]] : scene.unlinked;
    const width = holder.clientWidth || 800, [size, corners, height] = arrange(width);
    surface.begin(width, height);
    grids.forEach((grid, i) => {
      const [left, top] = corners[i];
      surface.text(grid.title, left, top - 11, { bold: true });
      surface.area(left, top, grid.cols * size, grid.rows * size, (x, y) => [i, Math.floor(y / size) * grid.cols + Math.floor(x / size)]);
      grid.rowNames.forEach((name, row) => {
        if (size >= 10) surface.text(name, left - 5, top + (row + 0.5) * size, { size: 10, align: "right", faint: true });
      });
      grid.labels.forEach((label, at) => {
        const x = left + (at % grid.cols) * size, y = top + Math.floor(at / grid.cols) * size;
        surface.paint(x, y, size - 1, size - 1, grid.shades[at] ? colour : null, grid.shades[at]);
        const font = Math.min(12, Math.floor(size * 0.6));
        if (size >= 14) surface.text(label, x + size / 2, y + size / 2, { size: font, align: "center", room: size - 2 });
        if ((i === side && at === cell) || lit.some((link) => link[i] === at)) surface.outline(x, y, size - 1, size - 1);
      });
    });
    surface.end();
  }

  draw();
  onRestyle(holder, draw, signal);
}
