// The line of loop counters, and the other variables. Those that have just changed are marked.

// Adds a variable. In an array or a struct, only the parts that differ from `old` are marked.
function addVariable(parent, [name, value], old) {
  const node = add(parent, "span", "variable");
  add(node, "span", "name", `${name} = `);
  const parts = (text) => (/^[[{]/.test(text) ? text.split(/([^\s,[\]{}]+)/) : [text]);
  const [now, before] = [parts(value), parts(old ?? "")];
  if (value === old) node.append(value);
  else if (now.length !== before.length) add(node, "mark", "", value);
  else now.forEach((part, i) => (part === before[i] ? node.append(part) : add(node, "mark", "", part)));
  if (value !== old) add(node, "span", "unseen", " (changed)");
}

function showVariables(replay, at, countersBox, variablesBox) {
  const { counters, variables } = replay.scopeAt(at), before = replay.before(at);
  const old = replay.scopeAt(before < 0 ? at : before), oldValues = new Map(old.variables);

  countersBox.replaceChildren();
  const next = () => countersBox.children.length && described(add(countersBox, "span", "within", "›"), { "aria-hidden": true });
  if (replay.launches.length > 1) add(countersBox, "span", "who", replay.launches[replay.m.launch[at]].name);
  const who = replay.onDevice ? [groupName(replay, at), itemName(replay, at)] : replay.hasThreads ? [workerName(replay, at)] : [];
  for (const name of who) next(), add(countersBox, "span", "who", name);
  if (replay.hasThreads) countersBox.lastChild.style.borderBottom = `3px solid ${threadColour(replay.m.worker[at])}`;
  counters.forEach((pair, depth) => {
    next();
    addVariable(countersBox, pair, old.counters[depth]?.[0] === pair[0] ? old.counters[depth][1] : undefined);
  });
  if (!countersBox.children.length) add(countersBox, "span", "who", "in no loop");

  variablesBox.replaceChildren();
  const others = variables.filter((pair) => !counters.includes(pair));
  others.sort(([p], [q]) => (replay.order.get(p) ?? -1) - (replay.order.get(q) ?? -1));
  for (const pair of others) addVariable(variablesBox, pair, oldValues.get(pair[0]));
  for (const node of variablesBox.children) {
    const mark = node.querySelector("mark:last-of-type");
    if (mark) node.scrollTop = mark.offsetTop + mark.offsetHeight - node.clientHeight;
  }
}
