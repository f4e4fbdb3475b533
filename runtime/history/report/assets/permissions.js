// An agent's request to use a tool, and the operator's answer to it.

function permissionBody(item) {
  const { tool, summary, arguments: given, diff, leaves_sandbox, always, more } = item.permission;
  const isOpen = item.state === "open";
  return [
    h(
      "p.permission",
      isOpen ? "Asks to use " : "Asked to use ",
      h("b", h("bdi", tool)),
      leaves_sandbox && [" ", chip("leaves the sandbox", "bad")],
    ),
    h("pre.data", summary || (!isOpen && given)),
    isOpen && diff && diffBlock(diff),
    isOpen && given && h("pre.data.arguments", { "aria-label": "Arguments" }, given),
    more && messageBody(item),
    isOpen && always && h("p.muted.always", "Always allows ", h("bdi", always), ", for this job."),
  ];
}

async function answerPermission({ id, from }, body) {
  const reply = { to: from, body, reply_to: id, force: true, only_if: "waiting" };
  const answer = await act("send", reply);
  if (answer?.reason === "not_waiting" || answer?.note) {
    const closed = await howItClosed(id);
    const verdict = closed?.grants ? "granted" : "refused";
    if (!closed) return answer.note && tellUnanswered(answer);
    const how =
      closed.answer === null
        ? `${nameOf(from)} stopped waiting for ${id}, as after a timeout, so it counted as refused.`
        : `${id} was ${verdict}, with “${closed.answer}”.`;
    tell(`Already answered: ${how} Your “${body}” did not count.`, false);
  } else if (answer?.ok) {
    tell(`${body === "no" ? "Refused" : "Granted"} ${nameOf(from)}'s request ${id}`, true);
  }
}

/** The answer that counted, or null if the log no longer has it. */
const howItClosed = (id) => call(`console/answer?${new URLSearchParams({ id })}`).catch(() => null);

actions.grant = (request) => answerPermission(request, "yes");
actions.grantAlways = (request) => answerPermission(request, "always");
actions.refuse = (request) => answerPermission(request, "no");
