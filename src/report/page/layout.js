// Lays the graph out in rows, from the top down. An edge that skips rows runs beside them in a lane,
// which all edges from one box share. So a dense block or a backward pass takes a lane for each value.

const BOX = { width: 176, height: 54, portHeight: 24, gapX: 14, gapY: 28, mostInRow: 3 };
/** With more inputs or outputs than this, as a training step has, they would hide the steps. */
const MOST_PORTS = 8;

/** A box for each step and port, and an edge for each pair of them that shares values. */
function connect() {
  const boxes = new Map();
  const add = (item) => boxes.set(item, { item, sources: [], targets: [] }).get(item);
  const edges = new Map();
  const link = (from, to, value) => {
    const key = `${from.item.sort}${from.item.id} ${to.item.sort}${to.item.id}`;
    if (!edges.has(key)) {
      const carried = from.item.sort === to.item.sort && from.item.id > to.item.id;
      edges.set(key, { from, to, carried, values: [] });
      if (!carried) from.targets.push(to), to.sources.push(from);
    }
    edges.get(key).values.push(value);
  };
  steps.forEach(add);
  for (const [from, to, value] of plan.flows) link(boxes.get(steps[from]), boxes.get(steps[to]), values[value]);

  const inputs = values.filter((value) => value.place === "input" && value.steps.length);
  const handedOn = (value) => steps[0]?.kind === "stage" && value.readers.length;
  const outputs = values.filter((value) => value.place === "output" && value.writers.length && !handedOn(value));
  for (const value of inputs.length <= MOST_PORTS ? inputs : []) {
    const box = add(value);
    const updated = value.writers[0]?.id ?? steps.length;
    for (const step of value.steps) if (step.id <= updated) link(box, boxes.get(step), value);
  }
  for (const value of outputs.length <= MOST_PORTS ? outputs : []) {
    const box = add(value);
    const last = value.writers.at(-1);
    const inSiblingArm = (step) => step.parent >= 0 && step.parent === last.parent && step.arm !== last.arm;
    for (const step of value.writers) if (step === last || inSiblingArm(step)) link(boxes.get(step), box, value);
  }
  const hidden = [[inputs, "input"], [outputs, "output"]].filter(([ports]) => ports.length > MOST_PORTS);
  return { boxes, edges: [...edges.values()], hidden: hidden.map(([ports, noun]) => plural(ports.length, noun)) };
}

/** A box goes just below its sources. A group of steps, and each of its arms, has rows to itself. */
function fillRows(boxes) {
  const rows = [];
  const put = (box, row) => {
    while (rows[row]?.boxes.length >= BOX.mostInRow) ++row;
    while (rows.length <= row) rows.push({ boxes: [], above: 0, below: 0 });
    rows[(box.row = row)].boxes.push(box);
  };
  const below = (box) => greatest(box.sources, (source) => (source.row ?? 0) + 1);
  const isInput = (box) => box.item.place === "input";
  let first = 0;
  let previous;
  for (const step of steps) {
    const box = boxes.get(step);
    const apart = isGroup(step) || previous?.item.parent !== step.parent || previous.item.arm !== step.arm || isGroup(previous.item);
    if (apart) first = rows.length;
    // What waits for nothing stays near the step that runs before it, and does not rise to the top.
    const near = apart || box.sources.some((source) => !isInput(source)) ? previous?.row - 6 : previous.row;
    const least = Math.max(first, near || 0);
    for (const input of box.sources.filter((source) => source.row === undefined)) {
      put(input, step.depth ? 0 : Math.max(least, below(box)) - 1);
    }
    if (isGroup(step) && !rows.length && boxes.size > steps.length) rows.push({ boxes: [], above: 0, below: 0 });
    put(box, Math.max(isGroup(step) ? rows.length : least, below(box)));
    previous = box;
  }
  const end = rows.length;
  for (const box of boxes.values()) {
    if (box.row === undefined) put(box, box.sources.some((source) => source.item.depth) ? end : below(box));
  }
  return rows;
}

/** Puts the boxes of each row side by side, in the order of their sources. */
function placeBoxes(rows) {
  let y = 0;
  for (const row of rows) {
    for (const box of row.boxes) {
      box.height = box.item.sort === "step" ? BOX.height : BOX.portHeight;
      const near = box.sources.filter((source) => source.row === box.row - 1);
      box.x = near.length ? sum(near, (source) => source.x) / near.length : 0;
    }
    row.boxes.sort((a, b) => a.x - b.x);
    const pitch = BOX.width + BOX.gapX;
    row.right = (row.boxes.length * pitch - BOX.gapX) / 2;
    row.left = -row.right;
    row.top = y += row.above;
    row.bottom = row.top + greatest(row.boxes, (box) => box.height);
    row.boxes.forEach((box, i) => {
      box.x = row.left + i * pitch + BOX.width / 2;
      box.y = (row.top + row.bottom - box.height) / 2;
    });
    y = row.bottom + row.below + BOX.gapY;
  }
  return y - BOX.gapY;
}

