// The list of threads, the problems among them, and choosing one.

const PROBLEMS_SHOWN = 3;

let firstListed = null; // the key of the thread that is open until the reader chooses one

const hasSeveralBoards = () => data.threads.some(({ scope }) => scope !== data.threads[0].scope);

/** The id may be that of any message in the thread, as people copy those too. */
function openedThread() {
  if (!chosen.thread) return known.threads.get(firstListed);
  const { id, scope } = chosen.thread;
  const threads = data.threads.filter((thread) => !scope || thread.scope === scope);
  return (
    threads.find((thread) => thread.id === id) ??
    threads.find((thread) => thread.messages.some((message) => message.id === id))
  );
}

/** With `id`, it opens at that message. */
function chooseThread(thread, id) {
  chosen.thread = thread ? { id: id ?? thread.id, scope: thread.scope } : null;
  conversation.match = 0;
}

function showThreads() {
  const filter = threadFilter();
  const ordered = inOrder(data.threads);
  const listed = filter ? ordered.filter(filter.thread) : ordered;
  if (!listed.some(({ key }) => key === firstListed)) firstListed = listed[0]?.key;
  const opened = openedThread();
  const rows = listed.filter((thread, place) => place < chosen.threadsShown || thread === opened);
  const total = counted(data.threads.length, "thread");
  const unshown = listed.length - rows.length;
  showFilters();
  show(byId("thread-count"), filter ? `${number(listed.length)} of ${total}` : total);
  showProblems(ordered.filter((thread) => problemsOf(thread).length));
  showUnthreaded();
  const lacking = ["text", "alias", "group"].some((name) => chosen.filters[name]) && unsearched();
  byId("unsearched").hidden = !lacking;
  show(byId("unsearched"), lacking);
  show(
    byId("thread-list"),
    rows.map((thread) => threadRow(thread, thread === opened, filter)),
    unshown > 0 &&
      button(
        "button.row.link",
        "moreThreads",
        { key: "more" },
        `Show more (${number(unshown)} left)`,
      ),
    !listed.length &&
      empty(
        data.threads.length
          ? `No thread in this page matches these filters.${lacking ? " What it leaves out may." : ""}`
          : "Nothing has been sent yet.",
      ),
  );
  showThread();
}

const problemChips = (thread) =>
  problemsOf(thread).map((problem) => chip(problem, TONES[problem] ?? "bad"));

function whoToWhom({ messages: [first] }) {
  return h(
    "span.clip.who",
    first
      ? [h("b", h("bdi", nameOf(first.from))), " → ", h("bdi", nameOf(first.to))]
      : "Messages left out",
  );
}

const openingOf = ({ messages: [first] }) => (first ? plainText(first) : "");

function threadGist(thread, filter) {
  if (!filter?.search) return h("span.clip.gist", clipped(openingOf(thread), 120));
  const message = thread.messages.find(filter.message);
  const text = (message ? searchable(message) : stepText(thread.steps.find(filter.step))).trim();
  const pattern = filter.search.patternIn(text);
  const gist = h("span.clip.gist", excerpt(text, pattern));
  highlight(gist, pattern, 5);
  return gist;
}

function threadRow(thread, isOpen, filter) {
  const last = thread.messages.at(-1);
  const time = {
    newest: last && when(last.at),
    oldest: last && when(thread.messages[0].at),
    longest: duration(secondsOf(thread)),
  }[chosen.order ?? USUAL_ORDER];
  const row = button(
    "button.row",
    "chooseThread",
    { key: thread.key },
    h("span.head", whoToWhom(thread), h("span.muted.stamp", dotted(thread.id, time))),
    threadGist(thread, filter),
    h("span.facts", h("span.muted", spent(thread)), toolCount(thread), problemChips(thread)),
  );
  row.ariaCurrent = isOpen;
  return row;
}

/** Those that hit a limit come first. */
function showProblems(threads) {
  const rows = threads
    .toSorted((a, b) => !a.limit - !b.limit)
    .slice(0, PROBLEMS_SHOWN)
    .map((thread) =>
      button(
        "button.row",
        "openProblem",
        { key: thread.key },
        h("span.facts", problemChips(thread)),
        whoToWhom(thread),
        h("span.clip.muted.opening", clipped(openingOf(thread), 160)),
        h("span.muted.stamp", thread.id),
      ),
    );
  byId("thread-problems").hidden = !threads.length;
  show(
    byId("thread-problems"),
    threads.length > 0 &&
      h(
        "div.head",
        h("h3", `Problems in ${counted(threads.length, "thread")}`),
        threads.length > rows.length &&
          button("button.link.stamp", "showStatus", { status: ANY_PROBLEM }, "List them all"),
      ),
    rows,
  );
}

