// Small helpers for the page. All text reaches it through textContent or a canvas, so none can
// become HTML.

function add(parent, tag, className = "", text = "") {
  const node = parent.appendChild(document.createElement(tag));
  node.className = className;
  node.textContent = text;
  return node;
}

function described(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function addButton(parent, text, title, onclick) {
  return Object.assign(described(add(parent, "button", "", text), { "aria-label": title }), { title, onclick });
}

function addMenu(parent, title, options, onchange) {
  const select = Object.assign(described(add(parent, "select"), { "aria-label": title }), { title, onchange });
  for (const [value, text] of options) add(select, "option", "", text).value = value;
  return select;
}

// Keeps a box from shrinking, so that what lies below it does not jump from step to step.
function keepHeight(node) {
  node.style.minHeight = `${node.offsetHeight}px`;
}

// JupyterLab has uses for plain keys too: `b` adds a cell. So while the focus is in `root`, the
// keys of `actionsAt(focused)`, and those that work a control, are taken before it sees them.
function takeKeys(root, actionsAt, signal) {
  const listener = (event) => {
    const { target, key } = event;
    if (!root.contains(target) || event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) return;
    const isControls = target.tagName === "SELECT" ? key !== "Escape" : key === "Enter" && target.tagName === "BUTTON";
    const actions = actionsAt(target);
    if (!isControls && !Object.hasOwn(actions, key)) return;
    event.stopPropagation();
    if (isControls) return;
    event.preventDefault(); // also as the key comes up, when space would press a button
    if (event.type === "keydown") actions[key]();
  };
  for (const type of ["keydown", "keyup"]) window.addEventListener(type, listener, { capture: true, signal });
  root.tabIndex = 0;
}

// Calls `redraw` when the width of `node`, the window or the theme changes.
function onRestyle(node, redraw, signal) {
  const soon = () => requestAnimationFrame(() => signal.aborted || redraw());
  let width = -1;
  const resized = new ResizeObserver(() => width === (width = node.clientWidth) || soon());
  // A new theme's colours arrive a moment after its name does.
  const themed = new MutationObserver(() => [200, 1500].forEach((ms) => setTimeout(soon, ms)));
  resized.observe(node);
  themed.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
  window.addEventListener("resize", soon, { signal });
  signal.addEventListener("abort", () => [resized, themed].forEach((observer) => observer.disconnect()));
}

function count(n, noun, many = noun + "s") {
  return `${n.toLocaleString("en")} ${n === 1 ? noun : many}`;
}

function short(value, digits = 5) {
  if (Number.isNaN(value)) return "";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "−∞";
  if (Math.abs(value) >= 10 ** Math.max(5, digits)) return value.toExponential(Math.max(0, digits - 3));
  return String(Number.isInteger(value) ? value : +value.toPrecision(digits));
}

function range(first, end) {
  return Array.from({ length: Math.max(0, end - first) }, (_, i) => first + i);
}
