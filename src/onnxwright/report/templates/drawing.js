// Draws the two sides of a change. Text is never shrunk or cut: long lines wrap, and a row that is full takes another.

const MAX_NODES = 60, MAX_OPERANDS = 16;
const GAP = 10, ROW_GAP = 24, LANE = 2, FRAME = 14, BETWEEN_SIDES = 12, NARROW_BOX = 150;

const isHit = (node, terms) => withInner([node]).some((each) =>
  terms.some((term) => meets(term, "op", each.op) || namesIn(each).some((name) => meets(term, "name", name))));

// Of a large change: the nodes that were searched for, their neighbours, and then the last ones.
function choose(nodes, terms) {
  if (nodes.length <= MAX_NODES) return nodes;
  const chosen = new Set(nodes.filter((node) => isHit(node, terms)).slice(0, MAX_NODES));
  const feeds = (source, reader) => source.outputs.some((value) => reader.inputs.includes(value));
  for (const node of chosen) {
    for (const other of nodes) if (chosen.size < MAX_NODES && (feeds(node, other) || feeds(other, node))) chosen.add(other);
  }
  for (const node of nodes.slice(-MAX_NODES).reverse()) if (chosen.size < MAX_NODES) chosen.add(node);
  return nodes.filter((node) => chosen.has(node));
}

function makeBox(kind, label, lines, sources) {
  const element = html("div", { class: `box ${kind}` }, html("div", { class: "label" }, label),
    lines.filter(Boolean).map((line) => html("div", {}, line)));
  element.classList.toggle("hit", element.querySelector("mark") !== null);
  return { element, sources, readers: new Set() };
}

// A box for each node, and for each value that comes from outside. Small constants stand in the nodes that read them.
function makeBoxes(nodes, results, terms) {
  const boxes = [], byValue = new Map();
  const isWanted = (name) => terms.some((term) => meets(term, "name", name));
  const isInline = (value) => !value || (value.contents && !byValue.has(value) && !isWanted(value.name));
  function boxOf(value) {
    if (!byValue.has(value)) {
      const kind = value.isConstant ? "constant" : "input";
      byValue.set(value, makeBox(kind, marked(terms, "name", value.name), [value.contents, value.type], []));
      boxes.push(byValue.get(value));
    }
    return byValue.get(value);
  }
  for (const node of nodes) {
    const inputs = node.inputs.filter((value, index) => index < MAX_OPERANDS || isWanted(value?.name ?? ""));
    const operands = inputs.map((value) => (isInline(value) ? value?.contents ?? "–" : "•"));
    const inner = withInner(node.inner);
    const names = [node.name, ...node.outputs.map((value) => value.name), ...inner.flatMap(namesIn)];
    const innerOps = inner.map((each) => each.op).filter((op) => terms.some((term) => meets(term, "op", op)));
    const lines = [
      inputs.some(isInline) && `(${operands.join(", ")})`,
      inputs.length < node.inputs.length && `and ${count(node.inputs.length - inputs.length, "more input")}`,
      ...node.attributes,
      ...[...new Set(innerOps)].slice(0, 3).map((op) => ["holds ", marked(terms, "op", op)]),
      ...[...new Set(names)].filter(isWanted).slice(0, 3).map((name) => marked(terms, "name", name)),
      ...new Set(node.outputs.map((value) => value.type)),
    ];
    const sources = inputs.filter((value) => !isInline(value)).map(boxOf);
    const box = makeBox("node", marked(terms, "op", node.op), lines, sources);
    for (const source of sources) source.readers.add(box);
    boxes.push(box);
    for (const value of node.outputs) byValue.set(value, box);
  }
  const outside = results.filter((value) => !byValue.has(value));
  const shown = [...outside.filter((value) => isWanted(value.name)), ...outside.reverse()].slice(0, MAX_NODES - nodes.length);
  shown.reverse().forEach(boxOf);
  for (const value of results) byValue.get(value)?.element.classList.add("result");
  return boxes;
}

// Rows from the bottom up. A box stands in the first row that is above all its readers and has room for it. Until then,
// its edges pass each row in a lane.
function makeRows(boxes, room) {
  const rows = [], placed = new Set();
  let wanted = [], ends = boxes.filter((box) => !box.readers.size);
  while (wanted.length || ends.length) {
    let free = room + GAP - wanted.length * (LANE + GAP), isEmpty = true;
    function takes(box, extra) {
      if ([...box.readers].some((reader) => !placed.has(reader)) || (extra > free && !isEmpty)) return false;
      [free, isEmpty] = [free - extra, false];
      return true;
    }
    // Boxes that read nothing go first, since that ends their lanes.
    const byNeed = [...wanted].sort((a, b) => Math.sign(a.sources.length) - Math.sign(b.sources.length));
    const taken = byNeed.filter((box) => takes(box, box.width - LANE));
    const row = wanted.map((box) => (taken.includes(box) ? { box, width: box.width } : { box, width: LANE, isLane: true }));
    while (ends.length && takes(ends.at(-1), ends.at(-1).width + GAP)) row.unshift({ box: ends.at(-1), width: ends.pop().width });
    for (const slot of row) {
      slot.sources = slot.isLane ? [slot.box] : slot.box.sources;
      if (!slot.isLane) placed.add(slot.box);
    }
    wanted = [...new Set(row.flatMap((slot) => slot.sources))];
    rows.push(row);
  }
  return rows;
}

