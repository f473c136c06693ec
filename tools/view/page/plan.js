// The plan, as memory_data.cc wrote it, and how it lines up with the program.

const figures = data.plan.figures;

const planSites = [mainSite];
for (const [site, op, branch] of data.plan.sites) {
  planSites.push(planSites[site].item(op).callees[branch]);
}

// Takes up the times from `time` to `end`, which for a branch or a loop include
// the steps of its bodies. The last of its ops makes what it writes.
class Step {
  writes = [];
  reads = [];

  constructor([ops, copiesResults, live, end], time) {
    this.ops = ops.map(([site, op]) => planSites[site].item(op));
    this.copiesResults = copiesResults;
    this.live = live;
    this.time = time;
    this.end = end;
    for (const item of this.ops) item.steps.push(this);
  }

  get name() {
    return `step ${this.time}`;
  }

  get summary() {
    if (this.copiesResults) return "a copy of a result";
    const collective = collectives.find(({ begin, end }) => [begin, end - 1].includes(this.time));
    if (collective) return `the ${collective.begin === this.time ? "start" : "end"} of ${collective.kind}`;
    const labels = this.ops.slice(0, 8).map((item) => item.op.label);
    return labels.join(", ") + (this.ops.length > 8 ? ", …" : "") || "a barrier";
  }
}

// Bytes of the arena, for a time. Updates in place leave several tensors there.
class ArenaBuffer {
  constructor([kind, type, offset, bytes, begin, end, writers, readers]) {
    Object.assign(this, { kind: string(kind), type: string(type), offset, bytes, begin, end });
    this.writers = writers.map((time) => steps[time]);
    this.readers = readers.map((time) => steps[time]);
    for (const step of this.writers) step.writes.push(this);
    for (const step of this.readers) step.reads.push(this);
  }

  get name() {
    return this.type || (this.kind === "bodies" ? "temporaries of a branch or loop" : this.kind);
  }

  get style() {
    const isProduct = this.writers[0]?.ops.some((item) => item.style === "product");
    return this.kind === "tensor" && isProduct ? "product" : this.kind;
  }

  get makers() {
    return [...new Set(this.writers.flatMap((step) => step.ops.slice(-1)))];
  }

  get tensors() {
    return this.makers
      .flatMap((item) => item.op.results.map(item.site.tensor))
      .filter((tensor) => storageOf(tensor).buffers?.includes(this));
  }
}

const steps = data.plan.steps.map((stored, time) => new Step(stored, time));
const buffers = data.plan.buffers.map((stored) => new ArenaBuffer(stored));
// Each is under way at the times from `begin` to `end`.
const collectives = data.plan.collectives.map(([kind, sent, begin, end]) => ({ kind: string(kind), sent, begin, end }));
const peakStep = steps.find((step) => step.live === figures.peak);

function stepsWithin(item) {
  if (!item.contents.length) return item.steps;
  return steps.filter((step) => step.ops.some((op) => op.isWithin(item)));
}

// The caller's tensor that an output of a callee becomes, if it is one.
function asResult({ site, id }) {
  const output = site.binding?.outputs[site.graph.outputs.indexOf(id)];
  return output >= 0 ? site.caller.site.tensor(site.caller.op.results[output]) : undefined;
}

// The buffers that the op writes for other ops, narrowed by the tensor's type.
// A tensor that is recomputed has several.
function writtenFor(tensor) {
  const own = new Set(tensor.maker.steps);
  const isOther = (step) => !own.has(step);
  const written = [...new Set([...own].flatMap((step) => step.writes))].filter(
    ({ kind, readers, writers }) =>
      kind === "tensor" && (readers.some(isOther) || writers.some(isOther)),
  );
  const exact = written.filter((buffer) => buffer.type === tensor.value.type);
  return exact.length ? exact : written.filter((buffer) => buffer.bytes >= tensor.value.bytes);
}

// Where a tensor's bytes are: {buffers} of the arena, or {elsewhere} in words.
// Follows views, and the bindings of call sites, to the op that writes them.
function storageOf(start) {
  const seen = new Set();
  for (let tensor = start; tensor && !seen.has(tensor); ) {
    seen.add(tensor);
    const { site, maker } = tensor;
    if (!maker) return { elsewhere: "among the weights" };
    const { op, node } = maker;
    if (!op) {
      if (node.kind === "variable") return { elsewhere: "among the variables" };
      if (!site.caller) return { elsewhere: "in the caller's input" };
      tensor = site.caller.site.tensor(site.caller.op.operands[site.binding.slots[node.index]]);
    } else if (op.label === "Call") {
      const [callee] = maker.callees;
      const result = op.results.indexOf(tensor.id);
      const updated = op.updates[result - callee.graph.outputs.length];
      tensor =
        updated === undefined
          ? callee.tensor(callee.graph.outputs[result])
          : site.tensor(op.operands[updated]);
    } else if (!maker.steps.length) {
      if (!VIEWS.includes(op.label)) {
        return { elsewhere: "made by no step: prepared once, left in place, or not needed" };
      }
      tensor = site.tensor(op.operands[0]);
    } else if (maker.steps.every((step) => step.ops.at(-1) !== maker)) {
      return { elsewhere: "nowhere: fused into the step that reads it" };
    } else {
      const written = writtenFor(tensor);
      if (written.length) return { buffers: written };
      // A body writes its results straight into the buffers of its caller.
      while (tensor?.site.caller?.op.label === "Call") tensor = asResult(tensor);
      tensor = tensor && asResult(tensor);
    }
  }
  return { elsewhere: "outside this block's arena: in an output, a variable or a carried value" };
}
