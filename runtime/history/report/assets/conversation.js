// One thread as a conversation: its matches, the gaps where messages are left out, and its end.

const MOST_MARKS = 1000;
const NEAR_THE_END = 40; // pixels

const conversation = { key: null, lastId: null, hasUnseen: false, match: 0, hasMoreMarks: false };

/** On a phone the conversation has no box of its own, and scrolls with the page. */
const scrollsWithPage = () => getComputedStyle(byId("thread")).overflowY === "visible";

function showThread() {
  const [pane, thread] = [byId("thread"), openedThread()];
  const isSame = thread?.key === conversation.key;
  const lastId = thread?.messages.at(-1)?.id;
  const hasGrown = isSame && lastId !== conversation.lastId;
  const filter = threadFilter();
  const follows = hasGrown && !filter && isAtTheEnd();
  pane.hidden = !thread && !chosen.thread;
  Object.assign(conversation, {
    key: thread?.key ?? null,
    lastId,
    hasUnseen: isSame && !follows && (hasGrown || conversation.hasUnseen),
    match: isSame ? conversation.match : 0,
  });
  show(pane, thread ? conversationParts(thread, filter) : chosen.thread && missingThread());
  if (follows) scrollToEnd();
  else if (!isSame) scrollPane();
  showConversationBar();
}

function missingThread() {
  const { id } = chosen.thread;
  const words = `Thread ${clipped(id, 60)} is not in this page.`;
  return h("p.note", words, whereElseToLook("thread", id));
}

function conversationParts(thread, filter) {
  const scope = hasSeveralBoards() && thread.scope;
  const gaps = new Map(Object.entries(thread.gaps ?? {}));
  const gapAfter = (id) => gaps.has(id) && gapMark(thread, id, gaps.get(id), filter);
  const began = thread.messages[0]?.at;
  let marksLeft = MOST_MARKS;
  const mark = (element, text) => {
    if (!filter?.search || !element.matches(".match")) return element;
    const pattern = filter.search.patternIn(text());
    for (const part of element.querySelectorAll(".body, .data, .searched")) {
      marksLeft -= highlight(part, pattern, marksLeft);
    }
    return element;
  };
  const parts = inLogOrder(thread.messages, stepsOf(thread)).map((each) => {
    if (each.kind) return mark(stepLine(thread, each, filter?.step(each)), () => stepText(each));
    const article = conversationMessage(thread, each, filter?.message(each), filter?.search);
    return [mark(article, () => searchable(each)), gapAfter(each.id)];
  });
  conversation.hasMoreMarks = marksLeft === 0;
  return [
    h(
      "h3.lead",
      `Thread ${thread.id} `,
      thread.limit && chip(`hit a limit: ${thread.limit}`, "bad"),
    ),
    h("p.muted", dotted(scope, began && when(began, "day"), counted(thread.sends, "send"), spent(thread))),
    thread.starts_late && h("p.gap", "Earlier messages are left out. ", whereTheRestIs(thread)),
    gapAfter(""),
    parts,
    data.imported && !filter && nextThreadLink(thread),
  ];
}

/** An imported chat goes on in the thread of the person's next prompt. */
function nextThreadLink(thread) {
  const later = data.threads.filter((t) => t.scope === thread.scope && firstStep(t) > firstStep(thread));
  const [next] = later.sort((a, b) => firstStep(a) - firstStep(b));
  const label = next && `Next: ${clipped(openingOf(next), 50) || next.id}`;
  return next && button("button.link.next-thread", "chooseThread", { key: next.key }, label);
}

function addressOfMessage({ scope }, { id }) {
  return `#${new URLSearchParams({ thread: id, ...(hasSeveralBoards() && { board: scope }) })}`;
}

function conversationMessage(thread, message, isMatch, search) {
  const isLinked = message.id === chosen.thread?.id && message.id !== thread.id;
  const isLater = chosen.step !== null && message.step > chosen.step;
  const earlier = Map.groupBy(message.earlier ?? [], ([, ...verdict]) => verdict.join(": "));
  // The usual first steps of mail are worth a line only to a reader who asked for them.
  const isTold = ([words]) =>
    words.split(": ").some((word) => PROBLEMS.includes(word) || word === chosen.filters.status);
  const history = [...earlier]
    .filter(isTold)
    .map(([words, all]) => `${words} (${all.map(([who]) => who).join(", ")})`);
  return h(
    "article.message",
    {
      "data-key": `${thread.key} ${message.id}`,
      class: [isLater && "later", isMatch && "match", isLinked && "linked"],
    },
    messageHead(message, message.to, addressOfMessage(thread, message)),
    messageBody(message, isMatch && search),
    verdicts(message),
    history.length > 0 && h("p.earlier", `Earlier: ${history.join(", ")}`),
  );
}

