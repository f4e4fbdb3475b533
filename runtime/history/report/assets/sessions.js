// Every session's spending, and one session's card, budget and tools.

const SESSION_COLUMNS = ["Sends", "Refusals", "Turns", "Tokens", "Cost", "Budget"];
let shownSession = null; // the card stays with its agent when another becomes the costliest

const firstAgent = () => data.sessions.find(({ status }) => status !== "operator") ?? data.sessions[0];

// An imported speaker's title is often its written name, which is shown already.
const titleOf = ({ alias, title }) => (title === nameOf(alias) ? null : title);

function showSessions() {
  const session =
    known.sessions.get(chosen.session) ?? known.sessions.get(shownSession) ?? firstAgent();
  shownSession = session?.status === "operator" ? null : session?.alias;
  byId("session").hidden = !session;
  if (!session) return show(byId("session-list"), empty("No session has joined yet."));
  const rows = data.sessions
    .toSorted((a, b) => isFast(b) - isFast(a))
    .map((each) => sessionRow(each, each === session));
  show(
    byId("session-list"),
    h("table", headings("Session", "Activity", ...SESSION_COLUMNS), h("tbody", rows)),
  );
  show(
    byId("session"),
    sessionCard(session),
    agentWork(session.work),
    sessionTools(data.views[session.view]),
  );
}

function sessionRow(session, isChosen) {
  const { alias, since, sends, fast_sends, turns, tokens, cost, budget } = session;
  const title = titleOf(session);
  const refusals = sum(Object.values(session.refusals));
  const share = largestShareUsed(budget);
  const figure = (value, text) => h("td", { class: !value && "zero" }, text);
  return h(
    "tr",
    {
      "data-key": alias,
      "data-do": "chooseSession",
      "data-alias": alias,
      "aria-current": isChosen,
    },
    h(
      "th",
      { scope: "row" },
      h("div.clip", h("button.link", { type: "button" }, nameOf(alias)), " ", h("bdi.muted", title)),
    ),
    h(
      "td.activity",
      { title: activityText(session) },
      activityChip(session),
      since && h("span.muted", when(since)),
    ),
    h("td", { class: fast_sends ? "bad" : !sends && "zero" }, number(sends)),
    h("td", { class: refusals ? "warn" : "zero" }, number(refusals)),
    figure(turns, number(turns)),
    figure(tokens, number(tokens)),
    h("td", { class: session.fast_spend ? "bad" : !cost && "zero" }, money(cost)),
    budget.length
      ? h("td", { class: budgetTone(share) }, `${Math.floor(100 * share)}%`)
      : h("td.zero", "none"),
  );
}

function sessionCard(session) {
  const { alias, inbound } = session;
  const leads = (name) => data.groups.some((group) => group.name === name && group.lead === alias);
  const facts = {
    Activity: activityText(session),
    Role: session.role,
    Skills: session.skills.join(", "),
    Groups: session.groups.map((name) => `${nameOf(`#${name}`)}${leads(name) ? " (lead)" : ""}`).join(", "),
    Node: session.node,
    Inbound:
      inbound &&
      dotted(
        inbound.default,
        ...Object.entries(inbound.rules).map(([who, policy]) => `${policy} ${who}`),
      ),
    Spent: spent(session),
    Sent: dotted(counted(session.sends, "send"), session.unsent && `${number(session.unsent)} kept back by the pause`),
    Refusals: Object.entries(session.refusals)
      .map(([reason, count]) => `${number(count)} ${reason}`)
      .join(", "),
    Budget: session.budget.length > 0 && session.budget.map(allowance),
  };
  return [
    h(
      "h3.lead",
      h("bdi", nameOf(alias)),
      " ",
      activityChip(session),
      " ",
      session.paused && session.activity !== "paused" && chip("paused", "bad"),
    ),
    agentControls(session),
    titleOf(session) && h("p.body", session.title),
    h(
      "dl.fields",
      Object.entries(facts).map(([name, value]) => value && [h("dt", name), h("dd", value)]),
    ),
    button("button.link", "showAlias", { alias }, "See its threads"),
  ];
}

function sessionTools(view) {
  if (!view) return null;
  const toolsAt = (distance, title) => {
    const tools = view.tools.filter((tool) => tool[1] === distance);
    const items = tools.map(([name, , description]) =>
      h("li", h("code", name), " ", h("bdi.muted", description)),
    );
    return [
      h("h4", title),
      tools.length ? h("ul.tools", { "data-distance": distance }, items) : h("p.muted", "None"),
    ];
  };
  return [
    h("h4", "View"),
    h("p", view.names.join(", ") || "No view", " at ", h("code", view.path)),
    toolsAt(0, "Tools it can call (distance 0)"),
    toolsAt(1, "One hop away (distance 1)"),
    view.tool_count > view.tools.length &&
      h("p.muted", `… and ${counted(view.tool_count - view.tools.length, "more tool")}.`),
  ];
}

actions.chooseSession = ({ alias }) => {
  chosen.session = alias;
  showSessions();
  showMoment();
  byId("session").scrollIntoView({ block: "nearest" });
};
actions.openSession = (target) => {
  actions.chooseSession(target);
  byId("session").focus({ preventScroll: true });
};
