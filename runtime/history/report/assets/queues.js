// The mail that waits for the operator. Only the live console can act on it.

const QUEUES = [
  ["inbox", "Mail for the operator", inboxChoices],
  ["held", "Held", () => ({ release: "Release", reject: "Reject" })],
  ["dead", "Dead letters", () => ({ retryDeadLetter: "Retry" })],
];
const MAIL_STATES = {
  open: ["waits for your answer", "warn"],
  answered: ["answered", "good"],
  lapsed: ["no longer waits", "muted"],
};
const APPROVAL_CHOICES = { grant: "Grant", refuse: "Refuse" };
const QUEUE_PREVIEW = 3;
const MOST_OPEN_IN_PREVIEW = 10;
const openQueues = new Set();
const listedMail = new Map(); // what the inbox shows, which may be older than `data`

function showQueues() {
  const waiting = QUEUES.filter(([name]) => data.queues[name].count);
  byId("attention").hidden = !isLive && !waiting.length;
  byId("attention-link").hidden = !isLive;
  show(byId("attention-link"), "Mail", waitingCount() && [" ", chip(number(waitingCount()), "warn")]);
  show(byId("queues"), waiting.length ? waiting.map(queue) : empty("Nothing is waiting for you."));
  const shown = new Set([...byId("queues").querySelectorAll("[data-id]")].map((e) => e.dataset.id));
  for (const id of listedMail.keys()) if (!shown.has(id)) listedMail.delete(id);
  for (const item of data.queues.inbox.items) listedMail.set(item.id, item);
}

/** An open question cannot be marked as read: its asker would wait on unseen, or go on unanswered. */
function inboxChoices({ state, permission, question }) {
  if (state === "notice") return { acknowledge: "Mark as read" };
  if (state !== "open") return { reply: "Reply", acknowledge: "Mark as read" };
  if (question) return { reply: "Reply", decline: "Give no answer" };
  if (!permission) return { reply: "Reply" };
  const always = permission.always && { grantAlways: "Always" };
  return { grant: "Grant", ...always, refuse: "Refuse", reply: "Reply" };
}

function queue([name, title, choicesFor]) {
  const { count, items, open = 0, to_mark: toMark = [] } = data.queues[name];
  const isOpen = openQueues.has(name);
  const preview = Math.max(QUEUE_PREVIEW, Math.min(open, MOST_OPEN_IN_PREVIEW));
  const shown = isOpen ? items : items.slice(0, preview);
  return h(
    "div.queue",
    { id: `queue-${name}`, "data-key": name },
    h(
      "div.head",
      h("h3", title, " ", h("span.muted", number(count))),
      isLive &&
        toMark.length > 1 &&
        button(
          "button.link.stamp",
          "acknowledgeAll",
          { ids: toMark.join(" ") },
          `Mark ${toMark.length === count ? "all" : number(toMark.length)} as read`,
        ),
    ),
    h(
      "div.items",
      shown.map((item) => queueItem(item, choicesFor(item))),
    ),
    items.length > preview &&
      button(
        "button.link",
        "toggleQueue",
        { key: "more", name },
        isOpen ? "Show fewer" : `Show ${number(items.length - shown.length)} more`,
      ),
    isOpen &&
      count > items.length &&
      h("p.muted", `These are the first ${items.length} of ${number(count)}.`),
  );
}

function queueItem(item, choices) {
  const { id, alias, from, thread, state } = item;
  return h(
    "article.message",
    { "data-key": `${thread} ${id} ${alias}` },
    messageHead(item, item.to === alias ? alias : `${nameOf(alias)} (${nameOf(item.to)})`),
    customerOf(item),
    item.permission ? permissionBody(item) : messageBody(item),
    item.reason && h("ul.verdicts", verdictLine("", ["dead", item.reason, item.detail])),
    isLive &&
      item.job_goes_on &&
      h("p.muted", "Retry goes on with its job ", jobLink("", item.job), "."),
    item.answer && h("p.answer.clip.muted", "Answer: ", h("bdi", item.answer)),
    h(
      "div.actions",
      isLive &&
        Object.entries(choices).map(([action, label]) =>
          button("button", action, { key: action, id, alias, from }, label),
        ),
      known.threads.has(thread) &&
        button("button.link", "openThread", { thread, message: id }, "See thread"),
      state in MAIL_STATES && chip(...MAIL_STATES[state]),
    ),
  );
}

/** What the operator has yet to deal with, as [count, words]. */
function waitingForOperator() {
  const { inbox, held, dead } = data.queues;
  return [
    [inbox.open, counted(inbox.open, "question")],
    [inbox.unread, `${number(inbox.unread)} unread`],
    [held.count, `${number(held.count)} held`],
    [dead.count, counted(dead.count, "dead letter")],
  ].filter(([count]) => count);
}

const waitingCount = () => sum(waitingForOperator().map(([count]) => count));
const titleCount = () => (isLive && waitingCount() ? `(${number(waitingCount())}) ` : "");

function waitingTile() {
  const count = waitingCount();
  const words = waitingForOperator().map(([, text]) => text.replace(" ", "\u00a0"));
  const link = count && h("a", { href: "#attention" }, words.join(", "));
  return tile("waiting", "Waiting for you", number(count), link, count && "warn");
}

Object.assign(actions, {
  release: ({ id, alias }) => act("held/release", { id, alias }),
  reject: ({ id, alias }) => act("held/reject", { id, alias }, `${id} for ${alias} is rejected`),
  decline: ({ id, from }) =>
    act("inbox/ack", { ids: [id], decline: true }, `${nameOf(from)} is told that ${id} has no answer`),
  acknowledge: ({ id }) => act("inbox/ack", { ids: [id] }, `${id} is marked as read`),
  acknowledgeAll(target) {
    const ids = target.ids.split(" ");
    act("inbox/ack", { ids }, `${counted(ids.length, "message")} are marked as read`);
  },
  toggleQueue({ name }) {
    if (!openQueues.delete(name)) openQueues.add(name);
    showQueues();
  },
});
