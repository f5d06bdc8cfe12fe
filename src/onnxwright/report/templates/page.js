// Lists the changes, and draws one when it is opened. Text from the model only ever becomes a text node.
"use strict";

const SIDES = ["before", "after"];
const PAGE = 100, MAX_NODES = 60, MAX_CHARACTERS = 30;
const CHARACTER = 6.7, LINE = 14, PADDING = 6, GAP = 14, ROW_GAP = 24, LANE = 4;

const data = JSON.parse(document.getElementById("data").textContent);
const identities = new Map(data.identities);
const values = data.values.map(([name, type, isConstant, contents]) => ({ name, type, isConstant, contents }));
const lookUp = (numbers) => numbers.map((number) => values[number]);
const toNode = ([op, name, inputs, outputs, attributes]) =>
  ({ op, name, inputs: lookUp(inputs), outputs: lookUp(outputs), attributes });
const changes = data.changes.map((change, index) => ({
  ...change,
  number: index + 1,
  before: change.before.map(toNode),
  after: change.after.map(toNode),
  redirects: change.redirects.map(lookUp),
}));

function fill(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// The drawing

const shorten = (text) => (text.length > MAX_CHARACTERS ? `${text.slice(0, 12)}…${text.slice(13 - MAX_CHARACTERS)}` : text);

function makeBox(kind, lines, tip, sources) {
  lines = lines.filter(Boolean).map(shorten);
  const width = Math.max(0, ...lines.map((line) => line.length)) * CHARACTER + 3 * PADDING;
  return { kind, lines, tip, sources, width, height: lines.length * LINE + 2 * PADDING, row: 0 };
}

// A box for each node and for each value that comes from outside, with readers after what they read.
function makeBoxes(nodes, results) {
  const boxes = [], byValue = new Map();
  function boxOf(value) {
    if (!byValue.has(value)) {
      const tip = `${value.name} ${value.type} ${value.contents}`;
      byValue.set(value, makeBox(value.isConstant ? "constant" : "input", [value.contents || value.name, value.type], tip, []));
      boxes.push(byValue.get(value));
    }
    return byValue.get(value);
  }
  for (const node of nodes) {
    const tip = [node.name, node.attributes, ...node.outputs.map((value) => `${value.name} ${value.type}`)];
    const lines = [node.op, node.attributes, node.outputs[0]?.type];
    const box = makeBox("node", lines, tip.filter(Boolean).join("\n"), node.inputs.slice(0, MAX_NODES).map(boxOf));
    boxes.push(box);
    for (const value of node.outputs) byValue.set(value, box);
  }
  for (const value of results) if (byValue.has(value) || nodes.length < MAX_NODES) boxOf(value).kind += " result";
  return boxes;
}

// Each box stands just above its first reader. An edge that passes a row gets a narrow box of its own there.
function arrange(boxes) {
  const rows = [];
  for (const box of [...boxes].reverse()) for (const source of box.sources) source.row = Math.max(source.row, box.row + 1);
  const place = (box) => {
    if (box.isPlaced) return;
    box.isPlaced = true;
    (rows[box.row] ??= []).push(box);
    box.sources = box.sources.map((source) =>
      (source.row > box.row + 1 ? { width: LANE, row: box.row + 1, sources: [source] } : source));
    box.sources.forEach(place);
  };
  boxes.filter((box) => box.row === 0).forEach(place);
  const widthOf = (row) => row.reduce((sum, box) => sum + box.width + GAP, 0);
  const width = Math.max(0, ...rows.map(widthOf));
  let y = 2;
  for (const row of rows.reverse()) {
    const height = Math.max(...row.map((box) => box.height ?? 0));
    let x = (width - widthOf(row) + GAP) / 2;
    for (const box of row) {
      Object.assign(box, { x, y: y + height - (box.height ?? height), bottom: y + height });
      x += box.width + GAP;
    }
    y += height + ROW_GAP;
  }
  return { placed: rows.flat(), width, height: y - ROW_GAP + 2 };
}

function drawBox(box) {
  const middle = box.x + box.width / 2;
  const edges = box.sources.map((source, index) => {
    const from = source.x + source.width / 2, bend = source.bottom + ROW_GAP / 2;
    const to = box.x + (box.width * (index + 1)) / (box.sources.length + 1);
    return svg("path", { d: `M${from} ${source.bottom}C${from} ${bend} ${to} ${bend} ${to} ${source.bottom + ROW_GAP}V${box.y}` });
  });
  if (!box.lines) return svg("g", {}, ...edges, svg("path", { d: `M${middle} ${box.y}V${box.bottom}` }));
  const texts = box.lines.map((line, index) =>
    svg("text", { x: middle, y: box.y + PADDING + LINE * index + 11, class: index ? "" : "label" }, line));
  const frame = svg("rect", { x: box.x, y: box.y, width: box.width, height: box.height, rx: box.kind.startsWith("node") ? 4 : 12 });
  return svg("g", { class: box.kind }, svg("title", {}, box.tip), ...edges, frame, ...texts);
}

function drawSide(side, nodes, { placed, width, height }, widest) {
  const cut = nodes.length > MAX_NODES ? `: the last ${MAX_NODES} of ${nodes.length} nodes` : "";
  const figure = html("figure", { class: side }, html("figcaption", {}, side + cut));
  if (!placed.length) return fill(figure, {}, [html("p", { class: "soft" }, "no nodes")]);
  // Both sides shrink alike to fit, for as long as their text stays readable.
  const share = (100 * width) / widest;
  const size = { viewBox: `0 0 ${width} ${height}`, style: `width:clamp(${0.75 * width}px,${share}%,${width}px)` };
  return fill(figure, {}, [svg("svg", { ...size, role: "img", "aria-label": side }, ...placed.map(drawBox))]);
}

function describe(change) {
  const remarks = [identities.get(change.pattern), change.path && `in ${change.path}`, ...change.remarks];
  const layouts = SIDES.map((side, index) =>
    arrange(makeBoxes(change[side].slice(-MAX_NODES), change.redirects.slice(-MAX_NODES).map((pair) => pair[index]))));
  const widest = Math.max(...layouts.map((layout) => layout.width));
  const sides = SIDES.map((side, index) => drawSide(side, change[side], layouts[index], widest));
  return [...remarks.filter(Boolean).map((text) => html("p", { class: "soft" }, text)), html("div", { class: "sides" }, ...sides)];
}

// The list

function operators(nodes) {
  const counts = new Map();
  for (const { op } of nodes) counts.set(op, (counts.get(op) ?? 0) + 1);
  return [...counts].map(([op, count]) => (count > 1 ? `${op}×${count}` : op)).join(" ");
}

function headline(change) {
  const [old, replacement] = change.redirects[0] ?? [];
  const outcome = !replacement ? "nothing" : replacement.isConstant ? "a constant" : "an existing value";
  if (!change.before.length && !change.after.length) return change.remarks[0] ?? `${old?.name ?? "nothing"} → ${outcome}`;
  return `${operators(change.before) || "nothing"} → ${operators(change.after) || outcome}`;
}

function listEntry(change) {
  const entry = html("details", { class: "change" }, html("summary", {},
    html("span", {}, `#${change.number}`),
    html("b", {}, change.pattern),
    html("span", { class: "ops" }, headline(change)),
    html("span", { class: "where" }, change.redirects[0]?.[0].name ?? "")));
  entry.addEventListener("toggle", () => entry.append(...describe(change)), { once: true });
  return entry;
}

function searchText(change) {
  const nodes = [...change.before, ...change.after];
  const used = [...nodes.flatMap((node) => [...node.inputs, ...node.outputs]), ...change.redirects.flat()];
  const words = [nodes.map((node) => [node.op, node.name]), used.map((value) => value.name), change.remarks];
  return [change.pattern, change.path, ...words.flat(2)].join("\n").toLowerCase();
}

const [search, list, more, found] = ["search", "changes", "more", "found"].map((id) => document.getElementById(id));
let matching = changes;

function showMore() {
  list.append(...matching.slice(list.children.length, list.children.length + PAGE).map(listEntry));
  more.hidden = list.children.length === matching.length;
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (change, word) =>
    (/^#\d+$/.test(word) ? word === `#${change.number}` : (change.text ??= searchText(change)).includes(word));
  matching = changes.filter((change) => words.every((word) => has(change, word)));
  found.textContent = `${matching.length.toLocaleString("en")} of ${changes.length.toLocaleString("en")}`;
  list.replaceChildren();
  showMore();
}

search.addEventListener("input", filter);
more.addEventListener("click", showMore);
for (const button of document.querySelectorAll("[data-search]")) {
  button.addEventListener("click", () => {
    search.value = button.dataset.search;
    filter();
    search.scrollIntoView({ block: "start", behavior: "smooth" });
  });
}
filter();
