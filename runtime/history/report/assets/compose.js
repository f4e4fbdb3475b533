// Writing as the operator. There is a draft for each question, and one for a new message.

const compose = byId("compose").elements;
const newMessage = { question: null, to: "", body: "", mode: "followup", force: false };
const replyDrafts = new Map(); // by the id of their question
const DRAFTS_KEY = `callboard ${location.pathname} drafts`;
let draft = newMessage;

/** An answer must wake its asker, whatever limits the conversation has met. */
const replyTo = ({ id, from, body, state, ask, question }) => ({
  question: { id, from, body: clipped(body, 2000), state, isAsked: ask || question },
  to: from,
  body: "",
  mode: "followup",
  force: true,
});

/** In the tab's own storage, with their keys: a send that a reload cut off still arrives once. */
function saveDrafts() {
  const drafts = [newMessage, ...replyDrafts.values()].map(({ attempt, ...rest }) => ({
    ...rest,
    isUnconfirmed: Boolean(rest.key),
  }));
  try {
    sessionStorage.setItem(DRAFTS_KEY, JSON.stringify({ drafts, open: draft.question?.id }));
  } catch {
    forgetDrafts(); // the storage is full, and an older text must not come back
  }
}

const forgetDrafts = () => sessionStorage.removeItem(DRAFTS_KEY);

function restoreDrafts() {
  const saved = JSON.parse(sessionStorage.getItem(DRAFTS_KEY));
  if (!saved || newMessage.body || replyDrafts.size) return;
  const [first, ...replies] = saved.drafts;
  Object.assign(newMessage, first);
  for (const reply of replies) replyDrafts.set(reply.question.id, reply);
  openDraft(replyDrafts.get(saved.open) ?? newMessage);
}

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
  saveDrafts();
  // Another address turns a reply into the new message, which must not take over one half written.
  compose.to.readOnly = Boolean(question && newMessage.body);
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
      h("blockquote", question.body),
      draft.warning &&
        h(
          "p.warn",
          { role: "alert" },
          draft.warning,
          !newMessage.body && [" ", button("button.link", "detachReply", {}, "Make it a new message")],
        ),
    ],
  );
  const others = [...replyDrafts.values()].filter((each) => each !== draft);
  show(
    byId("drafts"),
    draft.isUnconfirmed &&
      h("p.warn", "The server has not confirmed this. Send again: it will arrive only once."),
    question &&
      newMessage.body &&
      button("button.link.clip", "cancelReply", { key: "new" }, `Draft for ${nameOf(newMessage.to) || "nobody yet"}`),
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
  if (question) message.only_if = question.state === "open" ? "waiting" : "not_stopped";
  saveDrafts();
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
  if (answer?.note && question.isAsked) tellUnanswered(answer);
  if (answer) sent.warning = null;
  if (answer?.reason) return warnOfStaleReply(sent, answer);
  const wasTaken = answer?.deliveries.some(({ status }) => status !== "refused");
  if (wasTaken && sent.body === body) discard(sent);
  else showDraft();
}

async function warnOfStaleReply(sent, { reason, detail }) {
  const { id } = sent.question;
  const answer = reason === "not_waiting" && (await howItClosed(id))?.answer;
  if (!data) return; // signed out meanwhile
  sent.warning = answer ? `Already answered: ${id} got “${answer}”. Yours was not sent.` : detail;
  tell(sent.warning, false);
  showDraft();
}

const tellUnanswered = ({ id, text, note }) => tell(`${note} ${id} ${text}`, false);

function discard(sent) {
  sent.body = "";
  if (sent.question) replyDrafts.delete(sent.question.id);
  else sent.force = false;
  // A second Enter on Send would send the draft that comes back.
  if (draft === sent && newMessage.body) document.activeElement.closest("#compose *")?.blur();
  openDraft(draft === sent ? newMessage : draft);
}

actions.reply = ({ id }) => {
  const fresh = replyTo(listedMail.get(id));
  replyDrafts.set(id, Object.assign(replyDrafts.get(id) ?? fresh, { question: fresh.question }));
  actions.openReply({ key: id });
};
actions.openReply = ({ key }) => {
  openDraft(replyDrafts.get(key));
  compose.body.focus();
};
actions.cancelReply = () => openDraft(newMessage);
actions.detachReply = () => {
  const { to, body, mode } = draft;
  draft.body = "";
  openDraft(Object.assign(newMessage, { to, body, mode, force: false }));
  compose.body.focus();
};

for (const type of ["input", "change"]) {
  byId("compose").addEventListener(type, ({ target }) => {
    if (target === compose.to && draft.question) {
      if (target.value !== draft.to) openDraft(Object.assign(newMessage, { to: target.value }));
    } else {
      draft[target.name] = target === compose.force ? target.checked : target.value;
      saveDrafts();
    }
  });
}
byId("compose").addEventListener("submit", (event) => {
  event.preventDefault();
  sendDraft(draft);
});
