// Where each array stands in the picture, and how large its cells are.

const TITLE = 16, GAP = 12; // pixels
const LENS = { rows: 4, cols: 5, w: 28, h: 16 }; // enlarges part of an array that is too small for numbers

// Describes an array as planes of rows and columns. `cellOf` and `indexOf` convert between a cell and an index.
function gridOf(replay, array) {
  const shape = array.shape.length > 1 ? array.shape : [Math.ceil(array.size / rowLength(replay, array)), rowLength(replay, array)];
  const cols = shape.at(-1), rows = Math.ceil(array.size / cols), plane = shape.length > 2 && !array.columnMajor ? shape.at(-2) : rows;
  const isDown = array.columnMajor && array.shape.length > 1;
  return {
    array, rows, cols, plane,
    cellOf: (index) => (isDown ? [index % rows, Math.floor(index / rows)] : [Math.floor(index / cols), index % cols]),
    indexOf: (row, col) => (isDown ? col * rows + row : row * cols + col),
  };
}

// Returns the length of a row of a tile that is kept in an array of one dimension. A row ends where
// its copies stop being evenly spaced in the matrix that they come from.
function rowLength(replay, array) {
  const { m, values } = replay, sources = [];
  for (let at = 0; at < replay.length; at++) {
    if (m.array[at] === array.id && m.write[at] && !m.outside[at]) sources[m.index[at]] ??= values.source(m.node[at]) ?? false;
  }
  const matrix = replay.arrays[sources[0]?.[0]];
  if (matrix?.shape.length === 2 && sources[1]) {
    const positions = sources.map((source) => source && replay.position(matrix, source[1]));
    const axis = positions[1][0] === positions[0][0] ? 0 : 1; // the one that stays the same along a row
    const length = positions.findIndex((position) => position && position[axis] !== positions[0][axis]);
    if (length > 1 && array.size % length === 0) return length;
  }
  return Math.max(1, array.size <= 32 ? array.size : array.size <= 256 ? 16 : 32);
}

// The grids of a launch: the operands, and whatever else it touches. Arrays with one name, such as
// each thread's own panel, share a grid.
function gridsOf(replay, launch) {
  const { m, arrays } = replay, used = new Set(arrays.filter((x) => ["A", "B", "C"].includes(x.name)).map((x) => x.id));
  const letters = arrays.map((array) => array.initial.reduce((most, value) => Math.max(most, short(value, 2).length), 1));
  for (let at = 0; at < replay.length; at++) {
    if (m.launch[at] !== launch || m.array[at] < 0) continue;
    used.add(m.array[at]);
    if (m.write[at]) letters[m.array[at]] = Math.max(letters[m.array[at]], short(m.value[at], 2).length);
  }
  const byName = new Map();
  for (const array of arrays.filter((x) => used.has(x.id) && x.size)) byName.set(array.name, [...(byName.get(array.name) ?? []), array]);
  return [...byName.values()].map((same) => {
    const grids = same.map((array) => gridOf(replay, array)), most = (of) => grids.reduce((p, grid) => Math.max(p, of(grid)), 0);
    return { name: same[0].name, label: same[0].label, grids, rows: most((x) => x.rows), cols: most((x) => x.cols), planes: most((x) => x.rows / x.plane), letters: Math.min(6, most((x) => letters[x.array.id])) };
  });
}

