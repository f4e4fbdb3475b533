// An agent's request to use a tool, and the operator's answer to it.

function permissionBody(item) {
  const { tool, summary, arguments: given, more } = item.permission;
  const isOpen = item.state === "open";
  return [
    h("p.permission", isOpen ? "Asks to use " : "Asked to use ", h("b", h("bdi", tool))),
    h("pre.data", summary),
    isOpen && given && h("pre.data.arguments", { "aria-label": "Arguments" }, given),
    more && messageBody(item),
  ];
}

async function answerPermission({ id, from }, body) {
  // One key for both answers, so that a second click can neither repeat nor reverse the first.
  const key = `console-permission-${id}`;
  const answer = await act("send", { to: from, body, reply_to: id, force: true, key });
  if (answer?.refusal?.reason === "key_conflict") tell(`${id} was already answered.`, false);
  if (!answer?.ok) return;
  if (answer.note) return tellUnanswered(answer);
  const done = `${body === "yes" ? "Granted" : "Refused"} ${nameOf(from)}'s request ${id}`;
  tell(done, true);
}

actions.grant = (request) => answerPermission(request, "yes");
actions.refuse = (request) => answerPermission(request, "no");
