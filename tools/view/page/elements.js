// Makes elements and text. Strings only ever become text nodes, never markup.

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);

function replace(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const largest = (list, measure) => list.reduce((most, x) => Math.max(most, measure(x)), 0);

const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function formatBytes(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), 5);
  return `${Number((bytes / 1024 ** power).toFixed(2))} ${"KMGTP"[power - 1]}iB`;
}

const exactBytes = (bytes) =>
  bytes < 1024 ? counted(bytes, "byte") : `${formatBytes(bytes)} (${counted(bytes, "byte")})`;

// As in page.css.
const ruler = document.createElement("canvas").getContext("2d");
const family = (name) => getComputedStyle(document.body).getPropertyValue(name);
const FONTS = {
  title: `600 13px ${family("--sans")}`,
  aside: `12px ${family("--sans")}`,
  note: `11px ${family("--mono")}`,
};

function textWidth(text, font) {
  ruler.font = FONTS[font];
  return ruler.measureText(text).width;
}

// Takes out the middle, since names tend to differ at their ends.
function shortened(text, font, width) {
  if (textWidth(text, font) <= width) return text;
  const letters = [...text];
  for (let kept = Math.min(letters.length, width >> 2); kept > 2; --kept) {
    const head = Math.floor(kept * 0.6);
    const short = `${letters.slice(0, head).join("")}…${letters.slice(head - kept).join("")}`;
    if (textWidth(short, font) <= width) return short;
  }
  return "";
}

// Shows the lines that `describe` gives for the pointer's place, if any.
function addTooltip(element, describe) {
  const tooltip = byId("tooltip");
  element.addEventListener("pointerleave", () => (tooltip.hidden = true));
  element.addEventListener("pointerdown", () => (tooltip.hidden = true));
  element.addEventListener("pointermove", (event) => {
    const lines = event.buttons ? null : describe(event);
    tooltip.hidden = !lines;
    if (!lines) return;
    replace(tooltip, lines.map((line) => html("div", {}, line)));
    tooltip.style.left = "0";
    const { offsetWidth, offsetHeight } = tooltip;
    tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - offsetWidth - 8)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 18, innerHeight - offsetHeight - 8)}px`;
  });
}

// Calls `move` with each step of a drag. A drag does not end in a click.
function addDrag(element, move) {
  let last = null;
  let dragged = false;
  element.addEventListener("pointerdown", (event) => {
    last = event;
    dragged = false;
  });
  addEventListener("pointerup", () => (last = null));
  addEventListener("pointermove", (event) => {
    if (event.pointerId !== last?.pointerId || !event.buttons) return;
    const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
    if (!dragged && Math.hypot(dx, dy) < 4) return;
    dragged = true;
    last = event;
    move(dx, dy, event);
  });
  element.addEventListener("click", (event) => dragged && event.stopImmediatePropagation(), true);
}
