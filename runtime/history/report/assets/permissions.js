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
  // One key for all answers, so that a second click can neither repeat nor reverse the first.
  const key = `console-permission-${id}`;
  const answer = await act("send", { to: from, body, reply_to: id, force: true, key });
  if (answer?.refusal?.reason === "key_conflict") tell(`${id} was already answered.`, false);
  if (!answer?.ok) return;
  if (answer.note) return tellUnanswered(answer);
  const done = `${body === "no" ? "Refused" : "Granted"} ${nameOf(from)}'s request ${id}`;
  tell(done, true);
}

actions.grant = (request) => answerPermission(request, "yes");
actions.grantAlways = (request) => answerPermission(request, "always");
actions.refuse = (request) => answerPermission(request, "no");
