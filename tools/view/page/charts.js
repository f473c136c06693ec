// Live memory and the arena, over one time axis. The elements that they draw
// are bounded by the pixels, not by the steps.

const AXIS_WIDTH = 74;
const MOST_RECTANGLES = 3000;
const duration = Math.max(steps.length, 1);
const times = { begin: 0, end: duration }; // Those in view.
const bufferOf = new WeakMap(); // By element.

// Maps times and bytes to the pixels of a chart's plot.
function plotOf(chart, mostBytes, footer) {
  const outer = chart.getBoundingClientRect();
  const width = Math.max(outer.width - AXIS_WIDTH - 18, 1);
  const height = Math.max(outer.height - footer, 20);
  const top = Math.max(mostBytes, 1);
  const span = times.end - times.begin;
  return {
    width,
    height,
    top,
    x: (time) => clamp(((time - times.begin) / span) * width, -8, width + 8),
    y: (bytes) => height - (bytes / top) * (height - 14),
    timeAt: ({ clientX }) => times.begin + ((clientX - outer.left - AXIS_WIDTH) / width) * span,
  };
}

const livePlot = () => plotOf(byId("live"), Math.max(figures.peak, figures.created), 8);
const arenaPlot = () => plotOf(byId("arena"), figures.arena, 24);

function drawByteAxis({ width, height, top, y }) {
  const stride = 2 ** Math.max(0, Math.ceil(Math.log2((top * 26) / height)));
  const label = { x: AXIS_WIDTH - 8, "text-anchor": "end" };
  return Array.from({ length: Math.floor(top / stride) + 1 }, (_, i) => {
    const at = Math.round(y(i * stride)) + 0.5;
    return [
      svg("line", { class: "grid", x1: AXIS_WIDTH, x2: AXIS_WIDTH + width, y1: at, y2: at }),
      svg("text", { ...label, y: at + 3 }, formatBytes(i * stride)),
    ];
  });
}

function drawTimeAxis({ width, height, x }) {
  const least = Math.max(((times.end - times.begin) * 60) / width, 1);
  const decade = 10 ** Math.floor(Math.log10(least));
  const stride = decade * [1, 2, 5, 10].find((factor) => factor * decade >= least);
  const at = { y: height + 15, "text-anchor": "middle" };
  const labels = [svg("text", { ...at, x: AXIS_WIDTH - 30 }, "step")];
  for (let t = Math.ceil(times.begin / stride) * stride; t + 0.5 < times.end; t += stride) {
    labels.push(svg("text", { ...at, x: AXIS_WIDTH + x(t + 0.5) }, t));
  }
  return labels;
}

// Joins the spans, each [left, right], that touch on the screen.
function merged(spans) {
  const joined = [];
  for (const span of spans.sort((a, b) => a[0] - b[0])) {
    const last = joined.at(-1);
    if (last && span[0] <= last[1] + 0.5) last[1] = Math.max(last[1], span[1]);
    else joined.push(span);
  }
  return joined;
}

function drawBands({ x, height }) {
  const marked = steps.filter((step) => selection.marked.has(step));
  const bands = merged(marked.map(({ time, end }) => [x(time), Math.max(x(end), x(time) + 2)]));
  return bands.map(([left, right]) =>
    svg("rect", { class: "band", x: left, width: right - left, y: 6, height: height - 6 }),
  );
}

function drawContexts({ x, height }, hasNames) {
  const { contexts } = data.plan;
  if (contexts.length < 2) return [];
  return contexts.map(([name, begin, end]) => [
    begin > 0 && svg("line", { class: "border", x1: x(begin), x2: x(begin), y1: 0, y2: height }),
    hasNames &&
      textWidth(string(name), "aside") < x(end) - x(begin) &&
      svg("text", { x: x(begin) + 4, y: 9 }, string(name)),
  ]);
}

// A strip along the bottom, wherever a collective is under way.
function drawCollectives({ x, height }) {
  const spans = merged(collectives.map(({ begin, end }) => [x(begin), Math.max(x(end), x(begin) + 2)]));
  return spans.map(([left, right]) =>
    svg("rect", { class: "collective", x: left, width: right - left, y: height - 4, height: 4 }),
  );
}

// A staircase. Where steps share a pixel, it shows the highest.
function curve({ x, y, width, height }, bytesAt) {
  const [first, end] = [Math.floor(times.begin), Math.min(Math.ceil(times.end), steps.length)];
  const stride = Math.ceil((end - first) / width);
  let path = `M${x(first)},${height}`;
  for (let time = first; time < end; time += stride) {
    const next = Math.min(time + stride, end);
    let most = 0;
    for (let each = time; each < next; ++each) most = Math.max(most, bytesAt(each));
    path += `V${y(most)}H${x(next)}`;
  }
  return `${path}V${height}`;
}

// An inner <svg> clips what it holds.
function clipped({ width, height }, ...children) {
  return svg("svg", { x: AXIS_WIDTH, width, height: height + 1 }, children);
}

function drawLive() {
  const plot = livePlot();
  const { x, y, width } = plot;
  const bound = y(figures.bound);
  replace(
    byId("live"),
    drawByteAxis(plot),
    clipped(
      plot,
      drawBands(plot),
      drawContexts(plot, true),
      svg("path", { class: "created", d: curve(plot, (time) => data.plan.created[time]) }),
      svg("path", { class: "scheduled", d: curve(plot, (time) => steps[time].live) }),
      drawCollectives(plot),
      svg("line", { class: "bound", x1: 0, x2: width, y1: bound, y2: bound }),
      peakStep &&
        svg("circle", { class: "peak", cx: x(peakStep.time + 0.5), cy: y(figures.peak), r: 4 }),
    ),
  );
}

