// The plan, with its numbers turned into references, and the selection that all views share.

const plan = JSON.parse(byId("data").textContent);
const timed = plan.runs > 0;
const { steps, values, nodes } = plan;
const kernels = plan.sources.map((source) => ({ source, steps: [] }));
const collections = { step: steps, kernel: kernels, node: nodes, value: values };
for (const [sort, items] of Object.entries(collections)) {
  items.forEach((item, id) => Object.assign(item, { sort, id }));
}

/** Operators that say little about a step that has others. */
const MINOR = new Set(`reshape transpose squeeze unsqueeze flatten identity dropout expand cast slice split pad
  concat concatenate broadcast_to expand_dims astype if loop scan cond while_loop jit`.split(/\s+/));
const isMajor = (type) => !MINOR.has(type.toLowerCase());
const stepsAt = (numbers) => numbers.map((number) => steps[number]);
const isGroup = (step) => ["loop", "branch", "stage"].includes(step.kind);
const leaves = steps.filter((step) => !isGroup(step));

/** The operators behind a step, as the model or the program calls them. */
function operatorsOf(step) {
  if (step.kind !== "kernel" && step.kind !== "library") return step.label;
  if (step.label === "attention") return "Attention";
  const all = unique(nodes.length ? step.nodes.map((node) => node.type)
    : step.origins.map((origin) => origin.split(" at ")[0]));
  return (all.some(isMajor) ? all.filter(isMajor) : all).join(" · ") || step.label;
}

/** The value that it ends with, or in a program the place of the call that it starts with. */
function subjectOf({ origins }) {
  if (nodes.length) return origins.at(-1) ?? "";
  const call = origins.find((origin) => isMajor(origin.split(" at ")[0])) ?? origins[0] ?? "";
  return call.replace(/^.*? at /, "");
}

/** Sets how far from its floor something is, which also gives its colour. */
function rate(item) {
  item.ratio = item.floor > 0 ? item.time / item.floor : 0;
  item.excess = item.time - item.floor;
  item.heat = item.ratio ? `heat-${[1.5, 3, 6].filter((bound) => item.ratio >= bound).length}` : "heat-none";
}

function linkSteps() {
  for (const step of steps) {
    Object.assign(step, { steps: [step], reads: [], writes: [], nodes: step.nodes.map((id) => nodes[id]) });
    step.title = operatorsOf(step);
    step.subject = subjectOf(step);
    step.words = [step.label, step.form, ...step.origins, ...step.nodes.flatMap((node) => [node.name, node.type])];
    kernels[step.kernel]?.steps.push(step);
    rate(step);
  }
  for (const kernel of kernels) {
    for (const key of ["time", "floor", "flops", "bytes"]) kernel[key] = sum(kernel.steps, (step) => step[key]);
    kernel.title = kernel.steps[0]?.title ?? "unused";
    kernel.subject = kernel.steps[0]?.label ?? "";
    kernel.words = kernel.steps.flatMap((step) => step.words);
    rate(kernel);
  }
}

function linkValuesAndNodes() {
  const counts = new Map();
  for (const value of values) {
    const number = counts.get(value.place) ?? 0;
    counts.set(value.place, number + 1);
    value.title = value.name || `${value.place === "arena" ? "temporary" : value.place} ${number}`;
    // A packed weight has the name of the value that it helps to compute.
    if (value.place === "weight" && value.readers.some((step) => steps[step].origins.includes(value.name))) {
      value.title = `for ${value.name}`;
    }
    value.words = [value.title, value.place, typeText(value)];
    value.readers = stepsAt(value.readers);
    value.writers = stepsAt(value.writers);
    value.steps = [...value.writers, ...value.readers];
    for (const step of value.readers) step.reads.push(value);
    for (const step of value.writers) step.writes.push(value);
  }
  for (const node of nodes) {
    node.steps = stepsAt(node.steps);
    node.title = node.name || node.outputs[0] || node.type;
    node.words = [node.name, node.type, ...node.outputs];
  }
}

linkSteps();
linkValuesAndNodes();

/** A few lines about a step or a value, of which the first is a heading. */
function summaryOf(item) {
  if (item.sort === "value") {
    const where = item.place === "arena" ? `at ${countText(item.offset)}, in steps ${item.first} to ${item.last}` : item.place;
    return [shown(item.title), `${typeText(item)}, ${bytesText(item.bytes)}`, where];
  }
  const times = item.ratio ? `${timeText(item.time)}, ${ratioText(item.ratio)} its floor` : timed && timeText(item.time);
  return [`Step ${item.id}: ${shown(item.title)}`, brief(item.subject), times];
}

const state = {
  item: null, // The selection.
  steps: new Set(), // The steps that it stands for.
  read: new Set(), // The values that it reads and writes.
  written: new Set(),
  terms: [],
};
/** Each may have `selected(from)` and `searched()`. */
const views = [];

/** `from` is the view that chose, which need not scroll. */
function select(item, from) {
  if (!item) return;
  const isValue = item.sort === "value";
  const own = isValue ? [] : item.steps;
  Object.assign(state, {
    item,
    steps: new Set(item.steps),
    read: new Set(own.flatMap((step) => step.reads)),
    written: new Set(isValue ? [item] : own.flatMap((step) => step.writes)),
  });
  for (const view of views) view.selected(from);
}

function search(query) {
  state.terms = query.toLowerCase().split(/\s+/).filter(Boolean);
  for (const view of views) view.searched?.();
}

function matches(item) {
  if (!state.terms.length) return true;
  item.searchText ??= item.words.join("\n").toLowerCase();
  return state.terms.every((term) => item.searchText.includes(term));
}

/** Where a key moves from `index` in a list. It is undefined for other keys. */
function moved(key, index, count, page = 10) {
  const by = { ArrowDown: 1, ArrowUp: -1, ArrowRight: 1, ArrowLeft: -1, PageDown: page, PageUp: -page, End: count, Home: -count }[key];
  return by && clamp(index + by, 0, count - 1);
}

/** What the graph and the timeline have in common: keys, zooming, dragging, clicks and tips. */
function steer(element, buttons, { zoom, fit, pan, itemAt }) {
  const actions = [["−", "-", "Zoom out", () => zoom(1 / 1.5)], ["+", "+=", "Zoom in", () => zoom(1.5)], ["Fit", "0", "Fit", fit]];
  for (const [text, , title, onclick] of actions) buttons.append(make("button", { title, "aria-label": title, onclick }, text));
  let dragged = 0;
  fill(element, {
    onkeydown(event) {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const action = actions.find(([, keys]) => keys.includes(event.key));
      const next = moved(event.key, state.item?.steps[0]?.id ?? -1, steps.length);
      if (action || next !== undefined) event.preventDefault();
      action?.[3]();
      select(steps[next]);
    },
    onwheel(event) {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoom(Math.exp(clamp(-event.deltaY, -40, 40) / 120), event);
    },
    onpointerdown: () => (dragged = 0),
    onpointermove(event) {
      const item = event.buttons ? null : itemAt(event);
      showTip(event, item ? summaryOf(item) : []);
      if (event.buttons !== 1) return;
      dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      pan(event.movementX, event.movementY);
    },
    onpointerleave: showTip,
    onclick: (event) => dragged < 5 && select(itemAt(event), element),
  }, []);
}
