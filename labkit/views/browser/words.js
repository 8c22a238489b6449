// What the stepper says about a step and a cell.

function groupName(replay, at) {
  const { groups } = replay.launches[replay.m.launch[at]];
  return `${replay.words.group.replace("work-", "")} (${place(replay.m.group[at], groups).join(", ")})`;
}

function itemName(replay, at) {
  const { group } = replay.launches[replay.m.launch[at]];
  return `${replay.words.item} (${place(replay.m.worker[at], group).join(", ")})`;
}

function workerName(replay, at) {
  if (!replay.onDevice) return replay.hasThreads ? `thread ${replay.m.worker[at]}` : "the kernel";
  return `${itemName(replay, at)} of ${groupName(replay, at)}`;
}

function capital(text) {
  return text[0].toUpperCase() + text.slice(1);
}

// Describes a step. With `alone`, one work-item is followed, so the step is only its part of a request.
function stepSentence(replay, [first, last], isPastBarrier, alone) {
  const m = replay.m, array = replay.arrays[m.array[first]], moments = range(first, last + 1);
  const who = capital(replay.onDevice && !alone && array ? `warp ${m.worker[first] >> 5} of ${groupName(replay, first)}` : workerName(replay, first));
  if (!array) return `${who} computes ${replay.values.placeOf([m.node[first]])} in registers, with no access to memory.`;
  const start = `${who}${isPastBarrier ? ", past a barrier," : ""} ${m.write[first] ? "writes" : "reads"}`;
  const outside = moments.find((at) => m.outside[at]);
  if (outside !== undefined) {
    const index = m.index[outside], name = replay.element(array, index);
    if (index >= 0 && index < array.size) return `${start} ${array.label} with an index out of bounds, at the address of ${name}.`;
    return `${start} ${name}, which is out of bounds.`;
  }

  const indices = moments.map((at) => m.index[at]), distinct = new Set(indices).size, value = short(m.value[first]);
  let what = replay.elements(array, indices);
  if (distinct > 1) what = `${count(distinct, "element")} at once, ${what}`;
  else what += value ? ` = ${value}` : ", which holds no number";
  if (!replay.onDevice) {
    const misses = moments.filter((at) => !m.hit[at]).length;
    const cost = misses > 1 ? `${misses} misses, so ${misses} lines are` : "a miss, so its whole line is";
    return `${start} ${what}: ${misses ? `${cost} fetched` : "a hit, as it is in the cache"}.`;
  }
  if (alone) return `${start} ${what}, in ${array.local ? replay.words.local : "global"} memory.`;
  const cost = m.cost[first];
  if (array.local) {
    return `${start} ${what}: ${cost ? `a bank conflict, which costs ${count(cost, "extra pass", "extra passes")}` : "no bank conflict"}.`;
  }
  return `${start} ${what}: ${count(cost, "sector")}, so ${32 * cost} bytes move for the ${distinct * array.itemsize} it needs.`;
}

function totalsSentence(replay, t) {
  const [size, , ways] = replay.cache, start = `So far: ${count(t.reads, "read")} and ${count(t.writes, "write")}`;
  if (replay.onDevice) return `${start} of global memory, ${count(t.sectors, "sector")}, ${count(t.conflicts, "bank conflict")}`;
  return `${start}, ${count(t.hits, "hit")} and ${count(t.misses, "miss", "misses")} in a ${size}-byte, ${ways}-way cache`;
}

function addressSentence(replay, [id, index], state) {
  const array = replay.arrays[id], byte = index * array.itemsize, value = short(state.valueOf(id, index));
  const unit = array.local ? `bank ${(byte >> 2) % 32}` : `${replay.onDevice ? "sector" : "line"} ${Math.floor(index / array.perLine)}`;
  return `${replay.element(array, index)}${value && ` = ${value}`} is element ${index} in memory, at byte ${byte}, in ${unit}.`;
}