function drawBuffer(buffer, { x, y, width, height }) {
  const { marked, read } = selection;
  const state = marked.has(buffer) ? " marked" : read.has(buffer) ? " read" : "";
  const element = svg("rect", { class: `buffer ${buffer.style}${state}`, x, y, width, height });
  bufferOf.set(element, buffer);
  const hasRoom = buffer.type && height >= 13 && width >= 6.1 * buffer.type.length + 4;
  const middle = { x: x + width / 2, y: y + height / 2 + 3.5, "text-anchor": "middle" };
  return [element, hasRoom && svg("text", { class: "label", ...middle }, buffer.type)];
}

// Buffers too many for an element each become one path, which takes no clicks:
// the pixels that they cover, row by row.
function drawSpecks(shapes, state) {
  const rows = new Map();
  for (const [, { x, y, width, height }] of shapes) {
    for (let row = Math.floor(y); row < y + height; ++row) {
      cached(rows, row, () => []).push([Math.floor(x), Math.ceil(x + width)]);
    }
  }
  const strips = [...rows].flatMap(([row, spans]) =>
    merged(spans).map(([left, right]) => `M${left},${row}H${right}v1H${left}z`),
  );
  return strips.length > 0 && svg("path", { class: `buffer tensor ${state}`, d: strips.join("") });
}

function drawArena() {
  const plot = arenaPlot();
  const { x, y } = plot;
  const shapes = buffers
    .filter(({ begin, end }) => end > times.begin && begin < times.end)
    .map((buffer) => {
      const height = Math.max(y(0) - y(buffer.bytes), 2);
      const width = Math.max(x(buffer.end) - x(buffer.begin), 1.5);
      return [buffer, { x: x(buffer.begin), y: y(buffer.offset) - height, width, height }];
    });
  // The small go on top, so that each can be seen and clicked.
  const area = ([{ kind }, { width, height }]) => width * height + (kind === "bodies");
  shapes.sort((a, b) => area(b) - area(a));
  const specks = shapes.splice(MOST_RECTANGLES);
  replace(
    byId("arena"),
    drawByteAxis(plot),
    drawTimeAxis(plot),
    clipped(
      plot,
      drawBands(plot),
      drawContexts(plot, false),
      drawSpecks(specks, ""),
      shapes.map(([buffer, shape]) => drawBuffer(buffer, shape)),
      drawSpecks(specks.filter(([buffer]) => selection.marked.has(buffer)), "marked"),
    ),
  );
}

function drawCharts() {
  drawLive();
  drawArena();
}

function showTimes(begin, span) {
  span = clamp(span, Math.min(4, duration), duration);
  times.begin = clamp(begin, 0, duration - span);
  times.end = times.begin + span;
  drawCharts();
}

function drawFigures() {
  const { peak, bound, created, arena, optimal } = figures;
  const against = (bytes, name) => {
    if (bytes === peak || !peak) return `same as ${name}`;
    const percent = Number((Math.abs(bytes / peak - 1) * 100).toPrecision(3));
    return `${percent}% ${bytes > peak ? "above" : "below"} ${name}`;
  };
  const figure = (name, bytes, remark) =>
    html(
      "div",
      { title: counted(bytes, "byte") },
      html("dt", {}, name),
      html("dd", {}, formatBytes(bytes), html("small", {}, remark)),
    );
  replace(
    byId("figures"),
    figure("Peak", peak, optimal ? "proved optimal" : "the best found"),
    figure("Lower bound", bound, against(bound, "the peak")),
    figure("Creation order", created, against(created, "the peak")),
    figure("Arena", arena, against(arena, "the peak")),
    figure("Session", figures.session, `on ${figures.device}, with weights`),
    figures.replicas > 1 && figure("Sent", figures.sent, `a run, by each of ${figures.replicas} replicas`),
  );
}

for (const chart of [byId("live"), byId("arena")]) {
  const thingAt = (event) =>
    bufferOf.get(event.target) ?? steps[Math.floor(livePlot().timeAt(event))];
  const pan = (pixels) => {
    const span = times.end - times.begin;
    showTimes(times.begin + (pixels / livePlot().width) * span, span);
  };
  addDrag(chart, (dx) => pan(-dx));
  // A click redraws the chart, so the second of two has a new target.
  chart.addEventListener("click", (event) =>
    event.detail === 2 ? showTimes(0, duration) : select(thingAt(event)),
  );
  chart.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
        return pan(wheelDistance(event, event.deltaX));
      }
      const time = livePlot().timeAt(event);
      const before = times.end - times.begin;
      const span = Math.max(before * Math.exp(wheelDistance(event, event.deltaY) / 300), 4);
      showTimes(time - ((time - times.begin) * span) / before, span);
    },
    { passive: false },
  );
  addTooltip(chart, (event) => {
    const thing = thingAt(event);
    if (thing instanceof ArenaBuffer) {
      const { name, bytes, offset, makers } = thing;
      return [`${name}, ${formatBytes(bytes)} at ${formatBytes(offset)}`, makers[0]?.name];
    }
    if (!thing) return null;
    const created = formatBytes(data.plan.created[thing.time]);
    return [
      `${thing.name}: ${thing.summary}`,
      thing.ops.at(-1)?.name,
      `${formatBytes(thing.live)} live; ${created} this far into creation order`,
    ];
  });
}

selection.listeners.push(() => {
  const marked = steps.filter((step) => selection.marked.has(step));
  const isInView = ({ time, end }) => end > times.begin && time < times.end;
  const span = times.end - times.begin;
  showTimes(!marked.length || marked.some(isInView) ? times.begin : marked[0].time - span / 2, span);
});
