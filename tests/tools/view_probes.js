// What view_test.cc asks of a page. It looks only at elements, as a person would.

const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);
const textOf = (selector) => one(selector).innerText.replace(/\s+/g, " ");
const nameOf = (element) => element.getAttribute("aria-label").replace(/#\d+/g, "");

// Boxes go by their names, without the ops' numbers.
const names = (selector = ".box") => all(selector).map(nameOf);
const box = (name) => all(".box").find((element) => nameOf(element) === name);
const frameOf = (element) => element.querySelector(":scope > .frame").getBoundingClientRect();
const toggleOf = (name) => box(name).querySelector(":scope > .toggle");
const linkTo = (text) => all("#details .link").find((each) => each.innerText.includes(text));

function middle(element) {
  if (element instanceof HTMLElement) element.scrollIntoView({ block: "nearest" });
  const { left, top, width, height } = element.getBoundingClientRect();
  return [left + width / 2, top + height / 2];
}

function pointOn(edge, part = 0.5) {
  const wire = edge.querySelector(".wire");
  const point = wire.getPointAtLength(wire.getTotalLength() * part);
  const { x, y } = new DOMPoint(point.x, point.y).matrixTransform(wire.getScreenCTM());
  return [x, y];
}

// The edges that end just above a box.
const edgesInto = (name, kind = "") =>
  all(`.edge${kind}`).filter((edge) => {
    const [[x, y], { left, right, top }] = [pointOn(edge, 1), frameOf(box(name))];
    return left < x && x < right && Math.abs(y - top) < 8;
  });

// The exact bytes of the figures above the charts.
const shownFigures = () => all("#figures > div").map((each) => Number(each.title.replace(/\D/g, "")));

// Where a box overlaps another or leaves its frame, or an edge crosses a box.
function clashes() {
  const found = [];
  const boxes = all(".box").map((element) => ({ element, frame: frameOf(element) }));
  for (const { element: a, frame: p } of boxes) {
    for (const { element: b, frame: q } of boxes) {
      if (b.contains(a)) continue;
      const overlap = p.left < q.right && q.left < p.right && p.top < q.bottom && q.top < p.bottom;
      const holds = p.left < q.left && q.right < p.right && p.top < q.top && q.bottom < p.bottom;
      if (a.contains(b) ? !holds : overlap) found.push(`${nameOf(a)} and ${nameOf(b)}`);
    }
  }
  const closed = boxes.filter(({ element }) => !element.matches(".open"));
  for (const edge of all(".edge")) {
    for (let part = 0.05; part < 1; part += 0.05) {
      const [x, y] = pointOn(edge, part);
      for (const { element, frame } of closed) {
        const depth = Math.min(x - frame.left, frame.right - x, y - frame.top, frame.bottom - y);
        if (depth > frame.height / 20) found.push(`an edge and ${nameOf(element)}`);
      }
    }
  }
  return found;
}
