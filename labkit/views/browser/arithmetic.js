// The present statement with its values put in. statements.py makes the templates.

// Adds a value, above the captions that say where it is from.
function addValue(parent, tag, values, captions, colour) {
  const node = add(parent, tag, "value"), texts = values.map((value) => short(value) || "?");
  const shown = texts.length > 8 ? [...texts.slice(0, 6), "…", texts.at(-1)] : texts;
  add(node, "b", "", shown.length > 1 ? `[${shown.join(" ")}]` : shown[0]).style.borderColor = colour ?? "";
  for (const caption of captions.filter(Boolean)) add(node, "small", "", caption);
  return node;
}

// Fills `box` with a step's arithmetic. Returns the source line after which the box belongs.
function showArithmetic(box, replay, [first, last]) {
  const { m, values } = replay, user = m.user[first], line = m.line[first];
  const template = user < 0 ? null : replay.templates[values.statement[user]];
  const own = range(first, last + 1).filter((at) => m.worker[at] === m.worker[first]);
  const colourOf = (nodes) => replay.arrays[nodes.map((node) => values.source(node)).find(Boolean)?.[0]]?.colour;
  box.replaceChildren();
  if (!template || line < template.lines[0] || line > template.lines[1]) {
    const array = replay.arrays[m.array[first]], nodes = own.map((at) => m.node[at]).filter((node) => node >= 0);
    const name = array ? replay.elements(array, own.map((at) => m.index[at])) : values.placeOf(nodes);
    const source = values.sourceOf(nodes), captions = [name, source && source !== name && `from ${source}`];
    addValue(box, "span", array ? own.map((at) => m.value[at]) : nodes.map((x) => values.value[x]), captions, colourOf(nodes)).classList.add("now");
    return line;
  }

  const numbers = new Map(replay.scopeAt(first).variables.filter(([, value]) => !Number.isNaN(+value)));
  const filled = (token, previous) => {
    const word = token.trim(), isMember = previous === "." || previous === "->";
    return numbers.has(word) && !isMember ? token.replace(word, numbers.get(word)) : token;
  };
  // The first token is the name of an array or a variable, and stays.
  const written = (tokens) => tokens.map((token, i) => (i ? filled(token, tokens[i - 1]) : token)).join("");
  const lanes = values.lanes(user), operands = new Map(), moved = new Set(own.map((at) => m.node[at]));
  for (const { node, use } of lanes.flatMap((lane) => values.operandsOf(lane))) {
    operands.set(use, (operands.get(use) ?? new Set()).add(node));
  }

  // An element is named as the source has it, and then by its place if that is written otherwise.
  const addNodes = (nodes, text, isNow) => {
    const place = values.placeOf(nodes), source = values.sourceOf(nodes), isElement = values.holder[nodes[0]] >= 0;
    const plain = (name) => name.toLowerCase().replaceAll("][", ",").replaceAll(" ", "");
    const name = text && (!isElement || plain(text) !== plain(place)) ? text : place;
    const more = source && source !== place ? `from ${source}` : isElement && name !== place && `is ${place}`;
    const node = addValue(box, "span", nodes.map((x) => values.value[x]), [name, more], colourOf(nodes));
    node.classList.toggle("now", isNow);
  };
  const addOperand = (use, text) => {
    const nodes = [...operands.get(use)];
    addNodes(nodes, text, m.array[first] >= 0 && !m.write[first] && nodes.some((node) => moved.has(node)));
  };
  const addText = (text) => (box.lastChild?.className === "sign" ? box.lastChild : add(box, "span", "sign")).append(text);

  const placed = new Set(), isOperand = (part, pattern) => part && (typeof part !== "string" || pattern.test(part));
  template.parts.forEach((part, i) => {
    const isProduct = /^ ?\*$/.test(part) && isOperand(template.parts[i - 1], /[\w)\]]$/) && isOperand(template.parts[i + 1], /[\w(]/);
    if (typeof part === "string") return addText(isProduct ? " × " : filled(part, template.parts[i - 1]));
    if (!operands.has(part.use)) return addText(` ${written(part.tokens)}`); // a branch that was not taken
    placed.add(part.use);
    addOperand(part.use, written(part.tokens));
  });
  const isData = (use) => [...operands.get(use)].some((node) => values.inputs[node]);
  [...operands.keys()].filter((use) => !placed.has(use) && isData(use)).slice(0, 4).forEach((use, i) => {
    addText(i ? " and" : ", with");
    addOperand(use, "");
  });
  addText(" →");
  const target = values.holder[user] >= 0 || template.target.length > 1 ? written(template.target) : "";
  const name = values.placeOf(lanes), isOther = values.holder[user] >= 0 && /[-+*/(]/.test(target);
  const result = addValue(box, "span", lanes.map((x) => values.value[x]), isOther ? [target, `is ${name}`] : [values.holder[user] >= 0 ? name : target || name]);
  result.classList.toggle("now", m.array[first] < 0 || !!m.write[first]);
  return template.lines[1];
}
