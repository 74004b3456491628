// The header, and what joins the views: the address, the search and the theme.

function showHeader() {
  const total = (name, text, aside) => make("div", {}, make("dt", {}, name), make("dd", {}, text, " ", make("small", {}, aside)));
  const title = shown(plan.title || "Treadle");
  document.title = `${title} on ${plan.device}`;
  document.body.classList.toggle("untimed", !timed);
  replace(byId("title"), title, " ", muted(`on ${plan.device}`));
  byId("notes").textContent = plan.notes.map((note) => shown(note, 1000)).join(". ");
  replace(byId("totals"),
    timed && total("All steps", timeText(plan.time), plan.floor > 0 && `${ratioText(plan.time / plan.floor)} floor`),
    timed && total("Floor", timeText(plan.floor)),
    total("Steps", countText(steps.length), plural(kernels.length, "kernel")),
    total("Arena", bytesText(plan.arenaBytes), `${bytesText(plan.mostAliveBytes)} alive`),
    total("Weights", bytesText(plan.weightBytes)));
  const tuned = plan.choices.map(({ work, chosen, replaced, gain }) =>
    `Tuning made ${work} ${gain.toFixed(2)}× as fast, with ${chosen} in place of ${replaced}.`);
  const method = timed ? plan.method : ["This is a plan, and has no times. A profile has them."];
  replace(byId("method"), [...method, ...tuned].map((sentence) => make("p", {}, shown(sentence, 1000))));
}

/** The address names the selection, so links work and the browser can go back along them. */
function followAddress() {
  const [, sort, id] = location.hash.match(/^#(step|kernel|node|value)-(\d+)$/) ?? [];
  select(collections[sort]?.[Number(id)]);
}

function addressView() {
  let waiting;
  return {
    selected() {
      clearTimeout(waiting); // Browsers limit how often it may change.
      waiting = setTimeout(() => history.replaceState(null, "", addressOf(state.item)), 200);
    },
  };
}

function listenToSearch(tables) {
  const box = byId("search");
  box.oninput = () => search(box.value);
  box.onkeydown = (event) => {
    if (event.key === "Enter") tables.nextMatch(event.shiftKey ? -1 : 1);
    if (event.key === "Escape") search((box.value = ""));
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === box) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
}

function listenToTheme(timeline) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { style } = document.documentElement;
  system.onchange = () => timeline.recolour();
  byId("theme").onclick = () => {
    const isDark = style.colorScheme ? style.colorScheme === "dark" : system.matches;
    style.colorScheme = isDark ? "light" : "dark";
    timeline.recolour();
  };
}

function start() {
  showHeader();
  const [timeline, tables] = [new Timeline(), new Tables()];
  views.push(timeline, tables, graphView(), detailsView(), addressView());
  listenToSearch(tables);
  listenToTheme(timeline);
  addEventListener("hashchange", followAddress);
  followAddress();
  if (!state.item) select(tables.rows[0]);
}

start();
