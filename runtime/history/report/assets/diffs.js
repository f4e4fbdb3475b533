// A unified diff, in colour. It is an agent's text, so it only ever becomes text nodes.

const DIFF_KINDS = { "+": "added", "-": "removed", "@": "hunk" };

/** Lines of one kind share an element, so that a long diff makes few. */
function diffBlock(text) {
  const runs = [];
  let isInHunk = false;
  for (const line of text.split(/(?<=\n)/)) {
    const isHeader = isInHunk ? /^diff /.test(line) : /^(diff|index|---|\+\+\+) /.test(line);
    isInHunk = !isHeader && (isInHunk || line.startsWith("@@"));
    const kind = isHeader ? "file" : DIFF_KINDS[line[0]];
    if (runs.length && runs.at(-1).kind === kind) runs.at(-1).text += line;
    else runs.push({ kind, text: line });
  }
  return h(
    "pre.data.diff",
    { "aria-label": "Diff" },
    runs.map(({ kind, text }) => h("span", { class: kind }, text)),
  );
}
