// A canvas of cells that can be pointed at and clicked.

class Surface {
  // `onPoint` and `onClick` get the key of the cell under the pointer, or null.
  constructor(parent, className, onPoint, onClick) {
    this.canvas = add(parent, "canvas", className);
    this.pen = this.canvas.getContext("2d");
    this.areas = [];
    const keyAt = ({ offsetX: x, offsetY: y }) => {
      const area = this.areas.find((a) => x >= a.x && x < a.x + a.w && y >= a.y && y < a.y + a.h);
      return area?.keyAt(x - area.x, y - area.y) ?? null;
    };
    this.canvas.onpointermove = (event) => {
      this.canvas.style.cursor = keyAt(event) ? "pointer" : "";
      onPoint(keyAt(event));
    };
    this.canvas.onpointerleave = () => onPoint(null);
    this.canvas.onclick = (event) => onClick(keyAt(event));
  }

  begin(width, height) {
    const scale = window.devicePixelRatio || 1;
    const size = [Math.round(width * scale), Math.round(height * scale)];
    if (this.canvas.width !== size[0] || this.canvas.height !== size[1]) {
      [this.canvas.width, this.canvas.height] = size;
      Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
    }
    this.pen.setTransform(scale, 0, 0, scale, 0, 0);
    this.pen.clearRect(0, 0, width, height);
    this.ink = getComputedStyle(this.canvas).color;
    this.isDark = +this.ink.match(/\d+/)?.[0] > 128;
    [this.areas, this.marks, this.colour, this.font] = [[], [], null, null];
  }

  // `keyAt(x, y)` says which cell is at a point, counted from the area's corner.
  area(x, y, w, h, keyAt) {
    this.areas.push({ x, y, w, h, keyAt });
  }

  // Draws text. Returns its width if it is aligned to the left, or else 0.
  text(words, x, y, { size = 12, bold = false, align = "left", faint = false, room } = {}) {
    const pen = this.pen, font = `${bold ? "bold " : ""}${size}px sans-serif`;
    if (this.font !== font) pen.font = this.font = font;
    if (this.colour !== this.ink) pen.fillStyle = this.colour = this.ink;
    [pen.globalAlpha, pen.textAlign, pen.textBaseline] = [faint ? 0.65 : 1, align, "middle"];
    pen.fillText(words, x, y, room);
    return align === "left" ? pen.measureText(words).width : 0;
  }

  // Paints a box. A null colour is grey. Setting a colour is slow, so it is set only when it changes.
  paint(x, y, w, h, colour, strength) {
    if (this.colour !== (colour ?? "#888")) this.pen.fillStyle = this.colour = colour ?? "#888";
    this.pen.globalAlpha = !colour ? 0.14 : this.isDark ? 0.1 + 0.8 * strength : strength;
    this.pen.fillRect(x, y, w, h);
  }

  outline(x, y, w, h, { colour = this.ink, dashed = false, thickness = 2 } = {}) {
    this.marks.push([x, y, w, h, colour, dashed, thickness]);
  }

  // Outlines go on last, so that no neighbour paints over them.
  end() {
    this.pen.globalAlpha = 1;
    for (const [x, y, w, h, colour, dashed, thickness] of this.marks) {
      const half = (thickness % 2) / 2; // keeps a thin line on whole pixels
      Object.assign(this.pen, { lineWidth: thickness, strokeStyle: colour });
      this.pen.setLineDash(dashed ? [3, 2] : []);
      this.pen.strokeRect(x + half, y + half, w - 2 * half, h - 2 * half);
    }
  }
}
