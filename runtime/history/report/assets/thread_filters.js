// Which threads are listed, and in what order.

const STATUSES = ["delivered", "queued", "pending", "scheduled", "held", "refused", "dead", "dropped"];
const PROBLEMS = ["held", "refused", "dead", "dropped"];
const ANY_PROBLEM = "problem";
const FAILED_TOOL = "failed_tool";
const NOT_REASONS = ["released", "retried", "answer", "read"];
const FILTERS = ["text", "alias", "group", "status"];

const firstStep = (thread) => (thread.messages[0] ?? thread.steps?.[0])?.step ?? 0;
const lastStep = (thread) => thread.messages.at(-1)?.step ?? 0;
const secondsOf = ({ messages }) => (messages.length ? messages.at(-1).at - messages[0].at : 0);

// The threads come by cost, and a sort keeps that order among equals.
const ORDERS = {
  cost: { label: "Costliest first", rank: () => 0 },
  turns: { label: "Most turns first", rank: (thread) => -thread.turns },
  newest: { label: "Newest first", rank: (thread) => -lastStep(thread) },
  oldest: { label: "Oldest first", rank: firstStep },
  longest: { label: "Longest running first", rank: (thread) => -secondsOf(thread) },
};
// Each of a person's prompts starts a thread, so an imported chat reads in order only from its start.
const USUAL_ORDER = isLive ? "newest" : data.imported ? "oldest" : "cost";

function inOrder(threads) {
  const order = chosen.order ?? USUAL_ORDER;
  const { rank } = ORDERS[order];
  const byFile = order === "oldest" && !data.timed; // made-up times would shuffle the files
  return threads.toSorted((a, b) => (byFile && byName(a.scope, b.scope)) || rank(a) - rank(b));
}

/** Every status and reason that a message has had, as `callboard log --status` sees them. */
function statusesOf(message, alias) {
  const latest = Object.entries(message.verdicts).map(([who, verdict]) => [who, ...verdict]);
  const all = [...latest, ...(message.earlier ?? [])];
  // Asked about a recipient, the other recipients' verdicts do not count.
  const own = message.from === alias ? [] : all.filter(([who]) => who === alias);
  const words = (own.length ? own : all).flatMap(([, status, reason]) =>
    status === "moved" ? ["dropped", status] : [status, reason],
  );
  return [...words, ...(message.refusal ? ["refused", message.refusal[0]] : [])].filter(Boolean);
}

const summaries = new WeakMap();

/** The statuses of all its messages, with those that were left out. */
function statusesIn(thread) {
  if (!summaries.has(thread)) {
    const leftOut = Object.values(thread.gaps ?? {}).flatMap((gap) => Object.keys(gap.statuses));
    summaries.set(thread, new Set([...thread.messages.flatMap((m) => statusesOf(m)), ...leftOut]));
  }
  return summaries.get(thread);
}

/** Mail that was held and then released is no problem. */
function problemsOfMessage({ refusal, verdicts }) {
  const statuses = refusal ? ["refused"] : Object.values(verdicts).map(([status]) => status);
  return statuses.filter((status) => PROBLEMS.includes(status));
}

const problemsOfGap = ({ statuses }) => PROBLEMS.filter((status) => statuses[status]);

function problemsOf(thread) {
  const statuses = new Set([
    ...thread.messages.flatMap(problemsOfMessage),
    ...Object.values(thread.gaps ?? {}).flatMap(problemsOfGap),
  ]);
  if (thread.limit) statuses.delete("refused");
  return [thread.limit, ...PROBLEMS.filter((status) => statuses.has(status))].filter(Boolean);
}

/** Tests by the chosen filters, or null if none is set. One message must pass them all. */
function threadFilter() {
  const { alias, group, status } = chosen.filters;
  const text = chosen.filters.text?.trim();
  if (!(alias || group || status || text)) return null;
  const search = text ? searchFor(text) : null;
  const hasStatus = (message) =>
    status === ANY_PROBLEM
      ? problemsOfMessage(message).length > 0
      : statusesOf(message, alias).includes(status);
  const message = (each) =>
    (!alias || each.from === alias || each.to === alias || Object.hasOwn(each.verdicts, alias)) &&
    (!group || each.to === `#${group}`) &&
    (!status || hasStatus(each)) &&
    (!text || each.id === text.toLowerCase() || search.finds(searchable(each)));
  const step = (each) =>
    (status ? status === FAILED_TOOL && (each.failed || each.failures > 0) : Boolean(text)) &&
    !group &&
    (!alias || each.by === alias) &&
    (!text || search.finds(stepText(each)));
  // Of messages that were left out, only the statuses are known.
  const onlyStatus = !(alias || group || text);
  const gap = (each) =>
    onlyStatus &&
    (status === ANY_PROBLEM ? problemsOfGap(each).length > 0 : Object.hasOwn(each.statuses, status));
  const thread = (each) =>
    each.messages.some(message) ||
    stepsOf(each).some(step) ||
    Object.values(each.gaps ?? {}).some(gap) ||
    (onlyStatus && each.limit && [ANY_PROBLEM, each.limit].includes(status));
  return { search, message, step, gap, thread };
}

function showFilters() {
  const form = byId("filters");
  const fill = (name, options, value = "") => {
    const isListed = options.some(([each]) => each === value);
    const select = form.elements[name];
    if (select.value !== value) select.value = "";
    showOptions(select, isListed ? options : [...options, [value, value]]);
    select.value = value;
  };
  const named = (values, prefix = "") => values.map((value) => [value, nameOf(prefix + value)]);
  const { text = "", alias, group, status } = chosen.filters;
  const groups = data.groups.map(({ name }) => name);
  const reasons = new Set([
    ...Object.keys(data.usage.refusals),
    ...data.threads.flatMap((thread) => [...statusesIn(thread)]),
  ]);
  for (const word of [...STATUSES, ...NOT_REASONS]) reasons.delete(word);
  const statuses = [...STATUSES, ...[...reasons].sort()].map((word) => [word, word]);
  const orders = Object.entries(ORDERS).filter(([name]) => data.timed || name !== "longest");
  if (form.elements.text.value !== text) form.elements.text.value = text;
  fill("alias", [["", "Any alias"], ...named([...known.sessions.keys()].sort(byName))], alias);
  fill("group", [["", "Any group"], ...named(groups, "#")], group);
  if (data.threads.some((thread) => stepsOf(thread).some((step) => step.failed || step.failures)))
    statuses.unshift([FAILED_TOOL, "A failed tool call"]);
  fill("status", [["", "Any status"], [ANY_PROBLEM, "Any problem"], ...statuses], status);
  fill(
    "order",
    orders.map(([name, { label }]) => [name, label]),
    chosen.order ?? USUAL_ORDER,
  );
  form.hidden = !data.threads.length;
  byId("clear-filters").disabled = !FILTERS.some((name) => chosen.filters[name]);
}
