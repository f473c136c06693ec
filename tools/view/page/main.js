// Binds the keys and the buttons, and draws the page for the first time.

function toggleTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
}

function moveInTime(by) {
  const now = steps.find((step) => selection.marked.has(step));
  select(steps[clamp(now ? now.time + by : 0, 0, steps.length - 1)]);
}

function fitAll() {
  camera.fit(drawing.size);
  showTimes(0, duration);
}

const showHelp = () => byId("help").showModal();

const KEYS = {
  "/": () => byId("search").select() ?? byId("search").focus(),
  "?": showHelp,
  "+": () => camera.zoom(1.25),
  "=": () => camera.zoom(1.25),
  "-": () => camera.zoom(0.8),
  0: fitAll,
  "[": () => moveInTime(-1),
  "]": () => moveInTime(1),
  p: () => select(peakStep),
  e: unfoldLevel,
  c: foldLevel,
  t: toggleTheme,
  escape: () => select(undefined),
  enter: () => selection.focus && toggleItem(shownAs(selection.focus)),
  backspace: () => select(shownAs(selection.focus)?.parent),
  arrowup: () => moveSelection(0, -1),
  arrowdown: () => moveSelection(0, 1),
  arrowleft: () => moveSelection(-1, 0),
  arrowright: () => moveSelection(1, 0),
};

addEventListener("keydown", (event) => {
  const action = KEYS[event.key.toLowerCase()];
  const isShortcut = (event.ctrlKey && !event.altKey) || event.metaKey;
  const pressesButton = event.key === "Enter" && event.target.closest("button");
  if (!action || isShortcut || pressesButton || byId("help").open) return;
  event.preventDefault();
  action();
});

byId("theme").addEventListener("click", toggleTheme);
byId("show-help").addEventListener("click", showHelp);
byId("unfold").addEventListener("click", unfoldLevel);
byId("fold").addEventListener("click", foldLevel);
byId("fit").addEventListener("click", fitAll);
addDrag(byId("splitter"), (dx, dy, { clientX }) =>
  document.body.style.setProperty("--split", `${clamp((clientX / innerWidth) * 100, 15, 80)}%`),
);

document.title = `${string(data.title)} · Sluice`;
byId("title").textContent = string(data.title);
byId("counts").textContent = [
  counted(graphs.reduce((sum, graph) => sum + graph.ops.length, 0), "op"),
  counted(graphs.length, "graph"),
  counted(steps.length, "step"),
].join(" · ");
drawFigures();
unfoldAtFirst();
drawGraph();
camera.fit(drawing.size, 0.75);
select(undefined);
new ResizeObserver(drawCharts).observe(byId("memory-pane"));
