// Draws the graph and folds it. Only what is unfolded has elements.

const MOST_BOXES = 4000;

const drawing = {
  size: { width: 0, height: 0 },
  boxes: new Map(), // By item: its element, and its place in the whole graph.
  edges: [],
  headers: [], // The titles of open boxes, which go on top of all edges.
  things: new WeakMap(), // By element: the item or the edge that it draws.
};

function drawToggle({ open }) {
  return svg(
    "g",
    { class: "toggle", transform: `translate(15,${open ? 15 : 21})` },
    svg("rect", { x: -11, y: -11, width: 22, height: 22, rx: 5 }),
    svg("path", { d: open ? "M-4,-2l4,4l4,-4" : "M-2,-4l4,4l-4,4" }),
  );
}

function drawLabel({ node, site, open, contents }, width) {
  const folds = contents.length > 0;
  const left = folds ? 28 : 12;
  const room = width - left - 8;
  const title = shortened(node.title, "title", room);
  const extra = open ? [node.aside, node.note].filter(Boolean).join(" · ") : node.aside;
  const aside = shortened(extra, "aside", room - textWidth(title, "title") - 6);
  const at = folds ? { x: left } : { x: width / 2, "text-anchor": "middle" };
  const faint = aside && svg("tspan", { class: "aside", dx: 6 }, aside);
  return [
    svg("text", { class: "title", y: open ? 20 : 18, ...at }, title, faint),
    !open && svg("text", { class: "note", y: 33, ...at }, shortened(node.note, "note", room)),
    site.caller && node.value !== undefined && drawBinding(site, node, width),
  ];
}

// Beside a callee's input or output: where it is at the call site.
function drawBinding({ binding }, { kind, index }, width) {
  const output = binding.outputs[index];
  const result = output === CONDITION ? "condition" : `output ${output}`;
  const [text, y] =
    kind === "input" ? [`slot ${binding.slots[index]}`, -5] : [result, BOX_HEIGHT + 12];
  return svg("text", { class: "note binding", x: width / 2 + 7, y }, text);
}

function drawBox({ item, x, y, width, height, sections = [] }, originX, originY) {
  const left = x - width / 2;
  const place = { left: originX + left, top: originY + y, width, height };
  const rx = item.style === "port" ? height / 2 : 7;
  const isStack = !item.open && item.contents.length > 0;
  const element = svg(
    "g",
    {
      class: `box ${item.style}${item.open ? " open" : ""}`,
      transform: `translate(${left},${y})`,
      "aria-label": item.name,
    },
    isStack && svg("rect", { class: "stack", x: 3, y: 3, width, height, rx }),
    svg("rect", { class: "frame", width, height, rx }),
    sections.map((section, i) => {
      const { role } = section.group.site;
      const edge = section.left - PADDING;
      return [
        i > 0 && svg("line", { class: "divider", x1: edge, x2: edge, y1: HEADER, y2: height }),
        sections.length > 1 && svg("text", { class: "caption", x: edge + 8, y: HEADER + 10 }, role),
        drawSection(section, place.left, place.top),
      ];
    }),
    item.contents.length > 0 && drawToggle(item),
    !item.open && drawLabel(item, width),
  );
  if (item.open) {
    const transform = `translate(${place.left},${place.top})`;
    drawing.headers.push(svg("g", { class: "header", transform }, drawLabel(item, width)));
  }
  drawing.boxes.set(item, { element, ...place });
  drawing.things.set(element, item);
  return element;
}

function drawEdge({ path, end, values, isUnrouted }, { from, to }, site) {
  const isOrdering = values[0] === ORDERING;
  const { operands, updates = [] } = to.item?.op ?? {};
  const isUpdate = updates.some((slot) => values.includes(operands[slot]));
  const kind = isOrdering ? "ordering" : isUpdate ? "data update" : "data";
  const element = svg(
    "g",
    { class: `edge ${kind}${isUnrouted ? " unrouted" : ""}` },
    svg("path", { class: "reach", d: path }),
    svg("path", { class: "wire", d: path }),
    end.ends && svg("path", { class: "head", d: `M${end.x},${end.y}l-3.5,-7h7z` }),
  );
  const tensors = isOrdering ? [] : values.map(site.tensor);
  const edge = { element, tensors, from: from.item, to: to.item };
  drawing.edges.push(edge);
  drawing.things.set(element, edge);
  return element;
}

function drawSection({ group, boxes, links, rows, left = 0, top = 0 }, originX, originY) {
  const edges = links.flatMap((link) =>
    routes(link, rows).map((route) => drawEdge(route, link, group.site)),
  );
  return svg(
    "g",
    { transform: `translate(${left},${top})` },
    svg("g", {}, edges.filter((edge) => edge.matches(".unrouted"))),
    boxes.map((box) => box.item && drawBox(box, originX + left, originY + top)),
    edges.filter((edge) => !edge.matches(".unrouted")),
  );
}

// `anchor`, an item, stays where it is on the screen.
function drawGraph(anchor) {
  const before = drawing.boxes.get(anchor);
  drawing.boxes = new Map();
  drawing.edges = [];
  drawing.headers = [];
  drawing.size = arrange(mainSite.root);
  replace(byId("world"), drawSection(drawing.size, 0, 0), drawing.headers);
  const after = drawing.boxes.get(anchor);
  if (before && after) {
    const dx = before.left + before.width / 2 - after.left - after.width / 2;
    camera.moveTo(camera.x + dx * camera.scale, camera.y + (before.top - after.top) * camera.scale);
  }
  markGraph();
}

