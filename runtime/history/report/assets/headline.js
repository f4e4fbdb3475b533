// The totals, which are exact however much detail the page leaves out.

function showHeadline() {
  const { usage } = data;
  const sessions = data.session_count - (known.sessions.has("operator") ? 1 : 0);
  const length = data.ended - data.began;
  const period =
    data.timed &&
    data.began !== null &&
    `${when(data.began, "full")}${length >= 1 ? `, for ${duration(length)}` : ""}`;
  const budget = (name) => data.budget.filter((part) => part.name === name).map(allowance);
  const charged = (name) => (budget(name).length ? budget(name) : perTurn(name));
  const line = (text) => text && h("div", text);
  document.title = `${titleCount()}${data.logs.join(", ")} · callboard`;
  show(
    byId("headline"),
    h("h1", data.logs.join(", ")),
    h(
      "p.muted",
      dotted(counted(sessions, "session"), counted(data.groups.length, "group"), period),
    ),
    h(
      "dl.tiles",
      isLive && waitingTile(),
      tile("turns", "Turns", number(usage.turns), [
        `from ${counted(usage.sends, "send")}`,
        budget("turns"),
      ]),
      tile("tokens", "Tokens", number(usage.tokens), [
        charged("tokens"),
        ...tokenSplit(usage).map((part) => line(part)),
      ]),
      tile(
        "cost",
        "Cost",
        money(usage.cost),
        [
          charged("cost"),
          line(usage.unpriced && `leaves out ${withNoPrice(usage)}`),
          line(usage.uncounted && `leaves out ${counted(usage.uncounted, "call")} of unknown cost`),
        ],
        (usage.unpriced || usage.uncounted) && "warn",
      ),
      data.imported ? stepTiles(data.imported) : mailTiles(),
    ),
    data.import_notes?.length > 0 &&
      h(
        "div.note",
        { id: "import-notes" },
        h("b", "Imported from another system"),
        data.import_notes.map((note) => h("p", withCode(note))),
      ),
    data.notes.map((note) => h("p.note", withCode(note))),
  );
}

function mailTiles() {
  const { usage, queues } = data;
  const reasons = Object.entries(usage.refusals);
  return [
    tile(
      "refusals",
      "Refusals",
      number(sum(Object.values(usage.refusals))),
      reasons.map(reasonLink),
    ),
    tile(
      "held",
      "Held",
      number(queues.held.count),
      queueLink(queues.held, "to decide"),
      queues.held.count && "warn",
    ),
    tile(
      "dead",
      "Dead letters",
      number(queues.dead.count),
      queueLink(queues.dead, "not handled"),
      queues.dead.count && "bad",
    ),
  ];
}

/** No mail of a transcript is refused, held or lost. A format may leave out any kind of step. */
function stepTiles({ calls, tools, failures }) {
  const figure = (count) => (count ? number(count) : "none recorded");
  const failed = failures > 0 && button("button.link", "showFailedTools", {}, "See them");
  return [
    tile("calls", "Model calls", figure(calls), null, !calls && "words"),
    tile("tools", "Tool calls", figure(tools), null, !tools && "words"),
    tile("failures", "Failed tool calls", figure(failures), failed, failures ? "bad" : "words"),
  ];
}

function perTurn(name) {
  const { turns, [name]: total } = data.usage;
  if (total === null) return null;
  if (!total) return "none charged";
  return (
    turns && `${amount(name, name === "cost" ? total / turns : Math.round(total / turns))} a turn`
  );
}

function tile(name, label, figure, detail, tone) {
  return h(
    "div.tile",
    h("dt", label),
    h("dd.figure", { id: `total-${name}`, class: figure === NOT_RECORDED ? "words" : tone }, figure),
    h("dd.detail", detail),
  );
}

const reasonLink = ([reason, count]) =>
  button("button.link", "showStatus", { status: reason }, `${number(count)} ${reason}`);
const queueLink = (queue, text) => queue.count > 0 && h("a", { href: "#attention" }, text);
