// Elements and text. Names reach the page only as text nodes, which is all that `make` adds.

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}
const make = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const draw = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const replace = (parent, ...children) => parent.replaceChildren(fill(new DocumentFragment(), {}, children));
const muted = (text) => make("span", { class: "muted" }, text);

const clamp = (x, least, most) => Math.max(least, Math.min(most, x));
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const greatest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);
const unique = (items) => [...new Set(items)];

/** A name of at most `length` letters, whose end often tells most. Invisible letters are spelled. */
function shown(name, length = 300) {
  const head = Math.floor(length / 3);
  const cut = name.length > length ? `${name.slice(0, head)}…${name.slice(head + 1 - length)}` : name;
  const spell = (letter) => `\\u{${letter.codePointAt(0).toString(16)}}`;
  return cut.toWellFormed().replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, spell);
}
/** Without the ending that PyTorch's exporter gives to every value. */
const brief = (name) => shown(name).replace(/(?<=.)_output_0$/, "");
/** A name that loses its start where room is short. */
const tail = (name, more = "") => make("span", { class: `tail ${more}` }, make("bdi", { dir: "ltr" }, brief(name)));

const FONTS = { plain: "11px system-ui, sans-serif", bold: "600 12px system-ui, sans-serif" };
const ruler = new OffscreenCanvas(1, 1).getContext("2d");
const letterWidths = { plain: new Map(), bold: new Map() };

/** What fits a width in a drawing, which has no way of its own to cut text. */
function fitted(text, width, { font = "plain", keepsEnd = false } = {}) {
  const widths = letterWidths[font];
  const widthOf = (letter) => {
    if (!widths.has(letter)) widths.set(letter, Object.assign(ruler, { font: FONTS[font] }).measureText(letter).width);
    return widths.get(letter);
  };
  const letters = [...text];
  let over = sum(letters, widthOf) - width;
  if (over <= 0) return text;
  for (over += widthOf("…"); over > 0 && letters.length;) over -= widthOf(keepsEnd ? letters.shift() : letters.pop());
  return letters.length < 3 ? "" : keepsEnd ? `…${letters.join("")}` : `${letters.join("")}…`;
}

function scaled(amount, units) {
  const power = clamp(Math.floor(Math.log10(Math.abs(amount) * 1.0005 || 1) / 3), 0, units.length - 1);
  const number = amount / 1000 ** power;
  return `${Number(number.toPrecision(3))} ${units[power]}`;
}
const timeText = (seconds) => (seconds ? scaled(seconds * 1e9, ["ns", "µs", "ms", "s"]) : "0");
const bytesText = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const flopsText = (flops) => scaled(flops, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);
const countText = (count) => count.toLocaleString("en");
const plural = (count, noun, ending = "s") => `${countText(count)} ${noun}${count === 1 ? "" : ending}`;
const ratioText = (ratio) => (ratio ? `${ratio.toFixed(ratio < 10 ? 1 : 0)}×` : "");
const shapeText = ({ shape }) => (shape.length === 1 ? `[${shape}]` : shape.join("×") || "scalar");
const typeText = (value) => `${value.dtype} ${shapeText(value)}`;

/** Shows lines beside the pointer. With none, it hides. */
function showTip(event, [first, ...others] = []) {
  const tip = byId("tip");
  tip.hidden = !first;
  if (!first) return;
  replace(tip, make("b", {}, first), others.map((line) => make("div", { class: "muted" }, line)));
  tip.style.left = tip.style.top = 0;
  const { width, height } = tip.getBoundingClientRect();
  const below = event.clientY + 16 + height < innerHeight;
  tip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - width - 20)}px`;
  tip.style.top = `${event.clientY + (below ? 16 : -8 - height)}px`;
}
