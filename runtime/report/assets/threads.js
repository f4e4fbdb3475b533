// The list of threads, its filters, and one thread as a conversation.

const STATUSES = ["delivered", "queued", "pending", "scheduled", "held", "refused", "dead", "dropped"];
const filters = byId("filters").elements;
let listed = [];

function showThreads() {
  const options = (all, values, prefix = "") => [
    ["", all],
    ...values.map((value) => [value, prefix + value]),
  ];
  showOptions(filters.alias, options("Any alias", [...known.sessions.keys()].sort(byName)));
  showOptions(
    filters.group,
    options(
      "Any group",
      data.groups.map(({ name }) => name),
      "#",
    ),
  );
  showOptions(
    filters.status,
    options("Any status", [...STATUSES, ...Object.keys(data.usage.refusals)]),
  );
  const passes = messageFilter();
  listed = data.threads.filter((thread) => !passes || thread.messages.some(passes));
  if (filters.order.value) listed.sort((a, b) => lastStep(b) - lastStep(a));
  if (!listed.some(({ key }) => key === chosen.thread)) chosen.thread = listed[0]?.key;
  const total = counted(data.threads.length, "thread");
  const unshown = listed.length - chosen.threadsShown;
  show(byId("thread-count"), passes ? `${number(listed.length)} of ${total}` : total);
  byId("filters").hidden = !data.threads.length;
  show(
    byId("thread-list"),
    listed.slice(0, chosen.threadsShown).map(threadRow),
    unshown > 0 &&
      button(
        "button.row.link",
        "moreThreads",
        { key: "more" },
        `Show more (${number(unshown)} left)`,
      ),
    !listed.length &&
      empty(
        data.threads.length ? "No thread matches these filters." : "Nothing has been sent yet.",
      ),
  );
  showThread();
}

const lastStep = (thread) => thread.messages.at(-1)?.step ?? 0;

/** One message must pass every filter. It is null when none is set. */
function messageFilter() {
  const [alias, group, status] = ["alias", "group", "status"].map((name) => filters[name].value);
  const text = filters.text.value.trim().toLowerCase();
  if (!(alias || group || status || text)) return null;
  return (message) =>
    (!alias ||
      message.from === alias ||
      message.to === alias ||
      Object.hasOwn(message.verdicts, alias)) &&
    (!group || message.to === `#${group}`) &&
    (!status ||
      fatesOf(message, alias).some((verdict) => verdict[0] === status || verdict[1] === status)) &&
    (!text ||
      message.id === text ||
      `${message.body}\n${message.data ?? ""}`.toLowerCase().includes(text));
}

/** Asked about a recipient, the other recipients' verdicts do not count. */
function fatesOf(message, alias) {
  if (message.refusal) return [["refused", ...message.refusal]];
  return Object.hasOwn(message.verdicts, alias)
    ? [message.verdicts[alias]]
    : Object.values(message.verdicts);
}

function threadRow(thread) {
  const first = thread.messages[0];
  const statuses = new Set(
    thread.messages.flatMap((message) => fatesOf(message, "").map(([status]) => status)),
  );
  const troubles = ["held", "dead", "dropped", !thread.limit && "refused"].filter((status) =>
    statuses.has(status),
  );
  const row = button(
    "button.row",
    "chooseThread",
    { key: thread.key },
    h(
      "span.head",
      h("span.clip", first ? [h("b", first.from), " → ", h("bdi", first.to)] : "Messages left out"),
      h("span.muted.stamp", thread.id),
    ),
    h("span.clip.gist", clipped(first?.body ?? "", 120)),
    h(
      "span.facts",
      h("span.muted", spent(thread)),
      thread.limit && chip(thread.limit, "bad"),
      troubles.map((status) => chip(status, TONES[status])),
    ),
  );
  row.ariaCurrent = thread.key === chosen.thread;
  return row;
}

function showThread() {
  const thread = known.threads.get(chosen.thread);
  byId("thread").hidden = !thread;
  if (!thread) return show(byId("thread"));
  const passes = messageFilter();
  const isLater = (message) => chosen.step !== null && message.step > chosen.step;
  const scope = data.threads.some((other) => other.scope !== thread.scope) && thread.scope;
  show(
    byId("thread"),
    h(
      "h3.lead",
      `Thread ${thread.id} `,
      thread.limit && chip(`hit a limit: ${thread.limit}`, "bad"),
    ),
    h("p.muted", dotted(scope, counted(thread.sends, "send"), spent(thread))),
    thread.partial &&
      h(
        "p.note",
        withCode(
          `Some messages are left out here. \`callboard log LOG --thread ${thread.id}\` shows those that the log has.`,
        ),
      ),
    thread.messages.map((message) =>
      h(
        "article.message",
        {
          "data-key": `${thread.key} ${message.id}`,
          class: [isLater(message) && "later", passes?.(message) && "match"],
        },
        messageHead(message),
        messageBody(message),
        verdicts(message),
      ),
    ),
  );
}

function filterBy(values) {
  for (const name of ["text", "alias", "group", "status"]) filters[name].value = values[name] ?? "";
  showThreads();
  updateAddress("threads");
  byId("threads").scrollIntoView();
  byId("thread").focus({ preventScroll: true });
}

actions.chooseThread = ({ key }) => {
  chosen.thread = key;
  showThreads();
  updateAddress("threads");
  byId("thread").scrollTop = 0;
  byId("thread").scrollIntoView({ block: "nearest" });
};
actions.openThread = ({ thread }) => {
  chosen.thread = thread;
  filterBy({});
};
actions.showStatus = ({ status }) => filterBy({ status });
actions.showAlias = ({ alias }) => filterBy({ alias });
actions.moreThreads = () => {
  chosen.threadsShown += 4 * THREADS_A_PAGE;
  showThreads();
};

byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("filters").addEventListener("input", ({ target }) => {
  Object.assign(chosen, { thread: null, threadsShown: THREADS_A_PAGE });
  showThreads();
  updateAddress("threads", { replace: target === filters.text });
  byId("thread-list").scrollTop = 0;
});

const FILTERS = ["text", "alias", "group", "status", "order"];
inAddress.threads = {
  names: ["thread", ...FILTERS],
  values: () => ({
    thread: known.threads.get(chosen.thread)?.id,
    ...Object.fromEntries(FILTERS.map((name) => [name, filters[name].value])),
  }),
  restore(values) {
    for (const name of FILTERS) filters[name].value = values[name] ?? "";
    chosen.thread = data.threads.find(({ id }) => id === values.thread)?.key;
    showThreads();
  },
};
