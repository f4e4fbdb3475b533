// What an agent is doing, and the latest turns and tool calls of one that callboard runs.

const ACTIVITY_TONES = { busy: "good", waiting: "warn", paused: "bad", idle: null, offline: null };

function activityChip({ alias, activity, status }) {
  if (activity) return chip(activity, ACTIVITY_TONES[activity] ?? "muted");
  return status !== alias && chip(status, "muted");
}

function activityText({ activity, since, waiting_on }) {
  if (!activity) return null;
  const whom = activity === "waiting" ? ` on ${waiting_on.map(nameOf).join(", ")}` : "";
  return `${activity}${whom}${data.timed && since ? ` since ${when(since)}` : ""}`;
}

function agentWork(work) {
  if (!work) return null;
  const { counts, entries } = work;
  const total = sum(Object.values(counts));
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
      `${counted(counts.turn ?? 0, "turn")} begun and ${counted(counts.tool ?? 0, "tool call")}. `,
      "The latest turn is first.",
    ),
    turns.reverse().map((turn) => h("ul", { "data-key": String(turn[0]) }, turn.map(workEntry))),
    total > entries.length &&
      h("p.muted", withCode(`… and ${number(total - entries.length)} earlier, in \`callboard log\`.`)),
  );
}

function workEntry([at, kind, text, thread]) {
  const message = known.threads.has(thread)
    ? button("button.link", "openThread", { thread }, text)
    : text;
  return h(
    "li",
    { "data-kind": kind },
    h("span.muted", when(at)),
    kind === "turn"
      ? h("b", "Turn for ", message)
      : h("span", h("span.muted", `${kind} `), h(kind === "tool" ? "code" : "bdi", text)),
  );
}
