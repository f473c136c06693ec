// The program, as graph_data.cc wrote it.
//
// A graph is stored once, but may run at many sites. What the page shows and
// selects is an Item or a Tensor: a node or a value at one site. Those are made
// on first use, and are then the same object every time.

const data = JSON.parse(byId("data").textContent);
const string = (position) => data.strings[position];

const KINDS = ["op", "input", "variable", "output", "scope", "stretch"];
const ENTRY = -1;
const EXIT = -2;
const CONDITION = -1;
const VIEWS = ["Reshape", "Transpose", "Slice", "Broadcast"];
const PRODUCTS = ["MatMul", "Conv"];

function readOp([label, scope, context, operands, results, updates, attributes, callees]) {
  return {
    label: string(label),
    scope: string(scope),
    context: string(context),
    operands,
    results,
    updates,
    attributes,
    callees: callees.map(([graph, slots, outputs]) => ({ graph, slots, outputs })),
  };
}

function readNode([kind, index, parent, opCount, title, aside, note, panel]) {
  return {
    kind: KINDS[kind],
    index,
    parent,
    opCount,
    title: string(title),
    aside: string(aside),
    note: string(note),
    panel,
  };
}

function readGraph(stored) {
  const graph = {
    ...stored,
    name: string(stored.name),
    ops: stored.ops.map(readOp),
    nodes: stored.nodes.map(readNode),
    values: stored.values.map(([type, bytes]) => ({ type: string(type), bytes, readers: [] })),
    portNodes: { input: [], variable: [], output: [] },
  };
  for (const [value, name, scalar] of stored.constants) {
    graph.values[value].constant = { name: string(name), scalar: string(scalar) };
  }
  graph.nodes.forEach((node, id) => {
    if (node.kind === "op") {
      const { operands, results } = graph.ops[id];
      for (const value of new Set(operands)) graph.values[value].readers.push(id);
      for (const value of results) graph.values[value].maker = id;
    } else if (!node.panel) {
      graph.portNodes[node.kind][node.index] = id;
      node.value = stored[`${node.kind}s`][node.index];
      if (node.kind === "output") graph.values[node.value].readers.push(id);
      else graph.values[node.value].maker = id;
    }
  });
  return graph;
}

const graphs = data.graphs.map(readGraph);

function cached(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

class Site {
  #items = new Map();
  #tensors = new Map();

  // The main graph has no `caller`. `binding` is one of the caller's callees.
  constructor(caller, binding, branch) {
    this.graph = graphs[binding?.graph ?? 0];
    this.caller = caller;
    this.binding = binding;
    const roles = { If: ["then", "else"][branch], Switch: `case${branch}` };
    this.role = roles[caller?.op.label] ?? "";
    this.prefix = caller ? `${caller.name}/${this.role && `${this.role}/`}` : "";
  }

  item = (id) => cached(this.#items, id, () => new Item(this, id));
  tensor = (id) => cached(this.#tensors, id, () => new Tensor(this, id));
  port = (kind, index) => this.item(this.graph.portNodes[kind][index]);

  get root() {
    return this.item(this.graph.root);
  }
}

class Item {
  open = false;
  steps = []; // Those that compute this very op.
  #callees;

  constructor(site, id) {
    this.site = site;
    this.id = id;
    this.node = site.graph.nodes[id];
    this.op = site.graph.ops[id];
  }

  // A graph's root is never shown: its caller stands for it.
  get parent() {
    const { graph, caller } = this.site;
    const id = this.node.parent;
    return id < 0 || id === graph.root ? caller : this.site.item(id);
  }

  get callees() {
    return (this.#callees ??= (this.op?.callees ?? []).map((to, i) => new Site(this, to, i)));
  }

  // The groups whose panels it shows when it is open.
  get contents() {
    return this.node.panel ? [this] : this.callees.map((site) => site.root);
  }

  get children() {
    return this.contents.flatMap(({ site, node }) =>
      node.panel[0].filter(([id]) => id >= 0).map(([id]) => site.item(id)),
    );
  }

  get name() {
    return this.site.prefix + localName(this.site.graph, this.id);
  }

  // The last two scopes are enough to tell an op from its neighbours.
  get shortName() {
    return this.name.split("/").slice(-3).join("/");
  }

  get style() {
    if (!this.op) return this.node.panel ? "group" : "port";
    if (this.op.callees.length) return "call";
    if (PRODUCTS.includes(this.op.label)) return "product";
    return VIEWS.includes(this.op.label) ? "view" : "compute";
  }

  isWithin(outer) {
    let item = this;
    while (item && item !== outer) item = item.parent;
    return Boolean(item);
  }
}

// An op's is as in Sluice's messages and listings.
function localName(graph, id) {
  const op = graph.ops[id];
  if (op) return `${op.scope}${op.scope && "/"}${op.label}#${id}`;
  const node = graph.nodes[id];
  let name = node.title;
  for (let outer = node.parent; node.panel && outer >= 0 && outer !== graph.root; ) {
    const { kind, title, parent } = graph.nodes[outer];
    if (kind === "scope") name = `${title}/${name}`;
    outer = parent;
  }
  return name;
}

class Tensor {
  constructor(site, id) {
    this.site = site;
    this.id = id;
    this.value = site.graph.values[id];
  }

  // None for a constant.
  get maker() {
    return this.value.maker === undefined ? undefined : this.site.item(this.value.maker);
  }

  get readers() {
    return this.value.readers.map(this.site.item);
  }

  get name() {
    const { maker, value } = this;
    const own = maker ? !maker.op && maker.node.title : value.constant.name;
    return own ? `%${this.id} ${own}` : `%${this.id}`;
  }
}

const mainSite = new Site();
