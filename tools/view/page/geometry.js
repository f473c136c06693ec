// Turns Graphviz's layouts of closed boxes into one of whatever is open.
//
// A row is as tall as its tallest box, and the x axis is stretched under each
// open box until it fits. Neither changes what is left of or above what, so no
// boxes overlap and no edges cross that did not before.

const BOX_HEIGHT = 42;
const HEADER = 30;
const PADDING = 16;
const ORDERING = -1; // In place of the value that an edge carries.

// The size of an item's box, with its arranged `sections` if it is open.
function measure(item, closedWidth) {
  if (!item.open) return { width: closedWidth, height: BOX_HEIGHT };
  const sections = item.contents.map(arrange);
  const top = HEADER + (item.op ? (sections.length > 1 ? 28 : 14) : 0);
  const used = sections.reduce((sum, section) => sum + section.width + 2 * PADDING, 0);
  const width = Math.max(used, closedWidth + 64);
  let left = (width - used) / 2;
  for (const section of sections) {
    Object.assign(section, { left: left + PADDING, top });
    left += section.width + 2 * PADDING;
  }
  const height = top + largest(sections, (section) => section.height) + (item.op ? PADDING : 4);
  return { width, height, sections };
}

// The least stretching of the x axis that makes room for all of `boxes`.
function stretching(boxes) {
  const grown = boxes.filter((box) => box.width > box.closedWidth);
  const cuts = grown
    .flatMap(({ x, closedWidth }) => [x - closedWidth / 2, x + closedWidth / 2])
    .sort((a, b) => a - b);
  const spans = cuts.slice(1).map((end, i) => {
    const middle = (cuts[i] + end) / 2;
    const over = grown.filter((box) => Math.abs(box.x - middle) < box.closedWidth / 2);
    return [cuts[i], end, largest(over, (box) => box.width / box.closedWidth - 1)];
  });
  return (x) =>
    spans.reduce((sum, [begin, end, extra]) => sum + (clamp(x, begin, end) - begin) * extra, x);
}

// Places the children of a group. A box's x is its centre, and its y its top.
function arrange(group) {
  const [storedBoxes, storedLinks] = group.node.panel;
  const boxes = storedBoxes.map(([id, closedWidth, x, row]) => {
    const item = id >= 0 ? group.site.item(id) : undefined;
    const size = item ? measure(item, closedWidth) : { width: closedWidth, height: 0 };
    return { id, item, closedWidth, x, row, ...size, values: new Set(), arrivals: [] };
  });
  const stretch = stretching(boxes);
  const links = storedLinks.map(([from, to, values, lane]) => ({
    from: boxes[from],
    to: boxes[to],
    values: values.length ? values : [ORDERING],
    lane: lane.map(stretch),
  }));
  for (const box of boxes) box.x = stretch(box.x);

  const sides = boxes.flatMap((box) => [box.x - box.width / 2, box.x + box.width / 2]);
  const xs = sides.concat(links.flatMap((link) => link.lane));
  const left = xs.reduce((a, b) => Math.min(a, b), xs[0] ?? 0);
  for (const box of boxes) box.x -= left;
  for (const link of links) {
    link.lane = link.lane.map((x) => x - left);
    link.to.arrivals.push(link);
    for (const value of link.values) {
      if (link.from.id === ENTRY) link.from.values.add(value);
      if (link.to.id === EXIT) link.to.values.add(value);
    }
  }
  boxes.forEach(untangleEntries);
  const rows = stackRows(boxes, links);
  const padding = group.node.parent < 0 || boxes.some((box) => box.id === EXIT) ? 0 : PADDING - 4;
  const height = (rows.at(-1)?.bottom ?? 0) + padding;
  return { group, boxes, links, rows, height, width: largest(xs, (x) => x - left) };
}

// The x from which a link comes down to its box.
function originOf({ from, to, lane, values }) {
  const own = from.x + (values[0] === ORDERING ? from.width / 2 : 0);
  return lane.at(from.row < to.row ? -1 : 0) ?? own;
}

// Graphviz placed a group's entries without knowing what is outside. Those that
// lead to the same boxes can change places, to match the edges that arrive.
function untangleEntries({ sections: [inner] = [], arrivals }) {
  const targets = (entry) =>
    inner.links.filter(({ from }) => from === entry).map(({ to, lane }) => `${to.id} ${lane}`);
  const origin = (entry) =>
    originOf(arrivals.find(({ values }) => values.some((value) => entry.values.has(value))));
  const entries = inner?.boxes.filter((box) => box.id === ENTRY) ?? [];
  for (const alike of Map.groupBy(entries, (entry) => targets(entry).join()).values()) {
    const xs = alike.map((entry) => entry.x).sort((a, b) => a - b);
    alike.sort((a, b) => origin(a) - origin(b)).forEach((entry, i) => (entry.x = xs[i]));
  }
}

