// Withdrawing an agent's mail, and resuming one whose sends wait. Each first says what is at stake.

const andMore = (count, named) => count > named.length && `and ${number(count - named.length)} more`;

function withdrawalParts(found) {
  const { count, unsent, questions, question_count, jobs, job_count } = found;
  const more = andMore(question_count, questions);
  return [
    h(
      "p",
      "Withdrawing removes ",
      h("b", counted(count, "unread message")),
      unsent && `, including ${number(unsent)} that the pause keeps back`,
      ". That cannot be undone.",
    ),
    question_count && [
      h("p.warn", `Its ${counted(question_count, "open question")} would get no answer:`),
      h(
        "ul.questions",
        questions.map(({ id, to, text }) => h("li", `${id} to ${nameOf(to)}: `, h("bdi", text))),
        more && h("li.muted", more),
      ),
    ],
    job_count &&
      h(
        "p.warn",
        `${counted(job_count, "running job")} may fail without this mail: `,
        `${[...jobs, andMore(job_count, jobs)].filter(Boolean).join(", ")}.`,
      ),
  ];
}

function askToWithdraw(alias, found) {
  const mayGoOn = isPaused(alias) || isPaused()
    ? "A handler that is still running can send more. That waits, and is counted, until you resume it."
    : "It is not paused, so it can send more.";
  openControlDialog(
    `Withdraw the mail of ${nameOf(alias)}?`,
    [found.count ? withdrawalParts(found) : h("p", "It has no unread mail."), h("p.note", mayGoOn)],
    found.count && "Withdraw",
    () => withdraw(alias, found, askToWithdraw),
  );
}

/**
 * The number withdrawn, or null. A question that came after the dialog opened is named first,
 * but only once, or an agent that keeps asking could never be stopped.
 */
async function withdraw(alias, shown, askAgain) {
  const form = controlDialog.querySelector("form");
  form.inert = true;
  const found = await lookUp("withdrawal", { sender: alias });
  if (!form.isConnected) return null; // it was cancelled meanwhile
  const isNew = ({ id }) => !shown.questions.some((each) => each.id === id);
  if (!shown.isSecond && found?.questions.some(isNew)) {
    askAgain(alias, { ...found, isSecond: true });
    show(byId("control-problem"), "Nothing is withdrawn yet: it has asked a new question.");
    return null;
  }
  controlDialog.close();
  const answer = found && (await act("withdraw", { sender: alias }, "Withdrawn"));
  if (answer) tell(`Withdrew ${counted(answer.result, "message")} from ${nameOf(alias)}`, true);
  return answer ? answer.result : null;
}

async function resume(alias, withdrawn = null) {
  const after = withdrawn === null ? "" : `, after withdrawing ${counted(withdrawn, "message")}`;
  const answer = await act("resume", { alias }, `Resumed ${ownerName(alias)}${after}`);
  if (alias && answer?.result.includes("callboard"))
    tell(`${nameOf(alias)} still waits, as the whole board is paused`, false);
}

function sendAndResume(alias) {
  controlDialog.close();
  resume(alias);
}

const keptBack = (count, rest) =>
  h("p", "The pause keeps back ", h("b", counted(count, "message")), `, which would now go out${rest}`);

function askToResume(alias, found) {
  const withdrawFirst = h("button.harmful", { type: "button" }, "Withdraw and resume");
  withdrawFirst.addEventListener("click", async () => {
    const withdrawn = await withdraw(alias, found, askToResume);
    if (withdrawn !== null) await resume(alias, withdrawn);
  });
  openControlDialog(
    `Resume ${nameOf(alias)}?`,
    [keptBack(found.unsent, "."), withdrawalParts({ ...found, unsent: 0 })],
    "Send and resume",
    () => sendAndResume(alias),
    withdrawFirst,
  );
}

async function resumeBoard() {
  const unsent = await lookUp("unsent");
  if (!unsent) return;
  const senders = Object.entries(unsent).filter(([alias]) => !isPaused(alias));
  if (!senders.length) return resume();
  const total = sum(senders.map(([, count]) => count));
  const most = senders.sort((a, b) => b[1] - a[1]).slice(0, MOST_ALERTS);
  const parts = most.map(([alias, count]) => `${number(count)} from ${nameOf(alias)}`);
  openControlDialog(
    "Resume the board?",
    [
      keptBack(total, `: ${parts.join(", ")}.`),
      h("p.note", "To stop some of them, cancel, and withdraw their sender's mail."),
    ],
    "Send and resume",
    () => sendAndResume(),
  );
}

Object.assign(actions, {
  async askToWithdraw({ alias }) {
    const found = await lookUp("withdrawal", { sender: alias });
    if (found) askToWithdraw(alias, found);
  },
  async resume({ alias }) {
    if (!alias) return resumeBoard();
    if (isPaused()) return resume(alias); // nothing goes out yet
    const found = await lookUp("withdrawal", { sender: alias });
    if (found) found.unsent ? askToResume(alias, found) : resume(alias);
  },
});