// The item, or else the closed box that hides it.
function shownAs(item) {
  while (item && !drawing.boxes.has(item)) item = item.parent;
  return item;
}

function markGraph() {
  const { thing, marked } = selection;
  const items = [thing, ...marked].filter((each) => each instanceof Item);
  const shown = new Set(items.map(shownAs));
  for (const [item, { element }] of drawing.boxes) {
    element.classList.toggle("selected", item === thing);
    element.classList.toggle("marked", shown.has(item));
  }
  // An op's operands may have other readers, whose edges are not its own.
  const leadsAstray = ({ from, to }) =>
    thing?.op && to && from !== thing && !thing.isWithin(to) && !(from && thing.isWithin(from));
  for (const edge of drawing.edges) {
    const isMarked = edge.tensors.some((tensor) => marked.has(tensor)) && !leadsAstray(edge);
    // Edges share lanes, so a marked one has to come to the front.
    if (isMarked && !edge.element.matches(".marked")) edge.element.parentNode.append(edge.element);
    edge.element.classList.toggle("marked", isMarked);
  }
}

function revealItem(item) {
  if (!drawing.boxes.has(item)) {
    const anchor = shownAs(item);
    for (let outer = item.parent; outer; outer = outer.parent) outer.open = true;
    drawGraph(anchor);
  }
  camera.show(drawing.boxes.get(item));
}

function toggleItem(item) {
  if (!item.contents.length) return;
  item.open = !item.open;
  drawGraph(item);
}

// The box nearest to the middle of the pane, or the one with the selection.
function centralItem(items) {
  const { width, height } = camera.pane;
  const distance = (item) => {
    const { left, top } = drawing.boxes.get(item);
    const { x, y, scale } = camera;
    return Math.hypot(left * scale + x - width / 2, top * scale + y - height / 2);
  };
  return items.reduce((a, b) => (distance(b) < distance(a) ? b : a), items[0]);
}

// Opens the closed boxes, from the top, for as long as the page stays quick.
function unfoldLevel() {
  const closed = [...drawing.boxes.keys()].filter((item) => !item.open && item.contents.length);
  let count = drawing.boxes.size;
  for (const item of closed) {
    count += item.children.length;
    item.open = count <= MOST_BOXES;
  }
  drawGraph(shownAs(selection.focus) ?? centralItem(closed));
}

function foldLevel() {
  const isInnermost = (item) => item.open && !item.children.some((child) => child.open);
  const innermost = [...drawing.boxes.keys()].filter(isInnermost);
  const anchor = centralItem(innermost);
  for (const item of innermost) item.open = false;
  drawGraph(anchor);
}

// A small program starts with all open, and a large one down to the level at
// which no box holds most of it.
function unfoldAtFirst() {
  const weights = new Map();
  const weight = (item) =>
    cached(weights, item.node, () => item.children.reduce((sum, each) => sum + weight(each), 1));
  const total = weight(mainSite.root);
  const pending = mainSite.root.children;
  for (const item of pending) {
    item.open = item.contents.length > 0 && (total <= 64 || weight(item) > 0.45 * total);
    if (item.open) pending.push(...item.children);
  }
}

// Selects the nearest closed box in the direction (dx, dy).
function moveSelection(dx, dy) {
  const closed = [...drawing.boxes.keys()].filter((item) => !item.open);
  const current = shownAs(selection.focus);
  if (!current) return select(centralItem(closed));
  const from = drawing.boxes.get(current);
  const cost = (item) => {
    const { left, top, width } = drawing.boxes.get(item);
    const [x, y] = [left + width / 2 - from.left - from.width / 2, top - from.top];
    const ahead = x * dx + y * dy;
    return ahead > 1 ? ahead + Math.abs(x * dy) / 2 + Math.abs(y * dx) * 8 : Infinity;
  };
  const next = closed.reduce((a, b) => (cost(b) < cost(a) ? b : a), current);
  if (next !== current) select(next);
}

function thingAt({ target }) {
  return drawing.things.get(target.closest(".box, .edge"));
}

byId("graph").addEventListener("click", (event) => {
  const thing = thingAt(event);
  if (event.target.closest(".toggle")) toggleItem(thing);
  else if (thing instanceof Item || !thing) select(thing, false);
  else {
    // Each click on an edge of several tensors takes the next.
    const next = (thing.tensors.indexOf(selection.thing) + 1) % thing.tensors.length;
    select(thing.tensors[next] ?? thing.to ?? thing.from, false);
  }
});
byId("graph").addEventListener("dblclick", (event) => {
  const thing = thingAt(event);
  if (thing instanceof Item && !event.target.closest(".toggle")) toggleItem(thing);
});
addTooltip(byId("graph"), (event) => {
  const thing = thingAt(event);
  if (!thing || thing.open) return null;
  if (thing instanceof Item) return [thing.name, thing.node.note];
  const { tensors } = thing;
  if (!tensors.length) return ["ordering edge"];
  const line = ({ name, value }) => `${name}: ${value.type}, ${formatBytes(value.bytes)}`;
  const lines = tensors.slice(0, 6).map(line);
  return tensors.length > 1 ? [counted(tensors.length, "tensor"), ...lines] : lines;
});
selection.listeners.push((reveal) => {
  if (reveal && selection.focus) revealItem(selection.focus);
  markGraph();
});