// The further edges move sideways between two rows, the wider the gap.
function stackRows(boxes, links) {
  const rows = Array.from({ length: largest(boxes, (box) => box.row + 1) }, () => ({
    height: 0,
    sway: 0,
  }));
  for (const { row, height } of boxes) rows[row].height = Math.max(rows[row].height, height);
  for (const { from, to, lane } of links) {
    if (to.row !== from.row + lane.length + 1) continue;
    [...lane, to.x].forEach((x, i) => {
      const row = rows[from.row + i + 1];
      row.sway = Math.max(row.sway, Math.abs(x - (lane[i - 1] ?? from.x)));
    });
  }
  rows.forEach((row, i) => {
    const above = rows[i - 1];
    const gap = (above?.height && row.height ? 22 : 14) + Math.min(row.sway / 9, 50);
    row.top = above ? above.bottom + gap : 0;
    row.bottom = row.top + row.height;
  });
  for (const box of boxes) box.y = rows[box.row].top;
  return rows;
}

// The boxes inside an open box at which `value` enters or leaves it.
function doors(box, value, side) {
  const { op, callees } = box.item ?? {};
  return (box.sections ?? []).flatMap((section, i) => {
    const binding = callees[i]?.binding;
    const isDoor = ({ id, item, values, row }) => {
      if (!op) return id === side && values.has(value);
      const { kind, index } = item.node;
      return side === ENTRY
        ? kind === "input" && row === 0 && op.operands[binding.slots[index]] === value
        : kind === "output" &&
            row === section.rows.length - 1 &&
            op.results[binding.outputs[index]] === value;
    };
    return section.boxes.filter(isDoor).map((door) => ({
      x: box.x - box.width / 2 + section.left + door.x,
      y: box.y + section.top + door.y + (side === EXIT ? door.height : 0),
      ends: Boolean(op),
    }));
  });
}

function departures({ from }, value) {
  const inner = doors(from, value, EXIT);
  if (inner.length) return inner;
  const shift = value === ORDERING && from.item ? from.width / 2 - 16 : 0;
  return [{ x: from.x + shift, y: from.y + from.height }];
}

// Edges arrive side by side, in the order in which they come down.
function arrivals(link, value) {
  const { to } = link;
  const inner = doors(to, value, ENTRY);
  if (inner.length) return inner;
  if (!to.item) return [{ x: to.x, y: to.y }];
  const place = to.arrivals.toSorted((a, b) => originOf(a) - originOf(b)).indexOf(link);
  const count = to.arrivals.length;
  const spacing = Math.min(20, (to.closedWidth - 32) / count);
  return [{ x: to.x + (place - (count - 1) / 2) * spacing, y: to.y, ends: true }];
}

// Joins upright runs, each [x, first y, last y, direction], with curves.
function pathThrough(runs) {
  return runs
    .map(([x, first, last, direction], i) => {
      if (i === 0) return `M${x},${first}V${last}`;
      const [fromX, , fromY, fromDirection] = runs[i - 1];
      const bend = direction === fromDirection ? clamp(Math.abs(first - fromY) * 0.6, 8, 80) : 20;
      const leave = fromY + fromDirection * bend;
      return `C${fromX},${leave} ${x},${first - direction * bend} ${x},${first}V${last}`;
    })
    .join("");
}

// The lines that draw a link: one, unless an open box parts its values.
function routes(link, rows) {
  const { from, to, lane } = link;
  const passes =
    from.row < to.row
      ? lane.map((x, i) => [x, rows[from.row + 1 + i].top, rows[from.row + 1 + i].bottom, 1])
      : lane.map((x, i) => [x, rows[to.row + i].bottom, rows[to.row + i].top, -1]).reverse();
  const found = new Map();
  const mayPart = from.sections || to.sections;
  for (const values of mayPart ? link.values.map((value) => [value]) : [link.values]) {
    for (const start of departures(link, values[0])) {
      for (const end of arrivals(link, values[0])) {
        const path = pathThrough([
          [start.x, start.y, rows[from.row].bottom, 1],
          ...passes,
          [end.x, to.y - (end.ends ? 5 : 0), end.y - (end.ends ? 5 : 0), 1],
        ]);
        const isUnrouted = !lane.length && to.row !== from.row + 1;
        const route = cached(found, path, () => ({ path, end, isUnrouted, values: [] }));
        for (const value of values) route.values.push(value);
      }
    }
  }
  return [...found.values()];
}
