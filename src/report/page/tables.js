// Sortable tables of the steps, kernels, nodes and values. Only the rows in view exist.

/** A bar of a time, whose solid part is the floor. `full` is the time that fills the width. */
function meter({ time, floor, heat }, full) {
  const part = (seconds) => make("div", { style: `width: ${Math.min(100 * seconds / full, 100) || 0}%` });
  return make("div", { class: `meter ${heat}` }, part(time), part(Math.min(floor, time)));
}

/** A column has a title, a width, a `key` to sort by and a `cell`. A narrow pane drops `spare` ones. */
const numberColumn = (title, width, key, text, hint) =>
  ({ title, width: `${width}px`, key, cell: (item) => text(key(item)), numeric: true, hint });
const textColumn = (title, share, key, cell = (item) => shown(key(item))) =>
  ({ title, width: `minmax(0, ${share}fr)`, key, cell });
const idColumn = (items) => ({ ...numberColumn("#", 26 + 7 * `${items.length}`.length, (item) => item.id, String), rises: true });
const workColumn = (indents) => textColumn("Work", 3, (item) => item.title, (item, inOrder) =>
  make("div", { class: "pair" }, make("span", {}, "\u2003".repeat(indents && inOrder ? item.depth : 0), shown(item.title)),
    tail(item.subject, "muted")));

function costColumns(items) {
  if (!timed) {
    return [numberColumn("Arithmetic", 104, (item) => item.flops, flopsText), numberColumn("Moves", 76, (item) => item.bytes, bytesText)];
  }
  const longest = greatest(items, (item) => item.time);
  // A group would outrank the steps inside it, which are what can be made faster.
  const own = (key) => (item) => (item.sort === "step" && isGroup(item) ? -Infinity : item[key]);
  const column = (title, width, key, text, hint) => ({ ...numberColumn(title, width, own(key), text, hint), cell: (item) => text(item[key]) });
  return [
    column("Time", 68, "time", (time) => (time ? timeText(time) : "not run")),
    { ...column("Floor", 68, "floor", (floor) => (floor ? timeText(floor) : ""), "The least time for its arithmetic or its bytes"), spare: true },
    column("Ratio", 54, "ratio", ratioText, "Its time divided by its floor"),
    { ...column("Above floor", 96, "excess", timeText, "Its time less its floor: what there is to gain"),
      cell: (item) => meter(item, longest), initial: true },
  ];
}

const stepsText = (list) => list.slice(0, 8).map((step) => step.id).join(", ");
const TABS = [
  { title: "Steps", items: steps, columns: [idColumn(steps), workColumn(true), ...costColumns(leaves)] },
  { title: "Kernels", items: kernels, columns: [idColumn(kernels), workColumn(false),
    { ...numberColumn("Steps", 54, (kernel) => kernel.steps.length, countText), spare: true }, ...costColumns(kernels)] },
  { title: "Nodes", items: nodes, columns: [idColumn(nodes),
    textColumn("Name", 5, (node) => node.title, (node) => tail(node.title)),
    textColumn("Operator", 2, (node) => node.type), textColumn("Fate", 1.5, (node) => node.fate),
    textColumn("Steps", 1.2, (node) => node.steps[0]?.id ?? steps.length, (node) => stepsText(node.steps))] },
  { title: "Values", items: values, columns: [idColumn(values),
    textColumn("Name", 4, (value) => value.title, (value) => tail(value.title)),
    textColumn("Type", 3, typeText), textColumn("Place", 1.3, (value) => value.place),
    numberColumn("Size", 70, (value) => value.bytes, bytesText)] },
].filter((tab, i) => i === 0 || tab.items.length);

class Tables {
  static ROW = 26;
  static NARROW = 500;

  pane = byId("table");
  body = make("div", { class: "rows", role: "rowgroup" });
  tab = TABS[0];
  rows = [];

  constructor() {
    for (const tab of TABS) {
      this.sort(tab, tab.columns.find((column) => column.initial) ?? tab.columns[0]);
      tab.button = make("button", { role: "tab", onclick: () => this.open(tab) }, tab.title, make("small"));
      byId("tabs").append(tab.button);
    }
    byId("tabs").onkeydown = (event) => {
      const next = TABS[moved(event.key, TABS.indexOf(this.tab), TABS.length)];
      if (!next) return;
      event.preventDefault();
      this.open(next);
      next.button.focus();
    };
    this.pane.onkeydown = (event) => this.onKey(event);
    this.pane.onscroll = () => this.paint();
    new ResizeObserver(() => (this.isNarrow === this.pane.offsetWidth < Tables.NARROW ? this.paint() : this.open(this.tab))).observe(this.pane);
    this.searched();
  }

