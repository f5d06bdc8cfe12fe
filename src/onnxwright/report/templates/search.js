// A word that is the whole name of something finds just that. Any other word finds the names that contain it.

const PREFIX = /^(op|pattern|name|part):(.+)$/s;
const SUGGESTIONS = 5;

for (const change of changes) {
  const nodes = withInner([...change.before, ...change.after]);
  const names = [...nodes.flatMap(namesIn), ...change.redirects.flat().map((value) => value.name), ...change.dropped];
  change.words = { pattern: new Set([change.pattern]), op: new Set(nodes.map((node) => node.op)), name: new Set(names) };
}
const known = {
  pattern: new Set(changes.map((change) => change.pattern)),
  op: new Set([...operatorCounts.keys(), ...changes.flatMap((change) => [...change.words.op])]),
  name: new Set(data.names.filter(Boolean)),
};
const kindsOf = (text) => Object.keys(known).filter((kind) => known[kind].has(text));

// A term has a text, and the kinds of thing that must be named just so. With no kinds, the text may be part of a name.
function toTerm(word) {
  const [, prefix, text = word] = (kindsOf(word).length ? null : PREFIX.exec(word)) ?? [];
  if (prefix) return { text, kinds: prefix === "part" ? [] : [prefix] };
  if (/^#\d+$/.test(word)) return { text, kinds: [], number: Number(word.slice(1)) };
  const sameLetters = () => [...known.op, ...known.pattern].find((name) => name.toLowerCase() === word.toLowerCase());
  const spelling = known.name.has(word) ? word : sameLetters() ?? word;
  return { text: spelling, kinds: kindsOf(spelling) };
}

function toTerms(query) {
  const whole = toTerm(query);  // A name can have spaces in it.
  return whole.kinds.some((kind) => known[kind].has(whole.text)) ? [whole] : query.split(/\s+/).filter(Boolean).map(toTerm);
}

const contains = (text, part) => text.toLowerCase().includes(part.toLowerCase());
const meets = (term, kind, text) => (term.kinds.length ? term.kinds.includes(kind) && text === term.text : contains(text, term.text));

function matches(change, term) {
  if (term.number !== undefined) return change.number === term.number;
  if (term.kinds.length) return term.kinds.some((kind) => change.words[kind].has(term.text));
  change.text ??= [...Object.values(change.words).flatMap((words) => [...words]), change.path, ...change.remarks].join("\n").toLowerCase();
  return change.text.includes(term.text.toLowerCase());
}

// The text, with what was searched for marked in it. It may wrap after each slash.
function marked(terms, kind, text) {
  const term = terms.find((term) => meets(term, kind, text));
  const wrapping = (piece) => piece.split(/(?<=.\/|::)/).map((part, index) => [index ? html("wbr", {}) : "", part]);
  if (!term) return wrapping(text);
  const start = text.toLowerCase().indexOf(term.text.toLowerCase()), end = start + term.text.length;
  return [wrapping(text.slice(0, start)), html("mark", {}, wrapping(text.slice(start, end))), wrapping(text.slice(end))];
}

const searchButton = (query, label) => html("button", { class: "link", "data-search": query }, label);
const offer = (names) => names.slice(0, SUGGESTIONS).map((name, index) => [index ? ", " : "", searchButton(name, name)]);

// The names that share most of their pairs of letters with this text.
function similar(text) {
  const pairs = (word) => new Set([...` ${word.toLowerCase()}`].map((letter, index) => letter + (word.toLowerCase()[index] ?? " ")));
  const wanted = pairs(text);
  const likeness = (own) => (2 * [...own].filter((pair) => wanted.has(pair)).length) / (own.size + wanted.size);
  const names = new Set(Object.values(known).flatMap((names) => [...names]));
  const scored = [...names].filter((name) => Math.abs(name.length - text.length) < 4).map((name) => [likeness(pairs(name)), name]);
  return scored.filter(([score]) => score >= 0.55).sort((a, b) => b[0] - a[0]).slice(0, 3).map(([, name]) => name);
}

function aboutName(name, found) {
  const last = found.at(-1), link = last && html("a", { href: addressOf(last.number) }, `#${last.number}`);
  if (inSource.has(name) && inResult.has(name)) return `is in the source and in the result${last ? "" : ", and no change touches it"}.`;
  if (inResult.has(name)) return "is new in the result.";
  return [inSource.has(name) ? "is in the source only" : "was made along the way", last ? [", and went with ", link] : "", "."];
}

const ABOUT = {
  name: aboutName,
  pattern: (name) => `is a pattern${rules.has(name) ? `: ${rules.get(name)[0]}` : "."}`,
  op(name, found) {
    const [before, after] = operatorCounts.get(name) ?? [0, 0];
    return `is an operator, with ${count(before, "node")} before and ${after.toLocaleString("en")} after${found.length ? "" : ". No change touches it"}.`;
  },
};

// In words, what a term was taken for, or why it finds nothing.
function answer(term) {
  const { text } = term, found = changes.filter((change) => matches(change, term));
  const kinds = term.kinds.filter((kind) => known[kind].has(text));
  const say = (...parts) => html("p", {}, parts);
  if (kinds.length) {
    const more = changes.filter((change) => matches(change, { text, kinds: [] })).length - found.length;
    const wider = more > 0 && !/\s/.test(text) && [" ", searchButton(`part:${text}`, `Also show ${count(more, "change")} with this text elsewhere`)];
    return kinds.map((kind, index) => say(html("code", {}, text), " ", ABOUT[kind](text, found), index === kinds.length - 1 && wider));
  }
  if (found.length) return [];
  if (term.number !== undefined) return [say(`There is no change ${text}.`)];
  const untouched = [...known.op, ...known.name].filter((name) => contains(name, text));
  if (untouched.length && !term.kinds.length) {
    return [say("No change touches a name with ", html("code", {}, text), ` in it. The model has ${count(untouched.length, "such name")}: `, offer(untouched))];
  }
  const near = similar(text);
  return [say("Nothing in the source or the result is named ", html("code", {}, text), ".", near.length > 0 && [" Did you mean ", offer(near), "?"])];
}
