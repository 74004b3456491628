// The fused graph, as SVG in a pane that scrolls.

function drawBox(box, longest) {
  const { item } = box;
  const card = draw("rect", { class: "card", width: BOX.width, height: box.height, rx: item.sort === "step" ? 5 : 12 });
  const room = BOX.width - 16;
  const transform = `translate(${box.x - BOX.width / 2} ${box.y})`;
  if (item.sort === "value") {
    const text = draw("text", { class: "middle", x: BOX.width / 2, y: 16 },
      fitted(`${brief(item.title)}  ${shapeText(item)}`, room, { keepsEnd: true }));
    return draw("g", { class: "box port", transform }, card, text);
  }
  const time = !timed ? "" : item.time || item.launches ? timeText(item.time) : "not run";
  const below = isGroup(item) ? "" : item.writes.length ? shapeText(item.writes.at(-1)) : "";
  const share = timed && !isGroup(item) ? Math.max((BOX.width - 8) * item.time / longest, 4) : 0;
  return draw("g", { class: `box ${isGroup(item) ? "group" : item.heat}`, transform }, card,
    draw("rect", { class: "share", x: 4, y: box.height - 5, width: share, height: 3, rx: 1.5 }),
    draw("text", { class: "name", x: 8, y: 16 }, fitted(shown(item.title), room, { font: "bold" })),
    draw("text", { x: 8, y: 30 }, fitted(shown(item.title === item.label ? item.form || item.subject : item.label), room)),
    draw("text", { x: 8, y: 44 }, fitted(`#${item.id}  ${below}`, room - 7.5 * time.length)),
    draw("text", { class: "end", x: BOX.width - 8, y: 44 }, time));
}

function graphView() {
  const MARGIN = 16;
  const pane = byId("graph");
  const { boxes, edges, frames, hidden, ...size } = layOut();
  const [width, height] = [size.width + 2 * MARGIN, size.height + 2 * MARGIN];
  const longest = greatest(leaves, (step) => step.time) || 1;
  const items = new Map();
  for (const box of boxes.values()) items.set((box.element = drawBox(box, longest)), box.item);
  const drawEdge = (edge, role = "") => draw("path", { d: edge.path, class: edge.carried ? `carried ${role}` : role });
  const drawFrame = ({ rectangle, label }) => [
    draw("rect", { class: "frame", rx: 8, ...rectangle }),
    label && draw("text", { x: rectangle.x + 8, y: rectangle.y + 12 }, label),
  ];
  const marked = draw("g");
  const svg = draw("svg", { viewBox: `${-width / 2} ${-MARGIN} ${width} ${height}` },
    frames.reverse().map(drawFrame), edges.map((edge) => drawEdge(edge)), marked, [...items.keys()]);
  pane.append(svg);
  byId("graph-note").textContent = hidden.length ? `Not drawn: ${hidden.join(", ")}` : "";

  let scale = 1;
  /** Keeps the point under the pointer where it is, or else the middle of the pane. */
  function zoomTo(next, event) {
    const view = pane.getBoundingClientRect();
    const [x, y] = event ? [event.clientX, event.clientY] : [view.left + view.width / 2, view.top + view.height / 2];
    const before = svg.getBoundingClientRect();
    const factor = clamp(next, 0.05, 3) / scale;
    scale *= factor;
    fill(svg, { width: width * scale, height: height * scale }, []);
    const after = svg.getBoundingClientRect();
    pane.scrollBy(after.left + (x - before.left) * factor - x, after.top + (y - before.top) * factor - y);
  }
  const fitting = (wanted) => Math.min((pane.offsetWidth - 18) / wanted, 1);
  const usualScale = () => Math.max(fitting(size.usualWidth + 2 * MARGIN), 0.7);
  zoomTo(usualScale());
  pane.scrollTo((pane.scrollWidth - pane.clientWidth) / 2, 0);

  function reveal(box) {
    const [view, seen] = [pane.getBoundingClientRect(), box.element.getBoundingClientRect()];
    const toMiddle = (start, end) => seen[start] < view[start] || seen[end] > view[end] - 16
      ? (seen[start] + seen[end] - view[start] - view[end]) / 2 : 0;
    pane.scrollBy(toMiddle("left", "right"), toMiddle("top", "bottom"));
  }

  function roleOf({ from, to, values: carried }) {
    if (state.item.sort === "value") return carried.includes(state.item) && "written";
    return state.steps.has(from.item) ? "written" : state.steps.has(to.item) && "read";
  }

  let chosen = [];
  byId("widen").onclick = ({ target }) => {
    target.ariaPressed = document.body.classList.toggle("widened");
    zoomTo(usualScale());
    if (chosen.length) reveal(chosen[0]);
  };
  steer(pane, byId("graph-zoom"), {
    zoom: (factor, event) => zoomTo(scale * factor, event),
    fit: () => zoomTo(fitting(width)),
    pan: (x, y) => pane.scrollBy(-x, -y),
    itemAt: (event) => items.get(event.target.closest(".box")),
  });
  return {
    selected(from) {
      for (const box of chosen) box.element.classList.remove("chosen");
      chosen = unique([state.item, ...state.steps]).flatMap((item) => boxes.get(item) ?? []);
      for (const box of chosen) box.element.classList.add("chosen");
      replace(marked, edges.filter(roleOf).map((edge) => drawEdge(edge, roleOf(edge))));
      if (chosen.length && from !== pane) reveal(chosen[0]);
    },
    searched() {
      for (const [element, item] of items) element.classList.toggle("dim", !matches(item));
    },
  };
}