  sort(tab, column) {
    tab.falling = tab.column === column ? !tab.falling : Boolean(column.numeric && !column.rises);
    tab.column = column;
    const keys = tab.items.map(column.key);
    const sign = tab.falling ? -1 : 1;
    tab.sorted = tab.items.toSorted((a, b) => sign * ((keys[a.id] > keys[b.id]) - (keys[a.id] < keys[b.id])));
  }

  heading(column) {
    const { tab } = this;
    const onclick = () => {
      this.sort(tab, column);
      this.open(tab, /* reveals */ false);
      this.pane.querySelector("[aria-sort] button").focus();
    };
    const order = tab.column !== column ? undefined : tab.falling ? "descending" : "ascending";
    return make("div", { role: "columnheader", class: column.numeric && !column.initial ? "right" : "", "aria-sort": order },
      make("button", { onclick, title: column.hint }, column.title));
  }

  open(tab, reveals = true) {
    this.tab = tab;
    this.rows = tab.sorted.filter(matches);
    for (const other of TABS) fill(other.button, { "aria-selected": other === tab, tabindex: other === tab ? 0 : -1 }, []);
    this.isNarrow = this.pane.offsetWidth < Tables.NARROW;
    this.columns = tab.columns.filter((column) => !(column.spare && this.isNarrow));
    this.pane.style.setProperty("--columns", this.columns.map((column) => column.width).join(" "));
    this.pane.ariaRowCount = this.rows.length + 1;
    this.body.style.height = `${this.rows.length * Tables.ROW}px`;
    replace(this.pane, make("div", { class: "row head", role: "row" }, this.columns.map((column) => this.heading(column))),
      this.rows.length ? this.body : make("p", { class: "none" }, tab.items.length ? "Nothing here matches." : "There are none."));
    this.pane.scrollTop = 0;
    if (reveals) this.reveal();
    this.paint();
  }

  isRelated(item) {
    const { item: chosen, read, written } = state;
    if (item.sort === "value") return read.has(item) || written.has(item);
    return chosen && item.sort !== chosen.sort && item.fate !== "constant" && item.steps.some((step) => state.steps.has(step));
  }

  reveal() {
    const exact = this.rows.indexOf(state.item);
    const index = exact >= 0 ? exact : this.rows.findIndex((item) => this.isRelated(item));
    if (index < 0) return;
    const { pane } = this;
    const top = index * Tables.ROW;
    const nearest = clamp(pane.scrollTop, top + 2 * Tables.ROW - pane.clientHeight, top);
    pane.scrollTop = Math.abs(nearest - pane.scrollTop) <= Tables.ROW ? nearest : top - pane.clientHeight / 3;
  }

  paint() {
    const { pane, tab } = this;
    const first = Math.max(Math.floor(pane.scrollTop / Tables.ROW) - 10, 0);
    const inOrder = tab.column.rises && !tab.falling;
    const cell = (column, item) => make("div", { role: "gridcell", class: column.numeric ? "right" : "" }, column.cell(item, inOrder));
    const row = (item, i) => make("div", {
      role: "row", id: `row-${item.id}`, class: this.isRelated(item) ? "row related" : "row",
      "aria-rowindex": first + i + 2, "aria-selected": item === state.item, style: `top: ${(first + i) * Tables.ROW}px`,
      title: shown(item.subject || item.title), onclick: () => select(item, pane),
    }, this.columns.map((column) => cell(column, item)));
    replace(this.body, this.rows.slice(first, first + 20 + Math.ceil(pane.clientHeight / Tables.ROW)).map(row));
    pane.setAttribute("aria-activedescendant", this.body.querySelector('[aria-selected="true"]')?.id ?? "");
  }

  onKey(event) {
    const page = Math.floor(this.pane.clientHeight / Tables.ROW) - 2;
    const next = moved(event.key, this.rows.indexOf(state.item), this.rows.length, page);
    if (next === undefined || event.altKey || ["ArrowLeft", "ArrowRight"].includes(event.key)) return;
    event.preventDefault();
    select(this.rows[next]);
  }

  nextMatch(by) { select(this.rows.at((Math.max(this.rows.indexOf(state.item), by > 0 ? -1 : 0) + by) % this.rows.length)); }

  selected(from) {
    if (from !== this.pane) this.reveal();
    this.paint();
  }

  /** Stays on its tab, unless only others have matches. */
  searched() {
    for (const tab of TABS) {
      tab.found = tab.items.filter(matches).length;
      tab.button.lastChild.textContent = `${state.terms.length ? `${countText(tab.found)} of ` : ""}${countText(tab.items.length)}`;
    }
    this.open([this.tab, ...TABS].find((tab) => tab.found) ?? this.tab, !state.terms.length);
  }
}
