// The log beside what another config would have made of it.

const VERDICT_TONES = { loses_answers: "bad", costs_more: "warn", saves: "good" };

function showWhatIfs() {
  const runs = data.what_ifs ?? [];
  byId("what-if").hidden = !runs.length;
  show(byId("what-if"), runs.map(whatIf));
}

function whatIf(run) {
  return [
    h("div.heading", h("h2", `What if: ${run.config}`), data.logs.length > 1 && h("span", run.log)),
    h(
      "div.card.flush",
      h("div.verdict.padded", whatIfVerdict(run.what_if)),
      h(
        "div.split.even",
        h("div.scroll.padded", { tabindex: 0 }, comparison(run)),
        h(
          "div.scroll.padded",
          { tabindex: 0 },
          price(run.what_if),
          run.notes.map((note) => h("p.note", note)),
        ),
      ),
    ),
  ];
}

/** The replay's own verdict, so that the page never calls a saving what the command does not. */
function whatIfVerdict({ verdict, summary, doubts, answers_lost, lost, lost_by_reason }) {
  const unlisted = answers_lost - lost.length;
  const reasons = byCount(lost_by_reason, String);
  return [
    h("h3.lead", { class: VERDICT_TONES[verdict] }, summary),
    answers_lost > 0 && [
      h("p.muted", "Any lower figure below comes with that loss."),
      h(
        "div.scroll.lost",
        { tabindex: 0, role: "group", "aria-label": "Lost answers" },
        lost.map(lostAnswer),
        unlisted > 0 && h("p.muted", `… and ${number(unlisted)} more. In all: ${reasons}.`),
      ),
    ],
    Object.values(doubts).map((doubt) => h("p.note", doubt)),
  ];
}

const senderAndAddress = (sender, to) =>
  h("span", h("b", h("bdi", nameOf(sender))), " → ", h("bdi", nameOf(to)));

function lostAnswer({ kind, id, asker, to, answerer, body, reason, needs }) {
  return h(
    "article.message",
    h(
      "div.head",
      senderAndAddress(asker, to),
      h("span.muted", kind),
      h("span.muted.stamp", id),
    ),
    h("p.body", body),
    h(
      "ul.verdicts",
      h(
        "li",
        chip(`lost: ${reason}`, "bad"),
        h("span", dotted(`${nameOf(answerer)} had answered it`, needs && `it needs ${needs}`)),
      ),
    ),
  );
}

function comparison(run) {
  const { ranges, answers_recorded, answers_lost } = run.what_if;
  const row = (label, { recorded, replayed }, name) => {
    const { low, high } = ranges[name] ?? { low: replayed, high: replayed };
    const figure = (value) => amount(name, value);
    const change = (value) =>
      value === recorded
        ? "0"
        : `${value > recorded ? "+" : "−"}${figure(Math.abs(value - recorded))}`;
    const range = (text) => [text(low), high !== low && h("span", ` to ${text(high)}`)];
    return h(
      "tr",
      h("th", { scope: "row", class: !name && "part" }, label),
      h("td", figure(recorded)),
      h("td", range(figure)),
      h("td", { class: name === "answers" && answers_lost && "bad" }, range(change)),
    );
  };
  const parts = [
    ...Object.entries(run.groups).map(([name, part]) => [`#${name}`, part]),
    ...Object.entries(run.sessions),
  ].filter(([, { turns }]) => turns.recorded !== turns.replayed);
  const others = ["sends", "refusals", "tokens", "cost"].filter(
    (name) => run[name].recorded || run[name].replayed,
  );
  const answers = { recorded: answers_recorded, replayed: answers_recorded - answers_lost };
  return [
    h(
      "table",
      headings("", "Recorded", "What if", "Change"),
      h(
        "tbody",
        answers_recorded > 0 && row("answers", answers, "answers"),
        others.map((name) => row(name, run[name], name)),
        row("turns", run.turns, "turns"),
        parts.map(([name, part]) => row(nameOf(name), part.turns)),
      ),
    ),
    Object.values(ranges).some(({ low, high }) => low !== high) &&
      h(
        "p.note",
        "A range's high end has the dropped work done after all, and each new message answered.",
      ),
  ];
}

const byCount = (counts, label = nameOf) =>
  Object.entries(counts)
    .sort((a, b) => b[1] - a[1])
    .map(([name, n]) => `${label(name)} ${number(n)}`)
    .join(", ");

function price(cost) {
  const unlisted = cost.unheard_count - sum(cost.unheard.map(({ aliases }) => aliases.length));
  const warnings = [
    cost.unknown_answers &&
      `Nobody can know the answers to ${counted(cost.unknown_answers, "new message")} (${byCount(cost.unknown_by)}), so the real cost may be higher.`,
    cost.dropped_sends && `${counted(cost.dropped_sends, "send")} would not have been made.`,
    cost.moved_tasks && `${counted(cost.moved_tasks, "pool task")} would go to another member.`,
    cost.newly_held && `${counted(cost.newly_held, "more message")} would wait for the operator.`,
    ...Object.entries(cost.forbidden).map(
      ([alias, groups]) =>
        `${nameOf(alias)} may not declare ${groups.map((name) => nameOf(`#${name}`)).join(", ")}, and joins without.`,
    ),
  ];
  return [
    h(
      "h3.lead",
      cost.unheard_count ? "Who would no longer hear what" : "Everyone would still hear everything",
    ),
    warnings.filter(Boolean).map((text) => h("p.note", text)),
    cost.unheard.map((lost) =>
      h(
        "article.message",
        h(
          "div.head",
          senderAndAddress(lost.origin, lost.to),
          h("span.muted.stamp", lost.id),
        ),
        h("p.body", lost.body),
        h(
          "ul.verdicts",
          h(
            "li",
            chip(`unheard: ${lost.reason}`, "warn"),
            h("span", lost.aliases.map(nameOf).join(", ")),
          ),
        ),
      ),
    ),
    unlisted > 0 &&
      h("p.muted", `… and ${number(unlisted)} more. In all: ${byCount(cost.unheard_by)}.`),
  ];
}
