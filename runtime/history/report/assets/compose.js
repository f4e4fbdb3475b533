// Writing as the operator. There is a draft for each question, and one for a new message.

const compose = byId("compose").elements;
const newMessage = { question: null, to: "", body: "", mode: "followup", force: false };
const replyDrafts = new Map(); // by the id of their question
let draft = newMessage;

/** An answer must wake its asker, whatever limits the conversation has met. */
const replyTo = (question) => ({
  question,
  to: question.from,
  body: "",
  mode: "followup",
  force: true,
});

function openDraft(wanted) {
  if (draft !== wanted && draft.question && !draft.body) replyDrafts.delete(draft.question.id);
  draft = wanted;
  for (const name of ["to", "body", "mode"]) {
    if (compose[name].value !== draft[name]) compose[name].value = draft[name];
  }
  compose.force.checked = draft.force;
  showDraft();
}

function showDraft() {
  const { question } = draft;
  compose.force.parentElement.hidden = Boolean(question);
  compose.mode.querySelector("[value=context]").disabled = Boolean(question);
  show(
    byId("replying"),
    question && [
      h(
        "div.head",
        h("span.muted", `In reply to ${question.id} from `, h("bdi", nameOf(question.from))),
        button("button.link.stamp", "cancelReply", {}, "New message"),
      ),
      h("blockquote", clipped(question.body, 2000)),
    ],
  );
  const others = [...replyDrafts.values()].filter((each) => each !== draft);
  show(
    byId("drafts"),
    draft.isUnconfirmed &&
      h("p.warn", "The server has not confirmed this. Send again: it will arrive only once."),
    others.map(({ to, question: { id } }) =>
      button("button.link.clip", "openReply", { key: id }, `Draft for ${nameOf(to)}, re ${id}`),
    ),
  );
}

function showAddresses() {
  const aliases = data.sessions
    .filter(({ status }) => status === "online" || status === "offline")
    .map(({ alias }) => alias);
  const addresses = [...data.groups.map(({ name }) => `#${name}`), ...aliases.sort(byName)];
  show(
    byId("addresses"),
    addresses.map((value) => h("option", { value })),
  );
}

/** Every try has the same key until the server answers, so only one of them can be delivered. */
async function sendDraft(sent) {
  if (sent.attempt && !sent.isUnconfirmed) return; // its first try is under way
  sent.attempt?.abort();
  const attempt = (sent.attempt = new AbortController());
  const { question, body, mode, force } = sent;
  const key = (sent.key ??= newIdempotencyKey());
  const message = { to: sent.to.trim(), body, mode, force, key, reply_to: question?.id };
  const doubt = setTimeout(() => {
    sent.isUnconfirmed = true;
    showDraft();
  }, SLOW_MILLISECONDS);
  const signal = AbortSignal.any([attempt.signal, following.signal]);
  const answer = await act("send", message, "", signal);
  clearTimeout(doubt);
  if (signal.aborted && (sent.attempt !== attempt || !data)) return;
  sent.attempt = null;
  sent.isUnconfirmed = answer ? false : sent.isUnconfirmed;
  if (answer) sent.key = null;
  if (answer?.refusal?.reason === "key_conflict")
    tell("An earlier try had arrived, with other words. Send again to send these too.", false);
  if (answer?.note && (question.ask || question.question)) tellUnanswered(answer);
  const wasTaken = answer?.deliveries.some(({ status }) => status !== "refused");
  if (wasTaken && sent.body === body) discard(sent);
  else showDraft();
}

const tellUnanswered = ({ id, text, note }) => tell(`${note} ${id} ${text}`, false);

function discard(sent) {
  sent.body = "";
  if (sent.question) replyDrafts.delete(sent.question.id);
  else sent.force = false;
  openDraft(draft === sent ? newMessage : draft);
}

actions.reply = ({ id }) => {
  if (!replyDrafts.has(id)) replyDrafts.set(id, replyTo(listedMail.get(id)));
  actions.openReply({ key: id });
};
actions.openReply = ({ key }) => {
  openDraft(replyDrafts.get(key));
  compose.body.focus();
};
actions.cancelReply = () => openDraft(newMessage);

for (const type of ["input", "change"]) {
  byId("compose").addEventListener(type, ({ target }) => {
    if (target === compose.to && draft.question) {
      if (target.value !== draft.to) openDraft(Object.assign(newMessage, { to: target.value }));
    } else {
      draft[target.name] = target === compose.force ? target.checked : target.value;
    }
  });
}
byId("compose").addEventListener("submit", (event) => {
  event.preventDefault();
  sendDraft(draft);
});
