// What the audit found: spending that bought nothing, and what to change. Only a report has it.

const FIRST_FINDINGS = 3;
const FINDING_KINDS = {
  cache_miss: "Lost cache",
  failed_tools: "Failed tool calls",
  repeated_tool: "Repeated tool calls",
  loop: "Loop",
  repeat: "Repeat",
  empty: "Empty messages",
  unanswered_broadcast: "Unanswered broadcast",
};
let showsAllFindings = false;

function showFindings() {
  const { audit } = data;
  byId("findings").hidden = !audit?.turns && !audit?.count && !audit?.tool_calls;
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
        h(
          "p.muted",
          "It looks for lost caches, failed and repeated tool calls, loops and needless messages.",
        ),
      audit.count > 1 && kindTotals(audit),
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
      audit.carried.length > 0 && carriedResults(audit),
    ),
  );
}

function auditVerdict({ count, share, share_of, estimated, turns, tool_calls, wasted_turns }) {
  const tools = tool_calls ? ` and ${counted(tool_calls, "tool call")}` : "";
  if (!count) return `The audit found no waste in ${counted(turns, "turn")}${tools}.`;
  const measure = estimated && share_of === "tokens" ? "estimated tokens" : share_of;
  const inTurns = wasted_turns ? `${number(wasted_turns)} of ${counted(turns, "turn")}, and ` : "";
  const spending = share ? `${percent(share)} of the ${measure}` : "nothing charged to them";
  return `${counted(count, "finding")}: ${inTurns}${spending}.`;
}

/** Each row is its label, a count, and something with `tokens`, `cost` and `share`. */
function spendingTable(id, labels, rows) {
  const hasCost = rows.some(([, , { cost }]) => cost);
  const row = ([label, count, { tokens, cost, share }]) =>
    h(
      "tr",
      h("th", { scope: "row" }, label),
      h("td", number(count)),
      h("td", hasCost ? money(cost) : number(tokens)),
      h("td", percent(share)),
    );
  return h(
    "table",
    { id },
    headings(...labels, hasCost ? "Cost" : "Tokens", "Share"),
    h("tbody", rows.map(row)),
  );
}

function kindTotals({ kinds }) {
  const rows = kinds.map((total) => [FINDING_KINDS[total.kind] ?? total.kind, total.count, total]);
  return spendingTable("waste-kinds", ["Kind", "Count"], rows);
}

function carriedResults({ carried }) {
  const label = ({ example, name, size, log }) => [
    h("bdi", { title: example }, clipped(example, 80)),
    h("div.muted", dotted(name, `about ${counted(size, "token")}`, data.logs.length > 1 && log)),
  ];
  const rows = carried.map((result) => [label(result), result.model_calls, result]);
  return h(
    "details.carried",
    h("summary", "Tool results that cost most to carry"),
    h("p.muted", "Each later model call reads a result again. These are estimates, and not waste."),
    spendingTable("carried", ["Result of", "Calls"], rows),
  );
}

function findingRow(finding) {
  const { kind, share, turns, of_calls, model_calls, tokens, cost, estimated } = finding;
  const facts = dotted(
    of_calls ? model_calls && counted(model_calls, "model call") : counted(turns, "turn"),
    tokens && `${estimated ? "about " : ""}${counted(tokens, "token")}`,
    cost && money(cost),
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

function findingLinks({ threads, count, of_calls }) {
  // Calls link to the mail that led to them, of which there may be none.
  if (of_calls && !threads.length) return null;
  const unlinked = of_calls ? 0 : count - sum(threads.map((thread) => thread.count));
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
        "openThread",
        { thread: key, message },
        count > 1 ? `${id} (${counted(count, "message")})` : id,
      ),
    ),
    unlinked > 0 && h("span", `and ${counted(unlinked, "more message")}`),
  );
}

actions.toggleFindings = () => {
  showsAllFindings = !showsAllFindings;
  showFindings();
  if (!showsAllFindings) byId("findings").scrollIntoView({ block: "nearest" });
};