const whereTheRestIs = ({ id }) => withCode(`See \`callboard log LOG --thread ${id}\`.`);

function gapMark(thread, after, gap, filter) {
  const told = Object.entries(gap.statuses)
    .filter(([word]) => PROBLEMS.includes(word) || word === chosen.filters.status)
    .sort(([a], [b]) => PROBLEMS.includes(b) - PROBLEMS.includes(a) || byName(a, b))
    .map(([word, count]) => `${number(count)} ${word}`);
  return h(
    "p.gap",
    { "data-key": `${thread.key} after ${after}`, class: filter?.gap(gap) && "match" },
    h("b", `${counted(gap.count, "message")} left out here`),
    told.length ? ` (${told.join(", ")}). ` : ". ",
    whereTheRestIs(thread),
  );
}

/** Each marked word, or the whole message where no word of it is marked. */
function matchesInThread() {
  return [...byId("thread").querySelectorAll(".match")].flatMap((match) => {
    const marks = [...match.querySelectorAll("mark:not(.continued)")];
    return marks.length ? marks : [match];
  });
}

function showConversationBar() {
  const matches = matchesInThread();
  const place = (conversation.match = Math.min(conversation.match, Math.max(0, matches.length - 1)));
  byId("thread").querySelector(".current")?.classList.remove("current");
  matches[place]?.classList.add("current");
  const count = `${number(matches.length)}${conversation.hasMoreMarks ? "+" : ""}`;
  show(
    byId("thread-bar"),
    matches.length > 1 && [
      h("span.muted", `Match ${number(place + 1)} of ${count}`),
      button("button.link", "moveToMatch", { key: "previous", by: -1 }, "Previous"),
      button("button.link", "moveToMatch", { key: "next", by: 1 }, "Next"),
    ],
    conversation.hasUnseen &&
      button("button.link", "showNewMessages", { key: "new" }, "New messages ↓"),
  );
}

function isAtTheEnd() {
  const pane = byId("thread");
  if (!scrollsWithPage()) {
    return pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_THE_END;
  }
  const { top, bottom } = pane.getBoundingClientRect();
  return top < innerHeight / 2 && bottom > innerHeight / 2 && bottom < innerHeight + NEAR_THE_END;
}

function scrollToEnd() {
  const pane = byId("thread");
  if (scrollsWithPage()) pane.lastElementChild.scrollIntoView({ block: "nearest" });
  else pane.scrollTop = pane.scrollHeight;
}

/** The message that the address names, until the reader moves to another match. */
function scrollTarget() {
  const linked = conversation.match === 0 && byId("thread").querySelector(".linked");
  return linked || matchesInThread()[conversation.match];
}

/** To that target. Without one, a report starts at the top and a console at the end. */
function scrollPane() {
  const pane = byId("thread");
  const match = scrollTarget();
  if (!match) return void (pane.scrollTop = isLive ? pane.scrollHeight : 0);
  const below = match.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  pane.scrollTop += below - (match.matches(".linked") ? 8 : pane.clientHeight / 3);
}

/** Scroll the page too, if what `scrollPane` goes to is not in sight. */
function revealThread() {
  const pane = byId("thread");
  scrollPane();
  const match = scrollTarget();
  if (pane.hidden) return byId("filters").scrollIntoView();
  if (scrollsWithPage()) {
    const isLong = pane.offsetHeight > innerHeight;
    const target = match ?? (isLive && isLong ? pane.lastElementChild : pane);
    return target.scrollIntoView({ block: target.matches("mark") ? "center" : "start" });
  }
  const { top, bottom } = (match ?? pane).getBoundingClientRect();
  if (top < 0 || bottom > innerHeight) byId("filters").scrollIntoView();
}

actions.moveToMatch = ({ by }) => {
  const count = matchesInThread().length || 1;
  conversation.match = (conversation.match + Number(by) + count) % count;
  showConversationBar();
  revealThread();
};
actions.showNewMessages = () => {
  scrollToEnd();
  conversation.hasUnseen = false;
  showConversationBar();
};

function noticeTheEnd() {
  if (!conversation.hasUnseen || !isAtTheEnd()) return;
  conversation.hasUnseen = false;
  showConversationBar();
}
addEventListener("scroll", noticeTheEnd, { capture: true, passive: true });
