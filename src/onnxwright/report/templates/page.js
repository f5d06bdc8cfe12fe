// The list of changes, and its address: #search=op:Add&change=12

const PAGE = 100, MAX_OPERATORS = 8;
const [search, list, more, found, answers] = ["search", "changes", "more", "found", "answer"].map((id) => document.getElementById(id));
let terms = [], matching = changes;

function addressOf(number) {
  const parts = Object.entries({ search: search.value, change: number }).filter(([, value]) => value);
  return `#${new URLSearchParams(parts)}`;
}
const remember = (number) => history.replaceState(null, "", addressOf(number));

// One change

function operators(nodes) {
  const counts = new Map();
  for (const { op } of nodes) counts.set(op, (counts.get(op) ?? 0) + 1);
  const shown = [...counts].filter(([op], index) => index < MAX_OPERATORS || terms.some((term) => meets(term, "op", op)));
  const words = shown.map(([op, times], index) => [index ? " " : "", marked(terms, "op", op), times > 1 ? `×${times}` : ""]);
  return nodes.length ? [words, shown.length < counts.size && ` and ${counts.size - shown.length} more`] : null;
}

function headline(change) {
  const [old, replacement] = change.redirects[0] ?? [];
  const outcome = !replacement ? "nothing" : replacement.isConstant ? "a constant" : "an existing value";
  if (!change.before.length && !change.after.length) return change.remarks[0] ?? `${old?.isConstant ? "a constant" : "a value"} → ${outcome}`;
  return [operators(change.before) ?? "nothing", " → ", operators(change.after) ?? outcome];
}

// What the change gains here, in addition to what its rule says of itself.
function gain({ before, after, redirects }) {
  const saved = withInner(before).length - withInner(after).length;
  if (saved > 0) return `It saves ${count(saved, "node")}.`;
  if (!before.length && !after.length && redirects.length) return "One value serves in the place of several.";
  return "";
}

function asText(change) {
  const name = (value) => marked(terms, "name", value?.name ?? "''");
  const listed = (items) => items.map((item, index) => [index ? ", " : "", item]);
  const line = (sign, ...parts) => html("span", { class: { "-": "bad", "+": "good" }[sign] ?? "" }, `${sign} `, parts);
  const lines = (sign, nodes, indent = "") => nodes.map((node) => [
    line(sign, indent, listed(node.outputs.map(name)), " = ", marked(terms, "op", node.op), "(",
      listed([...node.inputs.map((value) => [name(value), value?.contents && ` = ${value.contents}`]), ...node.attributes]), ")  ",
      node.outputs.map((value) => value.type).join(", "), node.name && ["  node ", marked(terms, "name", node.name)]),
    lines(sign, node.inner, `${indent}    `),
  ]);
  const redirects = change.redirects.filter(([old, replacement]) => old.name !== replacement.name);
  return html("pre", {}, lines("-", change.before), lines("+", change.after),
    redirects.map(([old, replacement]) => line("·", "the readers of ", name(old), " now read ", name(replacement))),
    change.dropped.map((dropped) => line("·", marked(terms, "name", dropped), " goes")));
}

function describe(change) {
  const [formula, reason] = rules.get(change.pattern) ?? ["", "An option asked for this change."];
  const facts = Object.entries({ Rule: formula, Why: [gain(change), reason].join(" ").trim(), Where: change.path, Also: change.remarks.join("\n") });
  const text = html("details", {}, html("summary", {}, "As text, with all names"));
  text.addEventListener("toggle", () => text.append(asText(change)), { once: true });
  return html("div", { class: "body" },
    html("dl", {}, facts.filter(([, fact]) => fact).map(([label, fact]) => [html("dt", {}, label), html("dd", {}, fact)])),
    html("div", { class: "sides" }), text,
    html("p", {}, html("a", { href: `#change=${change.number}` }, `Link to change #${change.number}`)));
}

function redraw(entry) {
  const change = changes[entry.dataset.number - 1];
  if (!entry.querySelector(".body")) entry.append(describe(change));
  const sides = entry.querySelector(".sides");
  if (sides.drawnAt !== list.clientWidth) draw(sides, change, terms);
  sides.drawnAt = list.clientWidth;
}

function listEntry(change) {
  const entry = html("details", { class: "change", "data-number": change.number }, html("summary", {},
    html("span", { class: "number" }, `#${change.number}`),
    html("b", {}, marked(terms, "pattern", change.pattern)),
    html("span", { class: "ops" }, headline(change)),
    html("span", { class: "where" }, marked(terms, "name", change.redirects[0]?.[0].name ?? ""))));
  entry.addEventListener("toggle", () => {
    if (entry.open) redraw(entry);
    if (entry.isConnected) remember((entry.open ? entry : list.querySelector(".change[open]"))?.dataset.number);
  });
  return entry;
}

// The list

function showUpTo(end) {
  fill(list, {}, matching.slice(list.children.length, end).map(listEntry));
  more.hidden = list.children.length === matching.length;
}

function filter() {
  terms = toTerms(search.value);
  matching = changes.filter((change) => terms.every((term) => matches(change, term)));
  found.textContent = `${matching.length.toLocaleString("en")} of ${changes.length.toLocaleString("en")}`;
  const isConflict = !matching.length && terms.length > 1;
  answers.replaceChildren(...terms.flatMap(answer), ...(isConflict ? [html("p", {}, "No change has all of these words.")] : []));
  list.replaceChildren();
  showUpTo(PAGE);
}

function showList() {
  list.parentElement.scrollIntoView();
  (answers.hasChildNodes() ? answers : search).focus({ preventScroll: true });
}

function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1)), change = changes[address.get("change") - 1];
  search.value = address.get("search") ?? "";
  filter();
  if (change && !matching.includes(change)) {
    search.value = "";
    filter();
  }
  if (!change) return search.value && showList();
  const place = matching.indexOf(change);
  showUpTo(place + PAGE - (place % PAGE));
  const entry = list.children[place];
  entry.open = true;
  redraw(entry);
  entry.scrollIntoView();
  entry.firstChild.focus({ preventScroll: true });
}

search.addEventListener("input", () => {
  filter();
  remember();
});
search.addEventListener("keydown", ({ key }) => key === "Enter" && setTimeout(() => list.querySelector("summary")?.focus()));
more.addEventListener("click", () => {
  const next = list.children.length;
  showUpTo(next + PAGE);
  list.children[next].firstChild.focus();
});
document.addEventListener("click", ({ target }) => {
  if (target.closest("a")?.hash === location.hash) followAddress();  // The browser sees no change of address in that.
  const query = target.closest("[data-search]")?.dataset.search;
  if (query === undefined) return;
  search.value = query;
  history.pushState(null, "", addressOf());
  filter();
  showList();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});
document.getElementById("copy").addEventListener("click", async ({ target }) => {
  const command = document.getElementById("command");
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    target.textContent = "Copied";
  } catch {
    target.textContent = "Selected: now copy it";
  }
});
addEventListener("hashchange", followAddress);
addEventListener("resize", () => list.querySelectorAll(".change[open]").forEach(redraw));
if (location.hash.length > 1) history.scrollRestoration = "manual";
followAddress();