// The most legible arrangement that fits: { boxes, lens, width, height }. Up to `narrow` pixels
// are used for large cells, and up to `wide` to keep numbers legible.
function arrange(groups, narrow, wide, height) {
  const numbered = (size) => (group) => {
    const font = Math.min(13, size - 2);
    return { h: size, w: Math.max(size < 14 ? size - 2 : size, Math.ceil(group.letters * font * 0.56 + 4)), font };
  };
  const plain = (longest) => (group) => {
    const side = (length) => (longest >= length ? Math.min(10, Math.floor(longest / length)) : longest / length);
    return { h: side(group.rows), w: side(group.cols), font: 0 };
  };
  const tries = [
    ...[26, 23, 20, 18, 16].map((size) => [numbered(size), numbered(size), narrow]),
    ...[16, 15, 14, 13, 12].map((size) => [numbered(size), numbered(size), wide]),
    ...[160, 128, 96].flatMap((longest) => [14, 12].map((size) => [numbered(size), plain(longest), wide])),
    ...[96, 64].map((longest) => [numbered(12), plain(longest), wide, false]),
    ...[384, 256, 192, 160, 128, 96, 64, 48].flatMap((longest) => [1, 0.75].map((share) => [plain(longest), plain(longest * share), wide])),
  ];
  for (const [ofOperand, ofOther, width, hasLens] of tries) {
    const found = pack(groups, ofOperand, ofOther, width, height, hasLens);
    if (found) return found;
  }
  return pack(groups, plain(48), plain(48), wide, Infinity) ?? pack(groups, plain(48), plain(48), Infinity, Infinity);
}

// B goes above C, and A to its left. Each other array takes the free corner nearest to its operand.
function pack(groups, ofOperand, ofOther, width, height, hasLens = true) {
  const boxes = groups.map((group) => ({ ...group, ...(["A", "B", "C"].includes(group.name) ? ofOperand : ofOther)(group) }));
  const [a, b, c] = [..."ABC"].map((name) => boxes.find((box) => box.name === name));
  const isProduct = a && b && c && a.rows === c.rows && b.cols === c.cols && a.cols === b.rows;
  if (isProduct) b.w = c.w = Math.max(b.w, c.w);
  const lens = hasLens && boxes.some((box) => !box.font) ? { ...LENS, label: "", planes: 1, font: 11 } : null;
  for (const box of lens ? [...boxes, lens] : boxes) {
    box.width = Math.max(box.cols * box.w, 7 * box.label.length + 2);
    box.height = TITLE + box.rows * box.h + 4 * (box.planes - 1);
  }

  const placed = [], put = (box, x, y) => placed.push(Object.assign(box, { x, y }));
  const homeOf = (box) => isProduct && [a, b, c].find((x) => x.grids[0].array.colour === box.grids?.[0].array.colour);
  const others = [...boxes.filter((box) => !isProduct || ![a, b, c].includes(box)), ...(lens ? [lens] : [])];
  others.sort((p, q) => (homeOf(q) === b) - (homeOf(p) === b)); // the free corner is beside B
  if (isProduct) put(a, 0, b.height + 4), put(b, a.width + GAP, 0), put(c, a.width + GAP, b.height + 4);
  const extent = (...more) => [...placed, ...more].reduce(([w, h], p) => [Math.max(w, p.x + p.width), Math.max(h, p.y + p.height)], [0, 0]);
  for (const box of others) {
    const xs = [0, ...placed.flatMap((p) => [p.x, p.x + p.width + GAP])], ys = [0, ...placed.flatMap((p) => [p.y, p.y + p.height + 4])];
    const isFree = (p) => placed.every((q) => p.x >= q.x + q.width + GAP || q.x >= p.x + p.width + GAP || p.y >= q.y + q.height + 4 || q.y >= p.y + p.height + 4);
    const spots = xs.flatMap((x) => ys.map((y) => ({ ...box, x, y }))).filter((p) => p.x + p.width <= width && p.y + p.height <= height && isFree(p));
    const home = homeOf(box);
    const gap = (p, q, start, size) => Math.max(0, q[start] - p[start] - p[size], p[start] - q[start] - q[size]);
    const cost = (p) => (isProduct ? extent(p)[0] + extent(p)[1] + (home ? gap(p, home, "x", "width") + gap(p, home, "y", "height") : 0) / 4 : p.y) + p.x / 100;
    if (!spots.length) return null;
    const best = spots.reduce((p, q) => (cost(q) < cost(p) ? q : p));
    put(box, best.x, best.y);
  }
  const [right, bottom] = extent();
  return right <= width && bottom <= height ? { boxes, lens, width: Math.ceil(right), height: Math.ceil(bottom) } : null;
}
