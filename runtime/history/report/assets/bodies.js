// What a message says: as text, as Markdown or as its source, and how much of it is missing.

const shownAsSource = new Set();
const wholeMessages = new Map(); // those that the console has fetched

const bodyKey = (message) => `${message.id} ${message.at}`;
const wholeOf = (message) => (wholeMessages.size && wholeMessages.get(bodyKey(message))) || message;

const plainTexts = new WeakMap();

/** Its body as it reads, without the signs of Markdown. */
function plainText({ body, markdown }) {
  if (!markdown) return body;
  if (!plainTexts.has(markdown)) {
    plainTexts.set(markdown, markdownText(markdown).replace(/\n+/g, "\n").trim());
  }
  return plainTexts.get(markdown);
}

/** A search finds both what is read and what was written. */
function searchable(given) {
  const message = wholeOf(given);
  return `${plainText(message)}\n${message.markdown ? message.body : ""}\n${message.data ?? ""}`;
}

/** Markdown is shown as its source if only that has a match for `search`. */
function messageBody(given, search) {
  const [key, message] = [bodyKey(given), wholeOf(given)];
  const hidesMatch = search && search.finds(message.body) && !search.finds(plainText(message));
  const isSource = hidesMatch || shownAsSource.has(key);
  const notes = nodesOf([
    hidesMatch && h("span.muted", "The match is in its source."),
    message.markdown &&
      !hidesMatch &&
      button(
        "button.link",
        "toggleSource",
        { message: key },
        isSource ? "Show formatted" : "Show source",
      ),
    message.unformatted && h("span.muted", "Too much Markdown to format, so this is its source."),
    message.cut &&
      h(
        "span.muted.cut",
        `… and ${counted(message.cut, "more character")}.`,
        !isLive && withCode(" `callboard report --full` keeps everything."),
      ),
    isLive &&
      (message.cut || message.unformatted === "page") &&
      button(
        "button.link",
        "showWhole",
        { message: key, id: given.id, step: given.step },
        message.cut ? "Show the whole message" : "Format it",
      ),
  ]);
  return [
    bodyText(message, isSource),
    message.data && h("pre.data", message.data),
    notes.length > 0 && h("div.body-notes", notes),
  ];
}

function bodyText({ body, markdown, unformatted }, isSource) {
  if (unformatted || (markdown && isSource)) return h("pre.body.source", body);
  return markdown ? h("div.body.markdown", markdownNodes(markdown)) : h("p.body", body);
}

actions.toggleSource = ({ message }) => {
  if (!shownAsSource.delete(message)) shownAsSource.add(message);
  showAll(data);
};

actions.showWhole = ({ message, id, step = 0 }) =>
  fetchInto(wholeMessages, message, "message", { id, step });

/** Fetch what an update had to cut, and draw the page with it. */
async function fetchInto(fetched, key, route, query) {
  const { signal } = following;
  expectChange(true);
  try {
    fetched.set(key, await call(`console/${route}?${new URLSearchParams(query)}`, null, signal));
    drawSteadily(() => showAll(data)); // by now the pointer may be on another control
  } catch (error) {
    expectChange(false);
    if (!signal.aborted) tellFailure(error);
  }
}
