// test_report.py puts this into a page. It clicks and types as a reader would, and leaves what it saw.
const seen = { errors: [] };
addEventListener("error", (event) => seen.errors.push(event.message));
addEventListener("load", async () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector, text = "") => all(selector).find((found) => found.textContent.includes(text));
  const press = (target, key) => target.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  const click = (target, at) => target.dispatchEvent(new MouseEvent("click", { bubbles: true, ...at }));
  const column = (number) => all("#table .rows .row").map((row) => row.children[number].textContent);
  const selection = () => ({
    kind: one("#details p").textContent,
    title: one("#details h2").textContent,
    source: one("#source")?.textContent,
    boxes: all("#graph .chosen .name").map((name) => name.textContent),
  });
  const find = (query) => {
    one("#search").value = query;
    one("#search").dispatchEvent(new Event("input"));
  };

  seen.title = one("h1").textContent;
  seen.boxes = all("#graph .box:not(.port)").length;
  seen.first = selection();
  click(one("#table .head button", "Time"));
  seen.byTime = column(0).map(Number);
  click(one("#graph .box", "Tanh"));
  seen.clicked = selection();
  press(one("#graph"), "ArrowRight");
  seen.next = selection();

  click(one("#by-step"));
  const { left, top, height } = one("#timeline").getBoundingClientRect();
  seen.inTimeline = [];
  for (let y = 0; y < height; y += 4) {
    click(one("#timeline"), { clientX: left + 70, clientY: top + y });
    seen.inTimeline.push(selection().kind);
  }

  click(one("[role=tab]", "Nodes"));
  seen.nodes = [];
  for (const key of column(0).map((_, i) => (i === 0 ? "Home" : "ArrowDown"))) {
    press(one("#table"), key);
    seen.nodes.push(selection().title);
  }
  find("tanh");
  seen.found = column(2);
  press(one("#search"), "Enter");
  const followed = new Promise((resolve) => addEventListener("hashchange", resolve));
  one("#details a").click();
  await followed;
  seen.followed = selection();

  seen.intruders = all("img, iframe, marquee").length + (window.intruded ?? 0);
  seen.overflows = document.documentElement.scrollWidth > innerWidth;
  document.body.textContent = `seen:${encodeURIComponent(JSON.stringify(seen))};`;
});
