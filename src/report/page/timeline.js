// The steps along one run, and under them the arena: each value a box of its lifetime and its bytes.

/** Round numbers between two bounds, about `count` of them. */
function ticksOf(least, most, count, finest) {
  const rough = Math.max((most - least) / count, finest);
  const unit = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
  const first = Math.ceil(least / unit);
  return Array.from({ length: Math.floor(most / unit) - first + 1 }, (_, i) => (first + i) * unit);
}

class Timeline {
  static LEFT = 62;
  static RIGHT = 12;
  static AXIS = 20;
  static STEP = 28;

  canvas = byId("timeline");
  pen = this.canvas.getContext("2d");
  arena = values.filter((value) => value.place === "arena" && value.bytes > 0);
  depths = greatest(steps, (step) => step.depth + (isGroup(step) ? 1 : 0));
  groupHeight = Math.min(15, 60 / this.depths);
  /** What was drawn, for the pointer to find. */
  drawn = [];
  colours = new Map();

  constructor() {
    this.setAxis(!timed || plan.time === 0);
    byId("by-step").onclick = () => this.setAxis(!this.byStep);
    steer(this.canvas, byId("timeline-zoom"), {
      zoom: (factor, event) => this.zoom(factor, event),
      fit: () => this.show(0, this.length),
      pan: (x) => this.pan(x),
      itemAt: (event) => this.itemAt(event),
    });
    this.canvas.addEventListener("wheel", (event) => this.pan(-event.deltaX), { passive: true });
    new ResizeObserver(() => this.paint()).observe(this.canvas);
  }

  setAxis(byStep) {
    this.byStep = byStep;
    byId("by-step").ariaPressed = byStep;
    this.length = byStep ? Math.max(steps.length, 1) : plan.time;
    this.show(0, this.length);
  }
  startOf(number) { return this.byStep ? number : steps[number]?.start ?? plan.time; }
  xOf(position) { return Timeline.LEFT + (position - this.from) / this.span * this.plotWidth; }

  show(from, span) {
    this.span = span;
    this.from = clamp(from, 0, this.length - span);
    this.paint();
  }
  pan(pixels) { if (pixels) this.show(this.from - pixels / this.plotWidth * this.span, this.span); }
  /** Around the pointer, or else the selection. */
  zoom(factor, event) {
    const chosen = state.item?.steps[0];
    const x = event ? event.offsetX : chosen ? this.xOf((this.startOf(chosen.id) + this.startOf(chosen.end)) / 2) : 0;
    const part = clamp((x - Timeline.LEFT) / this.plotWidth, 0, 1);
    const span = clamp(this.span / factor, this.byStep ? Math.min(4, this.length) : this.length / 1e5, this.length);
    this.show(this.from + part * (this.span - span), span);
  }

  itemAt(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const [x, y] = [event.clientX - left, event.clientY - top];
    const within = (slack) => this.drawn.findLast((box) =>
      x >= box.x - slack && x <= box.x + box.width + slack && y >= box.y - slack && y <= box.y + box.height + slack);
    return x < Timeline.LEFT ? undefined : (within(0) ?? within(3))?.item;
  }

  selected(from) {
    const step = state.item.steps[0];
    const seen = !step || (this.startOf(step.end) >= this.from && this.startOf(step.id) <= this.from + this.span);
    this.show(seen || from === this.canvas ? this.from : this.startOf(step.id) - this.span / 2, this.span);
  }
  searched() { this.paint(); }
  recolour() {
    this.colours.clear();
    this.paint();
  }

  /** The style sheet's colours follow the theme, and only an element can resolve them. */
  colour(name) {
    if (!this.colours.has(name)) {
      this.canvas.style.color = `var(--${name})`;
      this.colours.set(name, getComputedStyle(this.canvas).color);
    }
    return this.colours.get(name);
  }
  fill({ x, y, width, height }, colour, opacity = 1) {
    Object.assign(this.pen, { fillStyle: this.colour(colour), globalAlpha: opacity });
    // A gap parts neighbours, where there is room for one.
    this.pen.fillRect(x, y, width > 4 ? width - 1 : Math.max(width, 0.6), height > 4 ? height - 1 : Math.max(height, 1));
  }
  write(text, x, y, colour, textAlign = "left") {
    Object.assign(this.pen, { fillStyle: this.colour(colour), globalAlpha: 1, textAlign });
    this.pen.fillText(text, x, y);
  }
  label(box, y = box.y + box.height / 2) {
    if (box.width < 36 || box.height < 13) return;
    this.write(fitted(brief(box.item.title), box.width - 8, { keepsEnd: box.item.sort === "value" }), box.x + 4, y, "text");
  }
  /** The visible part of the steps from `first` up to `end`, or null. */
  boxOf(item, first, end, y, height) {
    const x = Math.max(this.xOf(this.startOf(first)), Timeline.LEFT);
    const width = Math.min(this.xOf(this.startOf(end)), Timeline.LEFT + this.plotWidth) - x;
    if (width <= 0) return null;
    this.drawn.push({ item, x, y, width, height });
    return this.drawn.at(-1);
  }

