// What was done to meet a budget, and what other budgets would cost.

const moreTime = (cost) => `+${Number((cost * 100).toPrecision(2))}%`;

function meansTables() {
  const { split, recomputed, late } = data.plan.means;
  const opsOf = ({ ops }) => ops.map(([site, op]) => planSites[site].item(op));
  const list = (title, columns, entries, cellsOf) =>
    table(title, [...columns, "Time"], entries, (entry) => [
      code(string(entry.type)),
      ...cellsOf(entry, opsOf(entry)),
      moreTime(entry.cost),
    ]);
  return html(
    "div",
    { id: "means" },
    list("Split", ["Largest tensor", "Into", "From, to"], split, ({ count, axis }, ops) => [
      `${counted(count, "slice")} of axis ${axis}`,
      links(ops),
    ]),
    list("Recomputed", ["Tensor", "Again", "Made by"], recomputed, ({ count }, ops) => [
      counted(count, "time"),
      links(ops.slice(-1)),
    ]),
    list("Read late", ["Weight", "Size", "Needed by"], late, ({ bytes }, ops) => [
      sizeOf(bytes),
      links(ops.slice(0, 1)),
    ]),
  );
}

// Memory is on a scale of doublings. A ring marks the plan that the page shows.
function curveChart() {
  const { curve: points } = data.plan;
  if (!points) return undefined;
  const [width, height, left, right, top, bottom] = [520, 170, 48, 36, 12, 24];
  const shown = { bytes: figures.isTotal ? figures.session : figures.arena, time: figures.time };
  const doublings = ({ bytes }) => Math.log2(Math.max(bytes, 1));
  const all = [...points, shown];
  const least = Math.floor(Math.min(...all.map(doublings)));
  const most = Math.max(Math.ceil(Math.max(...all.map(doublings))), least + 1);
  const slowest = Math.max(...all.map(({ time }) => time), 1.1);
  const x = (power) => left + ((power - least) / (most - least)) * (width - left - right);
  const y = (time) => height - bottom - ((time - 1) / (slowest - 1)) * (height - bottom - top);
  const at = (point) => ({ cx: x(doublings(point)), cy: y(point.time) });
  const times = (time) => `${time.toFixed(2)}×`;

  const grid = [1, (1 + slowest) / 2, slowest].map((time) => [
    svg("line", { class: "grid", x1: left, x2: width - right, y1: y(time), y2: y(time) }),
    svg("text", { x: left - 6, y: y(time) + 3, "text-anchor": "end" }, times(time)),
  ]);
  for (let power = least; power <= most; power += Math.ceil((most - least) / 6)) {
    const place = { x: x(power), y: height - 6, "text-anchor": "middle" };
    grid.push(svg("text", place, formatBytes(2 ** power)));
  }
  const line = points.map(at).map(({ cx, cy }) => `${cx},${cy}`);
  const dot = (point, attributes) =>
    svg(
      "circle",
      { ...at(point), ...attributes },
      svg("title", {}, `${exactBytes(point.bytes)}: ${times(point.time)} the time`),
    );
  return [
    html("h3", {}, `Estimated time against ${figures.isTotal ? "total memory" : "the arena"}`),
    svg(
      "svg",
      { id: "curve", viewBox: `0 0 ${width} ${height}` },
      grid,
      svg("polyline", { points: line.join(" ") }),
      dot(shown, { class: "shown", r: 7 }),
      points.map((point) => dot(point, { class: "point", r: 4 })),
    ),
  ];
}
