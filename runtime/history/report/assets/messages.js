// One message: who wrote what to whom, and what each recipient did with it.

const TONES = { delivered: "good", read: "good", held: "warn", refused: "bad", dead: "bad", dropped: "warn" };

function messageHead(message, to = message.to, href = null) {
  const remarks = dotted(
    message.ask && "ask",
    message.question && "question",
    message.mode,
    message.origin && `relayed from ${nameOf(message.origin)}`,
    message.reply_to && `re ${message.reply_to}`,
    message.hops && !data.imported && `hop ${message.hops}`,
  );
  const stamp = dotted(message.id, when(message.at));
  return h(
    "div.head",
    h("span", h("b", h("bdi", nameOf(message.from))), " → ", h("bdi", nameOf(to))),
    h("span.muted", remarks),
    h("span.muted.stamp", href ? h("a", { href, title: "A link to this message" }, stamp) : stamp),
  );
}

function verdictLine(who, [status, reason, detail]) {
  return h(
    "li",
    chip(reason ? `${status}: ${reason}` : status, TONES[status]),
    h("span", who, detail && h("span.muted", who && " — ", h("bdi", detail))),
  );
}

/** Recipients with the same verdict share a line. */
function verdicts(message) {
  if (message.refusal) return h("ul.verdicts", verdictLine("", ["refused", ...message.refusal]));
  if (data.imported && Object.hasOwn(message.verdicts, message.to)) return null; // its head says so
  const alike = Map.groupBy(Object.keys(message.verdicts), (alias) =>
    String(message.verdicts[alias]),
  );
  const lines = [...alike.values()].map((who) =>
    verdictLine(who.map(nameOf).join(", "), message.verdicts[who[0]]),
  );
  return h("ul.verdicts", lines);
}