  paint() {
    const { canvas, pen } = this;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: FONTS.plain, textBaseline: "middle" });
    this.plotWidth = canvas.clientWidth - Timeline.LEFT - Timeline.RIGHT;
    this.drawn = [];
    const stepsTop = Timeline.AXIS + this.depths * this.groupHeight;
    const [top, bottom] = [stepsTop + Timeline.STEP + 10, canvas.clientHeight - 10];
    const yOf = (offset) => bottom - offset / (plan.arenaBytes || 1) * (bottom - top);
    this.paintAxes(stepsTop, yOf);
    this.paintSteps(stepsTop, bottom);
    this.paintArena(yOf);
  }

  paintAxes(stepsTop, yOf) {
    const { LEFT, AXIS, STEP } = Timeline;
    for (const tick of ticksOf(this.from, this.from + this.span, this.plotWidth / 90, this.byStep ? 1 : 1e-9)) {
      const x = this.xOf(tick);
      this.fill({ x, y: 5, width: 1, height: AXIS - 5 }, "rule");
      const text = this.byStep ? `#${tick}` : this.span < this.length / 50 ? `${Number((tick * 1e6).toFixed(3))} µs` : timeText(tick);
      if (x < LEFT + this.plotWidth - 36) this.write(text, x + 4, AXIS / 2 + 1, "muted");
    }
    this.write("steps", LEFT - 6, stepsTop + STEP / 2, "muted", "right");
    if (!this.arena.length) return this.write("No value needs the arena.", LEFT, yOf(0.5), "muted");
    for (const tick of ticksOf(0, plan.arenaBytes, 4, 1)) {
      this.fill({ x: LEFT, y: yOf(tick), width: this.plotWidth, height: 1 }, "rule");
      this.write(bytesText(tick), LEFT - 6, yOf(tick), "muted", "right");
    }
  }

  paintSteps(top, bottom) {
    const chosen = [];
    for (const step of steps) {
      const box = isGroup(step)
        ? this.boxOf(step, step.id, step.end, Timeline.AXIS + step.depth * this.groupHeight, this.groupHeight)
        : this.boxOf(step, step.id, step.end, top, Timeline.STEP);
      if (!box) continue;
      const opacity = matches(step) ? 1 : 0.2;
      this.fill(box, isGroup(step) ? "value" : step.heat, opacity * 0.5);
      if (step.ratio && !isGroup(step)) {
        const [start, end] = [step.id, step.end].map((number) => this.xOf(this.startOf(number)));
        const width = Math.min(start + (end - start) / Math.max(step.ratio, 1) - box.x, box.width);
        if (width > 0) this.fill({ x: box.x, y: top + Timeline.STEP - 8, width, height: 8 }, step.heat, opacity);
      }
      if (opacity === 1) this.label(box, isGroup(step) ? undefined : top + 11);
      if (state.steps.has(step)) chosen.push(box);
    }
    for (const box of chosen) {
      this.fill({ ...box, y: top + Timeline.STEP, height: bottom - top - Timeline.STEP }, "accent", 0.12);
      Object.assign(this.pen, { strokeStyle: this.colour("accent"), globalAlpha: 1, lineWidth: 2 });
      this.pen.strokeRect(box.x, box.y, Math.max(box.width - 1, 0.5), box.height - 1);
    }
  }

  paintArena(yOf) {
    const roleOf = (value) => (state.written.has(value) ? "written" : state.read.has(value) ? "read" : "value");
    const marked = (value) => roleOf(value) !== "value";
    for (const value of [...this.arena.filter((other) => !marked(other)), ...this.arena.filter(marked)]) {
      const y = yOf(value.offset + value.bytes);
      const box = this.boxOf(value, value.first, value.last + 1, y, yOf(value.offset) - y);
      if (!box) continue;
      const lit = marked(value) || matches(value);
      this.fill(box, roleOf(value), marked(value) && box.height >= 13 ? 0.55 : lit ? 0.85 : 0.25);
      if (lit) this.label(box);
    }
    const { pen } = this;
    pen.beginPath();
    for (const step of this.arena.length ? steps : []) {
      for (const number of [step.id, step.id + 1]) {
        pen.lineTo(clamp(this.xOf(this.startOf(number)), Timeline.LEFT, Timeline.LEFT + this.plotWidth), yOf(step.alive));
      }
    }
    Object.assign(pen, { strokeStyle: this.colour("text"), globalAlpha: 0.55, lineWidth: 1 });
    pen.stroke();
  }
}
