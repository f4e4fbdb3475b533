// What a typed search finds, and what it could not look at.

const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const anyOf = (texts) => new RegExp(texts.map(escaped).join("|"), "giu");
const holds = (text, pattern) => text.search(pattern) >= 0;

/** It finds a text with all its words, in any order. Words in double quotes must be side by side. */
function searchFor(typed) {
  const parts = typed.matchAll(/(?<!\S)"([^"]+)"(?!\S)|\S+/gu);
  const words = [...parts].map(([word, quoted]) => quoted ?? word);
  const [each, phrase] = [words.map((word) => anyOf([word])), anyOf([typed])];
  const anyWord = anyOf(words.toSorted((a, b) => b.length - a.length));
  return {
    finds: (text) => each.every((word) => holds(text, word)),
    patternIn: (text) => (holds(text, phrase) ? phrase : anyWord), // what to mark
  };
}

/** Words for what the page lacks of its threads, or nothing if it has them whole. */
function unsearched() {
  const all = (pick) => data.threads.flatMap(pick);
  const counts = (gaps) => sum(gaps.map(({ count }) => count));
  const messages = counts(all((thread) => Object.values(thread.gaps ?? {})));
  const steps = counts(all((thread) => stepsOf(thread).filter(({ kind }) => kind === "gap")));
  const texts = all((thread) => [...thread.messages.map(wholeOf), ...stepsOf(thread)]);
  const cut = texts.filter((each) => each.cut).length;
  const lacking = [
    data.lacks_threads && "some whole threads",
    messages && counted(messages, "message"),
    steps && counted(steps, "step"),
    cut && `the end of ${counted(cut, "long text")}`,
  ].filter(Boolean);
  return (
    lacking.length > 0 &&
    withCode(
      `Not searched, since this page leaves them out: ${inWords(lacking)}. ` +
        "`callboard report --full` has them all.",
    )
  );
}
