// The strip below the arrays: memory as the hardware sees it, in cache lines, sectors or banks.

const STRIP = 42; // the strip's height, in pixels

function drawMemory(surface, width, replay, [first, last], state, pointed) {
  const m = replay.m;
  surface.begin(width, STRIP);
  let at = first; // a step in registers keeps the picture of the access before it, with nothing lit
  while (at > 0 && m.array[at] < 0) at--;
  const array = replay.arrays[m.array[at]];
  const lit = new Set(range(first, last + 1).filter((x) => m.array[x] >= 0 && !m.outside[x]).map((x) => m.index[x]));
  if (array?.local) drawBanks(surface, width, array, lit);
  else if (array) drawLines(surface, width, replay, array, lit, state, pointed);
  surface.end();
}

// Draws the banks. Each has a block for each different word that the request wants from it.
function drawBanks(surface, width, array, lit) {
  const words = range(0, 32).map(() => new Set()), pitch = Math.min(22, Math.floor(width / 32));
  for (const index of lit) {
    const word = (index * array.itemsize) >> 2;
    for (const each of range(word, word + Math.ceil(array.itemsize / 4))) words[each % 32].add(each);
  }
  surface.text(`The 32 banks, each with the number of its words that this step moves`, 1, 7, { size: 11, faint: true, room: width });
  words.forEach(({ size }, bank) => {
    surface.paint(1 + bank * pitch, 17, pitch - 2, 20, size ? array.colour : null, size > 1 ? 0.8 : 0.4);
    if (size) surface.text(size, bank * pitch + pitch / 2, 28, { size: 11, align: "center", bold: size > 1 });
  });
}

// Draws the lines of all the arrays if they fit, or else this array's lines, or only those in use.
function drawLines(surface, width, replay, array, lit, { cached }, pointed) {
  const linesOf = (x) => range(0, Math.ceil(x.size / x.perLine)).map((line) => [x, line]);
  const needed = new Set([...lit].map((index) => Math.floor(index / array.perLine)));
  const isHeld = ([x, line]) => cached.has(x.firstLine + line) || (x === array && needed.has(line));
  const global = replay.arrays.filter((x) => !x.local && x.size), all = global.flatMap(linesOf);
  const choices = [all, linesOf(array), all.filter(isHeld)];

  // Finds each line's corner, on two rows. A label begins each array, and dots stand for lines left out.
  const spread = (lines, pitch) => {
    let [x, row] = [1, 0];
    const corners = lines.map(([owner, line], i) => {
      const [before, its] = lines[i - 1] ?? [], label = owner !== before ? owner.label : its + 1 < line ? "…" : "";
      const lead = label ? 7 * label.length + 6 : 0;
      if (x + lead + pitch > width) [x, row] = [1, row + 1];
      x += lead + pitch;
      return { owner, line, label, x: x - pitch, y: 16 + 13 * row, row };
    });
    return { corners, pitch, fits: row < 2 };
  };
  const tries = choices.flatMap((lines, i) => (lines.length > 80 && i < 2 ? [] : [68, 52, 36, 28].map((pitch) => spread(lines, pitch))));
  const { corners, pitch } = tries.find((x) => x.fits) ?? tries.at(-1);

  const key = replay.onDevice ? "32-byte sectors. This request moves the solid ones" : `${replay.cache[1]}-byte lines. The solid ones are in the cache`;
  surface.text(`Memory, in ${key}`, 1, 7, { size: 11, faint: true, room: width });
  for (const { owner, line, label, x, y } of corners.filter(({ row }) => row < 2)) {
    const thin = (pitch - 4) / owner.perLine, start = line * owner.perLine, length = Math.min(owner.perLine, owner.size - start);
    surface.text(label, x - 3, y + 6, { size: 11, bold: true, align: "right" });
    surface.area(x, y, length * thin, 11, (within) => [owner.id, start + Math.floor(within / thin)]);
    surface.paint(x, y, length * thin, 11, owner.colour, isHeld([owner, line]) ? 0.75 : 0.16);
    for (let i = 0; i < length; i++) {
      if (owner === array && lit.has(start + i)) surface.paint(x + i * thin, y + 2, Math.max(1, thin - 1), 7, surface.ink, 1);
      if (pointed?.[0] === owner.id && pointed[1] === start + i) surface.outline(x + i * thin - 1, y - 1, thin + 2, 13, { thickness: 1 });
    }
  }
}
