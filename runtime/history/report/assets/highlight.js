// Marks what a search found, in plain text and across the elements of formatted text.

/** Wrap up to `most` matches in `mark` elements, and say how many. A match may take several. */
function highlight(element, pattern, most) {
  const { nodes, whole } = textNodesIn(element);
  const spans = [];
  for (const { index, 0: found } of whole.matchAll(pattern)) {
    if (spans.length >= most) break;
    spans.push([index, index + found.length]);
  }
  let next = 0;
  for (const [node, start] of nodes) {
    const end = start + node.length;
    const text = (from, to) => node.data.slice(from - start, to - start);
    const parts = [];
    let done = start;
    while (next < spans.length && spans[next][0] < end) {
      const [from, to] = [Math.max(spans[next][0], start), Math.min(spans[next][1], end)];
      const isContinued = from > spans[next][0];
      parts.push(text(done, from), h("mark", { class: isContinued && "continued" }, text(from, to)));
      done = to;
      if (spans[next][1] > end) break;
      next += 1;
    }
    if (parts.length) node.replaceWith(...nodesOf([parts, text(done, end)]));
  }
  return spans.length;
}

/** Each with its place in the whole text, where no word runs from one block into the next. */
function textNodesIn(element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  let [whole, lastBlock] = ["", null];
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const block = node.parentElement.closest("p, li, pre, th, td, .language");
    if (block !== lastBlock) whole += "\n";
    nodes.push([node, whole.length]);
    [whole, lastBlock] = [whole + node.data, block];
  }
  return { nodes, whole };
}

/** A line of `text` that has the first match near its start. */
function excerpt(text, pattern) {
  const start = text.search(pattern) - 16;
  return clipped(start > 8 ? `…${text.slice(start)}` : text, 120);
}
