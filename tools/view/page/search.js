// Finds the scopes, ops and tensors whose name or type has every word typed.

const MOST_RESULTS = 50;
const searchIndexes = new Map(); // By graph.
const finder = { results: [], current: 0 };

// Groups come first, as there are few of them and they hold the rest.
function searchIndex(graph) {
  const nodes = graph.nodes.map((node, id) => {
    const values = graph.ops[id]?.results ?? (node.panel ? [] : [node.value]);
    const numbers = values.map((value) => `%${value}`).join(" ");
    return { id, node, text: `${localName(graph, id)} ${node.note} ${numbers} `.toLowerCase() };
  });
  const constants = graph.constants.map(([id, name]) => ({
    id,
    text: `${string(name)} ${graph.values[id].type} %${id} `.toLowerCase(),
  }));
  return [
    ...nodes.filter(({ node }) => node.kind === "scope" && node.parent >= 0),
    ...nodes.filter(({ node }) => !node.panel),
    ...constants,
  ];
}

function find(query) {
  // "#12" and "%12" are whole numbers, and do not find 120.
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const terms = words.map((word) => (/[#%]\d+$/.test(word) ? `${word} ` : word));
  const results = [];
  let count = 0;
  const sites = terms.length ? [mainSite] : [];
  for (const site of sites) {
    const { graph } = site;
    const prefix = site.prefix.toLowerCase();
    for (const { id, node, text } of cached(searchIndexes, graph, () => searchIndex(graph))) {
      const whole = prefix + text;
      if (terms.every((term) => whole.includes(term)) && ++count <= MOST_RESULTS) {
        results.push(node ? site.item(id) : site.tensor(id));
      }
      if (node && graph.ops[id]?.callees.length) sites.push(...site.item(id).callees);
    }
  }
  return { results, count };
}

function showResults(shown) {
  byId("results").hidden = !shown;
  byId("search").setAttribute("aria-expanded", shown);
}

function chooseResult(thing) {
  byId("graph").focus();
  select(thing);
}

function highlightResult(position) {
  finder.current = position;
  byId("results").querySelectorAll("[role=option]").forEach((option, i) => {
    option.setAttribute("aria-selected", i === position);
    if (i === position) option.scrollIntoView({ block: "nearest" });
  });
}

function search() {
  const query = byId("search").value;
  const { results, count } = find(query);
  finder.results = results;
  const option = (thing) =>
    html(
      "li",
      { role: "option", onclick: () => chooseResult(thing) },
      html("span", {}, thing.name),
      html("code", { class: "faint" }, (thing.node?.note ?? thing.value.type).slice(0, 40)),
    );
  const remark = count ? `and ${count - results.length} more` : "Nothing found";
  const needsRemark = !count || count > results.length;
  replace(byId("results"), results.map(option), needsRemark && html("li", { class: "faint" }, remark));
  showResults(query.trim() !== "");
  highlightResult(0);
}

byId("search").addEventListener("input", search);
byId("search").addEventListener("focus", search);
byId("search").addEventListener("blur", () => showResults(false));
// Else the field would lose the focus, and the list close, before the click.
byId("results").addEventListener("mousedown", (event) => event.preventDefault());
byId("search").addEventListener("keydown", (event) => {
  const { results, current } = finder;
  const move = { ArrowDown: 1, ArrowUp: results.length - 1 }[event.key];
  event.stopPropagation();
  if (event.key === "Escape") byId("graph").focus();
  else if (event.key === "Enter" && results.length) chooseResult(results[current]);
  else if (move !== undefined && results.length) highlightResult((current + move) % results.length);
  else return;
  event.preventDefault();
});