/** Short lanes lie next to the boxes, and longer ones around them, on whichever side is nearer. */
function placeLanes(edges, rows) {
  const lanes = new Map();
  for (const edge of edges) {
    const { from, to, carried } = edge;
    if (to.row === from.row + 1) continue;
    const owner = carried ? edge : from;
    const [first, last] = carried ? [Math.min(to.row, from.row), Math.max(to.row, from.row)] : [from.row + 1, to.row - 1];
    edge.lane = lanes.get(owner) ?? lanes.set(owner, { first, last, near: from.x + to.x }).get(owner);
    edge.lane.last = Math.max(edge.lane.last, last);
  }
  const passing = sum([...lanes.values()], (lane) => lane.last - lane.first + 1) / rows.length;
  const gap = clamp(120 / passing, 2, 10);
  for (const lane of [...lanes.values()].sort((a, b) => a.last - a.first - (b.last - b.first))) {
    const passed = rows.slice(lane.first, lane.last + 1);
    const left = -greatest(passed, (row) => -row.left) - gap;
    const right = greatest(passed, (row) => row.right) + gap;
    const side = right - lane.near / 2 <= lane.near / 2 - left ? "right" : "left";
    lane.x = side === "right" ? right : left;
    for (const row of passed) row[side] = lane.x;
  }
}

function pathOf({ from, to, lane, carried }, rows) {
  const curve = (x0, y0, x1, y1) => `C${x0} ${(y0 + y1) / 2} ${x1} ${(y0 + y1) / 2} ${x1} ${y1}`;
  const [leave, arrive] = [rows[from.row].bottom, rows[to.row].top];
  let middle = curve(from.x, leave, to.x, arrive);
  if (carried) {
    const [low, high] = [leave + BOX.gapY * 0.7, arrive - BOX.gapY * 0.7];
    middle = `C${from.x} ${low} ${lane.x} ${low} ${lane.x} ${leave}V${arrive}C${lane.x} ${high} ${to.x} ${high} ${to.x} ${arrive}`;
  } else if (lane) {
    const [enter, exit] = [rows[from.row + 1].top, rows[to.row - 1].bottom];
    middle = `${curve(from.x, leave, lane.x, enter)}V${exit}${curve(lane.x, exit, to.x, arrive)}`;
  }
  return `M${from.x} ${from.y + from.height}V${leave}${middle}V${to.y}m-3.5 -5l3.5 5l3.5 -5`;
}

/** The rows of each group, and of each arm of a branch, with room made for a frame around them. */
function findFrames(boxes, rows) {
  const frames = [];
  const add = (inside, label) => {
    const placed = inside.map((step) => boxes.get(step).row);
    const frame = { first: placed.reduce((a, b) => Math.min(a, b)), last: greatest(placed, (row) => row), label };
    frame.above = rows[frame.first].above += label ? 16 : 8;
    frame.below = rows[frame.last].below += 8;
    frames.push(frame);
  };
  for (const group of steps.filter(isGroup).reverse()) {
    for (let start = group.id + 1; group.kind === "branch" && start < group.end;) {
      let end = start;
      while (end < group.end && steps[end].arm === steps[start].arm) end = steps[end].end;
      add(steps.slice(start, end), `arm ${steps[start].arm}`);
      start = end;
    }
    add(steps.slice(group.id, group.end));
  }
  return frames;
}

function layOut() {
  const { boxes, edges, hidden } = connect();
  const rows = fillRows(boxes);
  const frames = findFrames(boxes, rows);
  const height = placeBoxes(rows);
  placeLanes(edges, rows);
  for (const edge of edges) edge.path = pathOf(edge, rows);
  for (const frame of frames) {
    const inside = rows.slice(frame.first, frame.last + 1);
    const half = greatest(inside, (row) => Math.max(row.right, -row.left)) + 8;
    for (const row of inside) Object.assign(row, { left: -half, right: half });
    const y = inside[0].top - frame.above;
    frame.rectangle = { x: -half, y, width: 2 * half, height: inside.at(-1).bottom + frame.below - y };
  }
  const widths = rows.map((row) => 2 * Math.max(row.right, -row.left)).sort((a, b) => a - b);
  const [usualWidth, width] = [0.8, 1].map((part) => widths[Math.ceil(part * rows.length) - 1] ?? 0);
  return { boxes, edges, frames, hidden, width, usualWidth, height: Math.max(height, 0) };
}