function showUnthreaded() {
  const { tokens, cost, sessions, session_count: count } = data.unthreaded;
  const share = (each) => `${nameOf(each.alias)} ${cost ? money(each.cost) : number(each.tokens)}`;
  const others = count > sessions.length && counted(count - sessions.length, "other");
  const total = dotted(tokens && counted(tokens, "token"), cost && money(cost));
  byId("unthreaded").hidden = !total;
  show(
    byId("unthreaded"),
    total && [
      h("b", `In no thread: ${total}`),
      ` (${[...sessions.map(share), others].filter(Boolean).join(", ")}).`,
      " These charges name no message, so they are in the totals but not in this list.",
    ],
  );
}

/** Show a new view and put it in the address. Without a thread, the first that is listed opens. */
function changeView(filters, thread, options) {
  Object.assign(chosen, { filters, threadsShown: THREADS_A_PAGE });
  firstListed = null;
  chooseThread(thread);
  showThreads();
  chooseThread(openedThread(), thread?.id);
  updateAddress("threads", options);
  scrollList();
  scrollPane();
}

function scrollList() {
  const list = byId("thread-list");
  const row = list.querySelector("[aria-current=true]");
  const below = row ? row.getBoundingClientRect().bottom - list.getBoundingClientRect().top : 0;
  list.scrollTop = Math.max(0, list.scrollTop + below - list.clientHeight);
}

function jumpTo(filters, thread) {
  changeView(filters, thread);
  byId("filters").scrollIntoView();
  revealThread();
  byId("thread").focus({ preventScroll: true });
}

actions.chooseThread = ({ key }) => {
  chooseThread(known.threads.get(key));
  showThreads();
  updateAddress("threads");
  revealThread();
};
actions.openThread = ({ thread, message }) => {
  const { id, scope } = known.threads.get(thread) ?? {};
  const isHere = known.messages.has(`${scope}:${message}`);
  jumpTo({}, id && { id: isHere ? message : id, scope });
};
actions.openProblem = ({ key }) => jumpTo({ status: ANY_PROBLEM }, known.threads.get(key));
actions.showStatus = ({ status }) => jumpTo({ status });
actions.showFailedTools = () => jumpTo({ status: FAILED_TOOL });
actions.showAlias = ({ alias }) => jumpTo({ alias });
actions.clearFilters = () => {
  changeView({}, openedThread());
  byId("filters").elements.order.focus({ preventScroll: true }); // the button is now disabled
};
actions.moreThreads = () => {
  chosen.threadsShown += 4 * THREADS_A_PAGE;
  showThreads();
};

byId("filters").addEventListener("input", ({ target: { name, value } }) => {
  if (name === "order") chosen.order = value === USUAL_ORDER ? null : value;
  const filters = name === "order" ? chosen.filters : { ...chosen.filters, [name]: value };
  changeView(filters, null, { replace: name === "text" && Boolean(chosen.filters.text) });
  // On a phone that would take the field out of sight, and the list shows the match.
  if (!scrollsWithPage()) revealThread();
});
// Enter, in the search field, goes to the match, or from it to the next.
byId("filters").addEventListener("submit", (event) => {
  event.preventDefault();
  actions.moveToMatch({ by: scrollsWithPage() ? 0 : 1 });
});

inAddress.threads = {
  names: ["thread", "board", ...FILTERS, "order"],
  values: () => ({
    thread: chosen.thread?.id,
    board: hasSeveralBoards() && chosen.thread?.scope,
    ...chosen.filters,
    order: chosen.order,
  }),
  restore({ thread, board, order, ...rest }) {
    const given = FILTERS.filter((name) => rest[name]);
    chosen.filters = Object.fromEntries(given.map((name) => [name, rest[name]]));
    chosen.order = Object.hasOwn(ORDERS, order) ? order : null;
    firstListed = null;
    chooseThread(thread && { id: thread, scope: board });
    showThreads();
    scrollList();
    scrollPane();
  },
  reveal() {
    if (chosen.thread || threadFilter()) revealThread();
  },
};
