// The operator's controls over an agent or the board, and their dialog.
// With no alias, a control is the board's. A budget may also be an account's.

const controlDialog = byId("control-dialog");
let confirmed = null; // what submitting the open dialog does

const ownerName = (alias, account) =>
  account ? `the account ${account}` : alias ? nameOf(alias) : "the board";
const ownerData = (alias) => (alias ? { alias } : {});
const isPaused = (alias) => data.paused.includes(alias ?? "callboard");

function budgetOf(alias, account) {
  if (account) return accountBudget(account);
  return alias ? (known.sessions.get(alias)?.budget ?? []) : data.budget;
}

function pauseButton(alias, name = "button") {
  const [action, label] = isPaused(alias) ? ["resume", "Resume"] : ["pause", "Pause"];
  return button(`${name}.pause`, action, ownerData(alias), alias ? label : `${label} the board`);
}

const withdrawButton = (alias) => button("button", "askToWithdraw", { alias }, "Withdraw its mail");
const raiseButton = (alias, name = "button") =>
  button(name, "askToRaise", ownerData(alias), alias ? "Raise budget" : "Raise its budget");

function agentControls({ alias, is_local, budget }) {
  if (!isLive || !is_local) return null;
  return h(
    "div.actions.controls",
    pauseButton(alias),
    withdrawButton(alias),
    budget.length > 0 && raiseButton(alias),
  );
}

/** `onSubmit` gets the form's fields. Live updates leave an open dialog alone. */
function openControlDialog(title, parts, label, onSubmit, otherChoice = null) {
  confirmed = onSubmit;
  controlDialog.replaceChildren(
    h(
      "form",
      h("h3.lead", { id: "control-title" }, title),
      parts,
      h("p.bad", { id: "control-problem", role: "alert" }),
      h("div.actions", label && h("button.primary", label), otherChoice, button("button", "closeControl", {}, "Cancel")),
    ),
  );
  if (!controlDialog.open) controlDialog.showModal();
  controlDialog.querySelector("input, [data-do=closeControl]").focus(); // Enter withdraws nothing
}

function limitField(part, needsMore = isSpent(part)) {
  const { name, used, limit } = part;
  const isCost = name === "cost";
  const doubled = 2 * Math.max(limit, used) || 1;
  const value = needsMore ? (isCost ? Number(doubled.toPrecision(2)) : doubled) : limit;
  const bounds = { min: limit, step: isCost ? "any" : 1, required: true };
  return h(
    "div",
    h("label", `New limit for ${name}`, h("input", { name, type: "number", value, ...bounds })),
    h("div.detail", allowance(part)),
  );
}

function howLongItLasts(alias, account) {
  const key = account
    ? ["its budget under ", h("code", "accounts")]
    : h("code", alias ? `sessions.${alias}.budget` : "budget");
  const { file } = data.config;
  const lasts = ["The new limit outlasts a restart, and ends when ", key, " is changed"];
  if (!file) return [...lasts, " in the config."];
  return ["This does not edit ", h("code", file), ". ", ...lasts, " there."];
}

async function raiseBudget(alias, account, fields) {
  const budget = Object.fromEntries([...fields].map(([name, text]) => [name, Number(text)]));
  const stillSpent = budgetOf(alias, account).find(({ name, used }) => used >= budget[name]);
  if (stillSpent) {
    const { name, used } = stillSpent;
    return show(byId("control-problem"), `Give ${name} more than the ${amount(name, used)} used.`);
  }
  controlDialog.close();
  const done = `The budget of ${ownerName(alias, account)} is raised`;
  await (account ? act("raise", { account, ...budget }, done) : act("budget", { alias, budget }, done));
}

Object.assign(actions, {
  pause: ({ alias }) => act("pause", { alias }, `Paused ${ownerName(alias)}`),
  askToRaise: ({ alias, account }) =>
    openControlDialog(
      `Raise the budget of ${ownerName(alias, account)}`,
      [
        budgetOf(alias, account).map((part) => limitField(part)),
        h("p", "Mail that the budget paused goes on. Mail that it refused must be sent again."),
        h("p.note", howLongItLasts(alias, account)),
      ],
      "Raise",
      (fields) => raiseBudget(alias, account, fields),
    ),
  closeControl: () => controlDialog.close(),
});

controlDialog.addEventListener("submit", (event) => {
  event.preventDefault();
  confirmed(new FormData(event.target));
});
controlDialog.addEventListener("close", () => controlDialog.open || show(controlDialog));
