// The one thing that is selected, and what that marks in every view.

const selection = {
  // An Item, a Tensor, a Step, an ArenaBuffer or nothing.
  thing: undefined,
  // Things of all those kinds. `read` has the buffers that are only read.
  marked: new Set(),
  read: new Set(),
  // The item to bring into view.
  focus: undefined,
  listeners: [],
};

function relatedToTensor(tensor) {
  const items = [tensor.maker, ...tensor.readers].filter(Boolean);
  const stored = storageOf(tensor).buffers ?? [];
  return { focus: items[0], marked: [tensor, items, items.map((item) => item.steps), stored] };
}

function relatedToSteps(own) {
  return { marked: [own, own.map((step) => step.writes)], read: own.map((step) => step.reads) };
}

function relatedToItem(item) {
  const { op, node, site } = item;
  if (node.value !== undefined) return { ...relatedToTensor(site.tensor(node.value)), focus: item };
  const { marked, read } = relatedToSteps(stepsWithin(item));
  if (op) {
    const results = op.results.map(site.tensor);
    marked.push(results, op.operands.map(site.tensor), item.steps.map((step) => step.ops));
    marked.push(results.map((tensor) => storageOf(tensor).buffers ?? []));
  }
  return { focus: item, marked, read };
}

function relatedTo(thing) {
  if (thing instanceof Item) return relatedToItem(thing);
  if (thing instanceof Tensor) return relatedToTensor(thing);
  if (thing instanceof Step) {
    const { marked, read } = relatedToSteps([thing]);
    return { focus: thing.ops.at(-1), marked: [marked, thing.ops], read };
  }
  if (thing instanceof ArenaBuffer) {
    const { makers, tensors, writers, readers } = thing;
    return { focus: makers[0], marked: [thing, makers, tensors, writers, readers] };
  }
  return {};
}

// With `reveal`, the views also unfold and move to show it.
function select(thing, reveal = true) {
  const { focus, marked = [], read = [] } = relatedTo(thing);
  selection.thing = thing;
  selection.focus = focus;
  selection.marked = new Set(marked.flat(Infinity));
  selection.read = new Set(read.flat());
  for (const listener of selection.listeners) listener(reveal);
}
