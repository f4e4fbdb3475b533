// What an agent is doing, and the latest turns and tool calls of one that callboard runs.

const ACTIVITY_TONES = { busy: "good", waiting: "warn", paused: "bad", idle: null, offline: null };

function activityChip({ alias, activity, status }) {
  if (activity) return chip(activity, ACTIVITY_TONES[activity] ?? "muted");
  return status !== alias && chip(status, "muted");
}

function activityText(session) {
  const { activity, since } = session;
  if (!activity) return null;
  return [activity, activityCause(session), data.timed && since && `since ${when(since)}`]
    .filter(Boolean)
    .join(" ");
}

/** Each cause of a pause is ended by a different control. */
function activityCause({ alias, activity, waiting_on, budget, pause_detail }) {
  if (activity === "waiting" && waiting_on.length) return `on ${waiting_on.map(nameOf).join(", ")}`;
  if (activity !== "paused") return null;
  if (pause_detail) return "for a model with no price";
  if (isPaused(alias)) return "by the operator";
  if (isPaused()) return "with the whole board";
  if (budget.some(isSpent)) return "by its budget";
  return data.budget.some(isSpent) && "by the board's budget";
}

function agentWork(work) {
  if (!work) return null;
  const { counts, entries } = work;
  const total = sum(Object.values(counts));
  const tools = counted(counts.tool ?? 0, "tool call");
  const turns = [];
  for (const entry of entries) {
    if (entry[1] === "turn" || !turns.length) turns.push([]);
    turns.at(-1).push(entry);
  }
  return h(
    "div.work",
    h("h4", "Turns and tool calls"),
    h(
      "p.muted",
      counts.turn
        ? `${counted(counts.turn, "turn")} begun and ${tools}. The latest turn is first.`
        : counts.tool && `${tools}.`,
    ),
    turns.reverse().map((turn) => h("ul", { "data-key": String(turn[0]) }, turn.map(workEntry))),
    total > entries.length &&
      h("p.muted", withCode(`… and ${number(total - entries.length)} earlier, in \`callboard log\`.`)),
  );
}

function workEntry([at, kind, text, thread, hasFailed]) {
  const message = known.threads.has(thread)
    ? button("button.link", "openThread", { thread, message: text }, text)
    : text;
  return h(
    "li",
    { "data-kind": kind },
    h("span.muted", when(at)),
    kind === "turn"
      ? h("b", "Turn for ", message)
      : h("span", h("span.muted", `${kind} `), h(kind === "tool" ? "code" : "bdi", text)),
    hasFailed && chip("failed", "bad"),
  );
}
