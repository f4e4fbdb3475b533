// Making and updating elements. Text only ever becomes a text node, so none is read as markup.

const byId = (id) => document.getElementById(id);

/** h("p.note.bad", {title: "..."}, child, ...). The attributes may be left out. */
const h = (name, ...parts) => build("http://www.w3.org/1999/xhtml", name, parts);
const svg = (name, ...parts) => build("http://www.w3.org/2000/svg", name, parts);

function build(namespace, name, parts) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElementNS(namespace, tag);
  const { class: more, ...attributes } = parts[0]?.constructor === Object ? parts.shift() : {};
  attributes.class = [...classes, more].flat().filter(Boolean).join(" ") || null;
  for (const [key, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(key, value);
  }
  for (const child of nodesOf(parts)) element.append(child);
  return element;
}

function nodesOf(parts) {
  return parts
    .flat(Infinity)
    .filter(Boolean) // so `count && ...` shows nothing, and a figure must come as text
    .map((part) => (part instanceof Node ? part : document.createTextNode(part)));
}

/** Make `parent` hold `parts`, keeping the nodes it can, and so focus, selection and scroll. */
function show(parent, ...parts) {
  const nodes = nodesOf(parts);
  if (mustWait(parent, nodes)) return;
  const keyOf = (node) => node.dataset?.key;
  const old = [...parent.childNodes];
  const keyed = new Map(old.filter(keyOf).map((node) => [keyOf(node), node]));
  const unkeyed = old.filter((node) => !keyOf(node)).values();
  const wanted = nodes.map((node) => {
    const match = keyOf(node) ? keyed.get(keyOf(node)) : unkeyed.next().value;
    keyed.delete(keyOf(node));
    return match?.nodeName === node.nodeName ? update(match, node) : node;
  });
  const staying = new Set(wanted);
  for (const node of old) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, model) {
  if (node.isEqualNode(model)) return node;
  if (node instanceof Text) return Object.assign(node, { data: model.data });
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  show(node, [...model.childNodes]);
  return node;
}

/** Options as [value, label]. The one that is chosen stays, even if it has left the list. */
function showOptions(select, options) {
  const chosen = select.value;
  if (chosen && !options.some(([value]) => value === chosen)) options.push([chosen, chosen]);
  show(
    select,
    options.map(([value, text]) => h("option", { value, "data-key": `=${value}` }, text)),
  );
  select.value = chosen;
}

/** What a click does, by the name in `data-do`. Each gets the element's `dataset`. */
const actions = {};

function button(name, action, data, ...children) {
  const fields = Object.entries(data).map(([key, value]) => [`data-${key}`, value]);
  return h(name, { type: "button", "data-do": action, ...Object.fromEntries(fields) }, children);
}

function bar(share, tone) {
  const width = `${Math.min(100, 100 * share) || 0}%`;
  return svg(
    "svg.meter",
    { class: tone, "aria-hidden": true },
    svg("rect", { width, height: "100%" }),
  );
}

/** What is between backticks becomes code. */
const withCode = (text) =>
  text.split("`").map((part, place) => (place % 2 ? h("code", part) : part));

const empty = (text) => h("p.empty", text);
const chip = (text, tone) => h("span.chip", { class: tone }, text);
const headings = (...names) =>
  h(
    "thead",
    h(
      "tr",
      names.map((n) => h("th", { scope: "col" }, n)),
    ),
  );
