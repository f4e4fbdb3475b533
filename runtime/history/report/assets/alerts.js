// The top of the live console: the board's controls, and whatever is running away or stopped.

const MOST_ALERTS = 5;
let showsAllAlerts = false;

const isFast = ({ fast_sends, fast_spend }) => Boolean(fast_sends || fast_spend);

function showAlerts() {
  byId("alerts").hidden = !isLive;
  if (!isLive) return;
  const urgency = (agent) => (isPaused(agent.alias) || isFast(agent) || agent.unsent ? 0 : 1);
  // By name, so that two runaways do not trade places as their rates change.
  const agents = data.sessions
    .filter((agent) => urgency(agent) === 0 || agent.budget.some(isSpent))
    .sort((a, b) => urgency(a) - urgency(b) || byName(a.alias, b.alias));
  const shown = agents.filter(
    (agent, place) => showsAllAlerts || place < MOST_ALERTS || isFast(agent),
  );
  show(
    byId("alerts"),
    boardAlert(),
    shown.map(agentAlert),
    shown.length < agents.length &&
      button("button.link", "showAllAlerts", {}, `Show ${agents.length - shown.length} more`),
    data.config.problem && configAlert(data.config),
  );
}

function alertRow(key, tone, words, controls) {
  return h(
    "div.alert",
    { "data-key": key, "data-tone": tone },
    h("div.actions.controls", controls),
    h("p", words),
  );
}

const spentParts = (budget) =>
  budget
    .filter(isSpent)
    .map(({ name, used, limit }) => `${name}: ${amount(name, used)} of ${amount(name, limit)}`)
    .join(", ");

const costAndTokens = ({ cost, tokens }) =>
  [cost && money(cost), tokens && counted(tokens, "token")].filter(Boolean).join(" on ");

function boardAlert() {
  const spentBudget = spentParts(data.budget);
  const activities = Map.groupBy(data.sessions, ({ activity }) => activity);
  const counts = Object.keys(ACTIVITY_TONES).map(
    (name) => activities.has(name) && `${number(activities.get(name).length)} ${name}`,
  );
  const problems = [
    isPaused() && "The board is paused: no agent is handed mail.",
    spentBudget && `The board's budget is spent (${spentBudget}).`,
  ].filter(Boolean);
  return alertRow(
    "#board",
    problems.length ? "warn" : null,
    problems.length ? h("b", problems.join(" ")) : h("span.muted", counts.some(Boolean) && "Agents: ", dotted(...counts)),
    [pauseButton(), data.budget.length > 0 && raiseButton()],
  );
}

function agentAlert(agent) {
  const { alias, fast_sends, fast_spend, unsent, budget, refusals, is_local, pause_detail } = agent;
  const refused = sum(Object.values(refusals));
  const isRunaway = isFast(agent) && !isPaused(alias);
  const facts = [
    isPaused(alias) && "is paused",
    fast_sends &&
      `made ${counted(fast_sends, "send")} in the last ${duration(data.rate_seconds)}` +
        (refused ? ` (${counted(refused, "refusal")} in all)` : ""),
    fast_spend && `spent ${costAndTokens(fast_spend)} in the last ${duration(fast_spend.seconds)}`,
    unsent && `has ${counted(unsent, "message")} waiting to go out when it is resumed`,
    spentParts(budget) && `has spent its budget (${spentParts(budget)})`,
  ];
  const mayHaveFlooded = fast_sends || unsent || isPaused(alias);
  return alertRow(
    alias,
    isRunaway ? "bad" : "warn",
    [
      button("button.link", "openSession", { alias }, h("b", nameOf(alias))),
      ` ${inWords(facts.filter(Boolean))}.`,
      pause_detail && [" ", withCode(pause_detail)],
    ],
    is_local && [
      (mayHaveFlooded || fast_spend) && pauseButton(alias, isRunaway ? "button.primary" : "button"),
      mayHaveFlooded && withdrawButton(alias),
      budget.some(isSpent) && raiseButton(alias),
    ],
  );
}

function configAlert({ file, problem }) {
  return h(
    "div.alert.config",
    { "data-key": "#config", "data-tone": "bad", role: "alert" },
    h("p", h("b", "The config did not load."), " The last good one stays until you fix ", [
      h("code", file),
      ".",
    ]),
    h("pre", problem),
  );
}

actions.showAllAlerts = () => {
  showsAllAlerts = true;
  showAlerts();
};
