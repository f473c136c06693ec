// Says what the selection is, with a link to everything that it mentions.

const MOST_ROWS = 200;

const code = (text) => html("code", {}, text);
const faint = (text) => html("span", { class: "faint" }, text);

function link(thing, text = thing.shortName ?? thing.name) {
  return html("button", { class: "link", title: thing.name, onclick: () => select(thing) }, text);
}

function links(things, text = () => undefined, most = 24) {
  if (!things.length) return undefined;
  const shown = things.slice(0, most).map((thing, i) => [i > 0 && ", ", link(thing, text(thing))]);
  return [shown, things.length > most && faint(` and ${things.length - most} more`)];
}

const heading = (kind, name) => html("h2", {}, html("span", { class: "kind" }, kind), name);

// Leaves out the facts that have no value.
function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return html("dl", {}, known.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

function table(title, columns, entries, cellsOf) {
  if (!entries.length) return undefined;
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const rows = entries.slice(0, MOST_ROWS).map((entry, i) => row("td", cellsOf(entry, i)));
  return [
    title && html("h3", {}, title),
    html("table", {}, row("th", columns), rows),
    entries.length > MOST_ROWS && faint(`and ${entries.length - MOST_ROWS} more`),
  ];
}

const typeOf = ({ value }) => code(value.constant?.scalar || value.type);
const sizeOf = (bytes) => code(formatBytes(bytes));
const lifetime = ({ begin, end }) => `steps ${begin} to ${end - 1}`;

function placeOf(tensor) {
  const { buffers, elsewhere } = storageOf(tensor);
  return elsewhere ?? links(buffers, (buffer) => `arena at ${formatBytes(buffer.offset)}`);
}

function buffersTable(title, list) {
  const columns = ["Buffer", "Size", "Offset", "Live", "Made by"];
  return table(title, columns, list, (buffer) => [
    link(buffer, buffer.type ? code(buffer.type) : buffer.name),
    sizeOf(buffer.bytes),
    sizeOf(buffer.offset),
    code(`${buffer.begin}–${buffer.end - 1}`),
    links(buffer.makers, undefined, 1),
  ]);
}

const liveAt = ({ time }) =>
  buffers.filter(({ begin, end }) => begin <= time && time < end).sort((a, b) => b.bytes - a.bytes);

// How the slots and outputs of a call site line up with one of its callees.
function indexMap({ op, site }, callee) {
  const { slots, outputs } = callee.binding;
  const port = (kind, index) => link(callee.port(kind, index), callee.port(kind, index).node.title);
  const title = `Index map${callee.role && ` of ${callee.role}`}: ${callee.graph.name}`;
  return html(
    "div",
    { class: "index-map" },
    html("h3", {}, title),
    table("", ["Slot → graph input", "From", "To", "Type"], slots, (slot, input) => {
      const operand = site.tensor(op.operands[slot]);
      const byRef = op.updates.includes(slot) && faint(" by ref, updated");
      const target = [port("input", input), byRef];
      return [`slot ${slot} → input ${input}`, link(operand), target, typeOf(operand)];
    }),
    table("", ["Graph output → output", "From", "To", "Type"], outputs, (output, index) => [
      `graph output ${index} → ${output === CONDITION ? "the next condition" : `output ${output}`}`,
      port("output", index),
      output !== CONDITION && link(site.tensor(op.results[output])),
      typeOf(callee.tensor(callee.graph.outputs[index])),
    ]),
  );
}

function describeOp(item) {
  const { op, site, id, callees } = item;
  const ordered = (side) =>
    site.graph.edges.filter((edge) => edge[1 - side] === id).map((edge) => site.item(edge[side]));
  const fused = new Set(item.steps.flatMap((step) => step.ops));
  fused.delete(item);
  const attributes = op.attributes.map(([name, value]) => `${string(name)}=${string(value)}`);
  const operands = op.operands.map(site.tensor);
  return [
    heading(callees.length ? "call site" : "op", item.name),
    callees.map((callee) => indexMap(item, callee)),
    facts([
      ["Attributes", attributes.join(", ")],
      ["Context", op.context !== "normal" && op.context],
      ["Runs in", links(stepsWithin(item)) ?? "no step of a run"],
      ["Fused with", links([...fused], (other) => `${other.op.label}#${other.id}`)],
      ["Ordered after", links(ordered(0))],
      ["Ordered before", links(ordered(1))],
    ]),
    table("Operands", ["Slot", "Tensor", "Type", "Size", "From"], operands, (tensor, slot) => [
      slot,
      [link(tensor), op.updates.includes(slot) && faint(" updated")],
      typeOf(tensor),
      sizeOf(tensor.value.bytes),
      tensor.maker ? link(tensor.maker) : "a constant",
    ]),
    table("Results", ["Tensor", "Type", "Size", "Stored"], op.results.map(site.tensor), (tensor) => [
      link(tensor),
      typeOf(tensor),
      sizeOf(tensor.value.bytes),
      placeOf(tensor),
    ]),
  ];
}

function describeTensor(tensor, kind = "tensor") {
  const { value, maker, readers } = tensor;
  return [
    heading(maker ? kind : "constant", tensor.site.prefix + tensor.name),
    facts([
      ["Type", typeOf(tensor)],
      ["Size", exactBytes(value.bytes)],
      ["Stored", placeOf(tensor)],
      ["Live", storageOf(tensor).buffers?.map(lifetime).join(", ")],
      ["Made by", maker?.op && link(maker, maker.name)],
      ["Read by", links(readers)],
    ]),
  ];
}

function describeGroup(group) {
  const counts = new Map();
  const constants = new Set();
  const pending = [group];
  for (const { op, site, children } of pending) {
    if (!op) pending.push(...children);
    else counts.set(op.label, (counts.get(op.label) ?? 0) + 1);
    for (const id of op?.operands ?? []) {
      if (site.graph.values[id].constant) constants.add(site.graph.values[id]);
    }
  }
  const own = stepsWithin(group);
  const most = largest(own, (step) => step.live);
  const highest = own.find((step) => step.live === most);
  const kinds = [...counts].sort((a, b) => b[1] - a[1]).map(([label, n]) => `${n} ${label}`);
  return [
    heading(group.node.kind === "scope" ? "scope" : "ops", group.name),
    facts([
      ["Ops", `${group.node.opCount}${kinds.length ? ": " : ""}${kinds.join(", ")}`],
      ["Constants", exactBytes([...constants].reduce((sum, value) => sum + value.bytes, 0))],
      ["Steps", highest && [own.length, ", from ", link(own[0]), " to ", link(own.at(-1))]],
      ["Most live", highest && [exactBytes(most), " at ", link(highest)]],
    ]),
  ];
}

function describeStep(step) {
  const underWay = collectives
    .filter(({ begin, end }) => begin <= step.time && step.time < end)
    .map(({ kind, sent }) => `${kind}, sending ${formatBytes(sent)}`);
  return [
    heading(step.name, step.summary),
    facts([
      ["Live", exactBytes(step.live) + (step.live === figures.peak ? ", the peak" : "")],
      ["Computes", links(step.ops)],
      ["Reads", links(step.reads)],
      ["Writes", links(step.writes)],
      ["Under way", underWay.join("; ")],
    ]),
    buffersTable("In the arena", liveAt(step)),
  ];
}

function describeBuffer(buffer) {
  const withOps = (step) => `${step.name} (${step.summary})`;
  return [
    heading("buffer", buffer.name),
    facts([
      ["Size", exactBytes(buffer.bytes)],
      ["Offset", exactBytes(buffer.offset)],
      ["Live", lifetime(buffer)],
      ["Holds", links(buffer.tensors)],
      ["Made by", links(buffer.makers)],
      ["Written in", links(buffer.writers, withOps)],
      ["Read in", links(buffer.readers, withOps)],
    ]),
  ];
}

function describePlan() {
  const { peak, constraints, weights, variables, recomputed, saved, extraWork } = figures;
  const bargain = `saving ${formatBytes(saved)} for about ${Math.round(extraWork * 100)}% more work`;
  return [
    heading("peak", peak ? exactBytes(peak) : "no temporaries"),
    facts([
      ["At", peak && [link(peakStep), `: ${peakStep.summary}`]],
      ["Ordering edges", constraints && `cost ${exactBytes(constraints)}`],
      ["Recomputed", recomputed && `${counted(recomputed, "tensor")}, ${bargain}`],
      ["Estimated time", figures.time > 1 && `${moreTime(figures.time - 1)} for the budget`],
      ["Beside the arena", `${formatBytes(weights)} of weights, ${formatBytes(variables)} of variables`],
    ]),
    curveChart(),
    peak > 0 && buffersTable("In the arena at the peak", liveAt(peakStep)),
    meansTables(),
  ];
}

function describe(thing) {
  if (thing instanceof Tensor) return describeTensor(thing);
  if (thing instanceof Step) return describeStep(thing);
  if (thing instanceof ArenaBuffer) return describeBuffer(thing);
  if (!thing) return describePlan();
  const { op, node, site } = thing;
  if (op) return describeOp(thing);
  if (node.panel) return describeGroup(thing);
  return describeTensor(site.tensor(node.value), `${node.kind} ${node.index}`);
}

selection.listeners.push(() => {
  replace(byId("details"), describe(selection.thing));
  byId("details").scrollTop = 0;
});