const portOf = (slot, index) => slot.x + (slot.width * (index + 1)) / (slot.sources.length + 1);

// Each slot stands as near as it can to the middle of what reads it. Returns the width, which is that of the widest row.
function spread(rows) {
  const widthOf = (row) => row.reduce((sum, slot) => sum + slot.width + GAP, -GAP);
  const width = Math.max(0, ...rows.map(widthOf));
  rows.forEach((row, level) => {
    const groups = [];  // Slots that would overlap move as one group, to the mean of their wishes.
    for (const slot of row) {
      const ports = (rows[level - 1] ?? []).flatMap((below) => below.sources.flatMap((box, index) => (box === slot.box ? [portOf(below, index)] : [])));
      const middle = ports.length ? ports.reduce((a, b) => a + b) / ports.length : width / 2;
      let group = { slots: [slot], wish: middle - slot.width / 2 };
      const startOf = ({ slots, wish }) => Math.max(0, Math.min(wish, width - widthOf(slots)));
      while (groups.length && startOf(groups.at(-1)) + widthOf(groups.at(-1).slots) + GAP > startOf(group)) {
        const left = groups.pop(), slots = [...left.slots, ...group.slots], shift = widthOf(left.slots) + GAP;
        group = { slots, wish: (left.wish * left.slots.length + (group.wish - shift) * group.slots.length) / slots.length };
      }
      groups.push(Object.assign(group, { x: startOf(group) }));
    }
    for (let { slots, x } of groups) for (const slot of slots) [slot.x, x] = [x, x + slot.width + GAP];
  });
  return width;
}

function arrange(drawing, boxes, room) {
  for (const box of boxes) Object.assign(box, { width: box.element.offsetWidth, height: box.element.offsetHeight });
  const rows = makeRows(boxes, room), width = spread(rows), paths = [];
  let y = 3, above = new Map();
  for (const row of rows.reverse()) {
    const bottom = y + Math.max(...row.map((slot) => (slot.isLane ? 0 : slot.box.height)));
    for (const slot of row) {
      const top = slot.isLane ? bottom : bottom - slot.box.height;
      if (!slot.isLane) Object.assign(slot.box.element.style, { left: `${slot.x}px`, top: `${top}px` });
      slot.sources.forEach((source, index) => {
        const from = above.get(source), to = portOf(slot, index), bend = y - ROW_GAP / 2;
        paths.push(`M${from} ${y - ROW_GAP}C${from} ${bend} ${to} ${bend} ${to} ${y}V${top}`);
      });
    }
    above = new Map(row.map((slot) => [slot.box, slot.x + slot.width / 2]));
    y = bottom + ROW_GAP;
  }
  Object.assign(drawing.style, { width: `${width}px`, height: `${y - ROW_GAP}px` });
  drawing.querySelector("svg")?.remove();
  drawing.prepend(svg("svg", { width, height: y - ROW_GAP, "aria-hidden": true }, svg("path", { d: paths.join("") })));
  return width;
}

// `sides` must be in the document already, since the browser measures the boxes.
function draw(sides, change, terms) {
  sides.replaceChildren();
  const room = sides.clientWidth - FRAME;
  const widths = ["before", "after"].map((side, index) => {
    const all = change[side], nodes = choose(all, terms);
    const boxes = makeBoxes(nodes, change.redirects.map((pair) => pair[index]), terms);
    const caption = nodes.length < all.length ? `${side}: ${nodes.length} of ${count(all.length, "node")}; the text below has all` : side;
    const drawing = html("div", { class: "drawing" }, boxes.map((box) => box.element));
    const figure = html("figure", { class: side }, html("figcaption", {}, caption), boxes.length ? drawing : html("p", { class: "soft" }, "no nodes"));
    sides.append(figure);
    let width = boxes.length ? arrange(drawing, boxes, room) : 0;
    if (width > room) {  // Many lanes leave little room beside them.
      for (const box of boxes) box.element.style.maxWidth = `${NARROW_BOX}px`;
      width = arrange(drawing, boxes, room);
    }
    if (width > room) figure.tabIndex = 0;  // Then it scrolls, which the keyboard must be able to do too.
    return width;
  });
  sides.classList.toggle("beside", 2 * (Math.max(...widths) + FRAME) + BETWEEN_SIDES <= sides.clientWidth);
}
