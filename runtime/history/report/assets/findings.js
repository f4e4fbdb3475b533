// What the audit found: spending that bought nothing, and what to change. Only a report has it.

const FIRST_FINDINGS = 3;
const FINDING_KINDS = {
  loop: "Loop",
  repeat: "Repeat",
  empty: "Empty messages",
  unanswered_broadcast: "Unanswered broadcast",
};
let showsAllFindings = false;

function showFindings() {
  const { audit } = data;
  byId("findings").hidden = !audit?.turns && !audit?.count;
  if (byId("findings").hidden) return;
  const shown = showsAllFindings ? audit.findings : audit.findings.slice(0, FIRST_FINDINGS);
  const unlisted = audit.count - audit.findings.length;
  show(
    byId("findings"),
    h("div.heading", h("h2", "Findings")),
    h(
      "div.card",
      h("h3.lead", auditVerdict(audit)),
      !audit.count &&
        h("p.muted", "It looks for loops, repeats, empty messages and unanswered broadcasts."),
      shown.map(findingRow),
      showsAllFindings &&
        unlisted > 0 &&
        h("p.note", withCode(`\`callboard audit --json\` has ${number(unlisted)} smaller ones.`)),
      audit.findings.length > FIRST_FINDINGS &&
        button(
          "button.link.more",
          "toggleFindings",
          { key: "more" },
          showsAllFindings
            ? "Show fewer"
            : `Show ${counted(audit.findings.length - shown.length, "more finding")}`,
        ),
      audit.count > 0 && audit.notes.map((note) => h("p.note", note)),
    ),
  );
}

function auditVerdict({ count, share, share_of, estimated, turns, wasted_turns }) {
  if (!count) return `The audit found no waste in ${counted(turns, "turn")}.`;
  const measure = estimated && share_of === "tokens" ? "estimated tokens" : share_of;
  const inTurns = `${number(wasted_turns)} of ${counted(turns, "turn")}`;
  const spending = share ? `${percent(share)} of the ${measure}` : "nothing charged to them";
  return `${counted(count, "finding")}: ${inTurns}, and ${spending}.`;
}

function findingRow(finding) {
  const { kind, share, turns, tokens, cost, estimated } = finding;
  const facts = dotted(
    counted(turns, "turn"),
    tokens && `${estimated ? "about " : ""}${counted(tokens, "token")}`,
    cost && `cost\u00a0${money(cost)}`,
    data.logs.length > 1 && finding.log,
  );
  return h(
    "article.finding",
    h("div.share", h("b", percent(share)), bar(share, "warn")),
    h(
      "div",
      h("div.head", h("h4", FINDING_KINDS[kind] ?? kind), h("span.muted", facts)),
      h("p.summary", finding.summary),
      finding.example.trim() && h("p.example.clip", h("bdi", finding.example)),
      h("p.advice", h("b", "What to do: "), withCode(finding.advice)),
      findingLinks(finding),
    ),
  );
}

function findingLinks({ threads, count }) {
  const unlinked = count - sum(threads.map((thread) => thread.count));
  if (!threads.length) {
    const advice = "This page leaves these messages out. `callboard audit --json` has their ids.";
    return h("p.found-in", withCode(advice));
  }
  return h(
    "p.found-in",
    threads.length > 1 ? "In threads" : "In thread",
    threads.map(({ key, id, message, count }) =>
      button(
        "button.link",
        "openFinding",
        { thread: key, message },
        count > 1 ? `${id} (${counted(count, "message")})` : id,
      ),
    ),
    unlinked > 0 && h("span", `and ${counted(unlinked, "more message")}`),
  );
}

actions.openFinding = ({ thread, message }) => {
  actions.openThread({ thread });
  const key = CSS.escape(`${thread} ${message}`);
  byId("thread").querySelector(`[data-key="${key}"]`)?.scrollIntoView({ block: "nearest" });
};

actions.toggleFindings = () => {
  showsAllFindings = !showsAllFindings;
  showFindings();
  if (!showsAllFindings) byId("findings").scrollIntoView({ block: "nearest" });
};
