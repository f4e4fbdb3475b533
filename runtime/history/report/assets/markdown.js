// Elements from the tree that markdown.py makes. Only the tags and attributes named here exist.

const PLAIN_TAGS = new Set(["p", "blockquote", "ol", "em", "strong", "s", "code", "hr"]);
const INLINE_TAGS = new Set(["em", "strong", "s", "code"]);
const LINK_PROTOCOLS = ["http:", "https:", "mailto:"];

const markdownNodes = (tree) =>
  tree.map((node) => (typeof node === "string" ? node : markdownElement(node)));

/** The words that `markdownNodes` shows, with a line for each block. */
function markdownText(tree) {
  const textOf = ([tag, { href, src, title, language }, ...children]) => {
    const text = markdownText(children);
    if (tag === "a" || tag === "img") return `${text} (${href ?? src}${title ? ` “${title}”` : ""})`;
    return INLINE_TAGS.has(tag) ? text : `\n${language ?? ""}\n${text}\n`;
  };
  return tree.map((node) => (typeof node === "string" ? node : textOf(node))).join("");
}

function markdownElement([tag, attributes, ...tree]) {
  if (tag === "table") return markdownTable(tree);
  const children = markdownNodes(tree);
  if (PLAIN_TAGS.has(tag)) return h(tag, children);
  // A message's headings are no part of the page's outline.
  if (/^h[1-6]$/.test(tag)) return h("p.title", { class: `level-${tag[1]}` }, children);
  if (tag === "ul") return h("ul", { "data-marker": attributes.marker }, children);
  if (tag === "li") return h("li", { value: attributes.value }, children);
  if (tag === "pre")
    return h("pre", attributes.language && h("span.language", attributes.language), children);
  if (tag === "a") return [children, " ", linkTarget(attributes.href, attributes.title)];
  if (tag === "img")
    return [h("span.muted", "image: "), children, " ", linkTarget(attributes.src, attributes.title)];
  return children;
}

/** Only the address can be clicked, so a link leads where it says. */
function linkTarget(target, title) {
  const url = URL.canParse(target) && new URL(target);
  const address =
    url && LINK_PROTOCOLS.includes(url.protocol)
      ? h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer" }, url.href)
      : target;
  return h("bdi.target", "(", address, title && ` “${title}”`, ")");
}

/** Each cell knows its heading, for where the table is too wide and its rows become lists. */
function markdownTable(sections) {
  const [head, ...rows] = sections.flatMap((section) => section.slice(2)).map((r) => r.slice(2));
  const cell = (name, [, { align }, ...tree], label) =>
    h(name, { "data-align": align, "data-label": label }, h("span", markdownNodes(tree)));
  const heads = head.map((each) => cell("th", each));
  const labels = heads.map(({ textContent }) => clipped(textContent, 60));
  const width = rows.length && (head.length > 8 ? "wider" : head.length > 2 && "wide");
  const line = (row) => row.map((each, column) => cell("td", each, labels[column]));
  return h(
    "table",
    { class: width },
    h("thead", h("tr", heads)),
    h(
      "tbody",
      rows.map((row) => h("tr", line(row))),
    ),
  );
}
