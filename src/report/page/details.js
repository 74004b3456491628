// All that is known of the selection, with links to what it is related to.

const addressOf = (item) => `#${item.sort}-${item.id}`;

function linkTo(item) {
  const parts = {
    step: () => [`Step ${item.id}`, shown(item.title), timed ? timeText(item.time) : shown(item.label)],
    kernel: () => [`Kernel ${item.id}`, shown(item.title), plural(item.steps.length, "step")],
    node: () => [shown(item.type), tail(item.title), item.fate === "computed" ? "" : item.fate],
    value: () => [item.place, tail(item.title), shapeText(item)],
  }[item.sort]();
  return make("a", { class: "link", href: addressOf(item), title: shown(item.title) }, parts.map((part) => make("span", {}, part)));
}

/** A long list shows its start, and the rest on request. */
function listing(title, items, show = linkTo) {
  const FIRST = 8;
  const onclick = () => more.replaceWith(make("div", {}, items.slice(FIRST).map(show)));
  const more = make("button", { class: "more", onclick }, `${items.length - FIRST} more`);
  const cut = items.length > FIRST + 2;
  return items.length > 0 && make("div", {}, make("h3", {}, title), (cut ? items.slice(0, FIRST) : items).map(show), cut && more);
}
const nameLine = (name) => make("p", {}, shown(name, 2000));

const facts = (pairs) => make("dl", { class: "facts" }, Object.entries(pairs)
  .filter(([, text]) => text).map(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]));
const heading = (kind, title) => [make("p", { class: "muted" }, kind), make("h2", {}, shown(title, 2000))];

function timeFacts(item) {
  if (!timed) return {};
  if (!item.time && !item.launches) return { Time: "No run came to it" };
  const bound = item.sort === "step" && !isGroup(item) ? `, by ${item.bound}` : "";
  return {
    Time: `${timeText(item.time)}, ${(100 * item.time / plan.time || 0).toFixed(1)}% of the run`,
    Floor: item.floor && `${timeText(item.floor)}${bound}. It takes ${ratioText(item.ratio)} that`,
  };
}

const TOKENS = new RegExp([
  /(?<comment>\/\/.*|^\s*;.*)/,
  /(?<![\w%.@#-])(?<keyword>define|declare|br|ret|phi|call|load|store|label|if|else|for|while|loop|break|return|const|let|var|fn|asm)\b/,
  /(?<![\w%.@#-])(?<type>[iuf]\d+|bf16|b?float|double|half|ptr|void|bool|int|vec\d)\b/,
  /(?<![\w%.@#-])(?<number>-?\d[\w.]*)/,
].map((part) => part.source).join("|"), "gm");

function highlighted(source) {
  const MOST_LETTERS = 40_000; // The rest stays plain, so that a long kernel opens at once.
  const parts = [];
  let done = 0;
  for (const match of source.slice(0, MOST_LETTERS).matchAll(TOKENS)) {
    const [kind] = Object.entries(match.groups).find(([, text]) => text);
    parts.push(source.slice(done, match.index), make("span", { class: kind }, match[0]));
    done = match.index + match[0].length;
  }
  return [...parts, source.slice(done)];
}

function sourceOf(kernel) {
  const lines = kernel.source.trimEnd().split("\n").length;
  const code = make("pre", { id: "source" }, highlighted(kernel.source));
  const copy = () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(kernel.source);
  };
  return [
    make("h3", {}, `Source, ${plural(lines, "line")}`, make("span", { class: "tools" }, make("button", { onclick: copy }, "Copy"))),
    make("div", { class: "source", tabindex: 0 },
      make("pre", { class: "lines", "aria-hidden": true }, Array.from({ length: lines }, (_, i) => i + 1).join("\n")), code),
  ];
}

function stepDetails(step) {
  const kernel = kernels[step.kernel];
  const perSecond = (amount, text) => (step.time ? `, at ${text(amount * step.launches / step.time)}/s` : "");
  const transfers = (sizes) => sizes.map(bytesText).join(", ");
  return [
    heading(`Step ${step.id}, ${kernel ? `kernel ${kernel.id}` : step.kind}`, step.title),
    step.ratio > 0 && meter(step, step.time),
    facts({
      ...timeFacts(step),
      Launches: step.launches > 1 && `${countText(step.launches)}, of ${timeText(step.time / step.launches)} each`,
      Fuses: step.label !== step.title && shown(step.label),
      Arithmetic: step.flops && `${flopsText(step.flops)} in ${step.arithmetic}${perSecond(step.flops, flopsText)}`,
      Moves: step.bytes && `${bytesText(step.bytes)}${perSecond(step.bytes, bytesText)}`,
      Workgroups: kernel && countText(step.workgroups),
      Form: shown(step.form),
      Reason: shown(step.reason, 2000),
      Downloads: transfers(step.downloads),
      Uploads: transfers(step.uploads),
    }),
    step.nodes.length ? listing("From the model's nodes", step.nodes) : listing("From", step.origins, nameLine),
    listing("Reads", step.reads),
    listing("Writes", step.writes),
    listing("Inside", step.parent >= 0 ? [steps[step.parent]] : []),
    listing("Holds", steps.slice(step.id, step.end).filter((inner) => inner.parent === step.id)),
    kernel?.steps.length > 1 && listing("Shares its code", [kernel]),
    kernel && sourceOf(kernel),
  ];
}

const FATES = {
  computed: ["", "Computed by"],
  merged: ["The compiler merged it with its neighbours. Its steps are inferred from theirs.", "Merged into"],
  constant: ["It follows from weights or sizes alone, and was computed once, ahead of the runs.", "Used by"],
  unused: ["No output needs it.", ""],
};

const DETAILS = {
  step: stepDetails,
  kernel: (kernel) => [
    heading(`Kernel ${kernel.id}`, kernel.title),
    kernel.ratio > 0 && meter(kernel, kernel.time),
    facts({ ...timeFacts(kernel), Fuses: shown(kernel.subject) }),
    listing("Launched by", kernel.steps),
    sourceOf(kernel),
  ],
  node: (node) => [
    heading(`Node ${node.id}, ${shown(node.type)}`, node.title),
    make("p", {}, FATES[node.fate][0]),
    listing(FATES[node.fate][1], node.steps),
    listing("Inputs", node.inputs.filter(Boolean), nameLine),
    listing("Outputs", node.outputs.filter(Boolean), nameLine),
  ],
  value: (value) => [
    heading(`Value ${value.id}, ${value.place}`, value.title),
    facts({
      "Stored as": typeText(value),
      Size: plural(value.bytes, "byte"),
      Offset: value.place === "arena" && countText(value.offset),
      Alive: value.place === "arena" && `from step ${value.first} to step ${value.last}`,
    }),
    listing("Written by", value.writers),
    listing("Read by", value.readers),
  ],
};

function detailsView() {
  const pane = byId("details");
  replace(pane, muted("Nothing is selected."));
  return {
    selected() {
      const hadFocus = pane.contains(document.activeElement);
      replace(pane, DETAILS[state.item.sort](state.item));
      pane.scrollTop = 0;
      if (hadFocus) pane.focus();
    },
  };
}
