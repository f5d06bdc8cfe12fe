// The records and names of the run, and how elements are made. Text from the model only ever becomes a text node.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const nameOf = (number) => data.names[number];
const values = data.values.map(([name, type, isConstant, contents]) => ({ name: nameOf(name), type, isConstant, contents }));
const lookUp = (numbers) => numbers.map((number) => values[number]);  // An omitted input is undefined.
const toNode = ([op, name, inputs, outputs, attributes, inner]) =>
  ({ op, name: nameOf(name), inputs: lookUp(inputs), outputs: lookUp(outputs), attributes, inner: inner.map(toNode) });
const changes = data.changes.map((change, index) => ({
  ...change,
  number: index + 1,
  before: change.before.map(toNode),
  after: change.after.map(toNode),
  redirects: change.redirects.map(lookUp),
  dropped: change.dropped.map(nameOf),
}));
const rules = new Map(data.rules);
const operatorCounts = new Map(data.operators.map(([op, ...counts]) => [op, counts]));
const [inSource, inResult] = [data.source, data.result].map((numbers) => new Set(numbers.map(nameOf)));

const withInner = (nodes) => nodes.flatMap((node) => [node, ...withInner(node.inner)]);
const namesIn = (node) => [node.name, ...[...node.inputs, ...node.outputs].map((value) => value?.name)].filter(Boolean);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function fill(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) made.append(child);
  return made;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
