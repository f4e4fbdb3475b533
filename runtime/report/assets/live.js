// The live console: signing in, following the board, and acting as its operator.

const TOKEN_KEY = `callboard ${location.pathname}`;
const REST_MILLISECONDS = 400;
const LONGEST_RETRY_MILLISECONDS = 3000;
const compose = byId("compose").elements;
let following = new AbortController();
let draft = { key: null, replyTo: null };
let outcomeTimer = null;

const rest = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

/** The token goes in a header and never in a cookie, so no other site's page can borrow it. */
async function call(path, body, signal) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: {
      Authorization: `Bearer ${localStorage.getItem(TOKEN_KEY)}`,
      "Content-Type": "application/json",
    },
    body: body && JSON.stringify(body),
    referrerPolicy: "same-origin", // under no-referrer, a browser may send `Origin: null`
    signal,
  });
  const answer = response.status === 204 ? null : await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

/** A link carries its token after the #, which a browser sends to nobody. */
function startConsole() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked) history.replaceState(null, "", location.pathname);
  const token = linked ?? localStorage.getItem(TOKEN_KEY);
  if (token) signIn(token);
  else signOut("");
}

function signIn(token) {
  if (!/^[\x21-\x7e]+$/.test(token))
    return signOut("That is not a token: paste the one word that starts with cb_.");
  localStorage.setItem(TOKEN_KEY, token);
  following.abort();
  following = new AbortController();
  showSignedIn(true);
  follow(following.signal);
}

function signOut(problem) {
  following.abort();
  stopDrawingSteadily();
  localStorage.removeItem(TOKEN_KEY);
  wholeMessages.clear();
  showSignedIn(false);
  byId("page").hidden = byId("nav").hidden = byId("waiting").hidden = true;
  byId("sign-in-problem").textContent = problem;
}

function showSignedIn(isIn) {
  byId("sign-in").hidden = isIn;
  byId("sign-out").hidden = byId("connection").hidden = byId("compose").hidden = !isIn;
}

function showConnection(text, tone, detail = "") {
  show(byId("connection"), chip(text, tone));
  byId("waiting").textContent = detail;
  byId("waiting").hidden = !detail;
}

/** Each answer is the whole board as its log has it, so no gap in the asking loses anything. */
async function follow(signal) {
  let seen = { run: 0, after: 0 };
  let failures = 0;
  showConnection("Connecting");
  while (!signal.aborted) {
    try {
      const update = await call(
        `console?${new URLSearchParams({ ...seen, wait: failures ? 0 : 25 })}`,
        null,
        signal,
      );
      failures = 0;
      if (update && !update.usage) {
        showConnection(
          "Reading",
          "warn",
          `Reading the log: ${number(update.n)} of ${number(update.last)} commands`,
        );
        continue;
      }
      showConnection("Live", "good");
      if (update) {
        drawSteadily(() => showAll(update));
        showAddresses();
        const { run, n, stale_at, config } = update;
        seen = { run, after: n, stale_at, config: config.version };
      }
      await rest(REST_MILLISECONDS);
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401 || error.status === 403)
        return signOut(`Not signed in: ${error.message}.`);
      showConnection(
        "Reconnecting",
        "warn",
        error.status && error.status !== 503 ? error.message : "",
      );
      await rest(Math.min(LONGEST_RETRY_MILLISECONDS, REST_MILLISECONDS * ++failures));
    }
  }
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

/** Do one thing as the operator and say how it went. It gives the server's answer, if one came. */
async function act(path, body, done) {
  expectChange(true);
  try {
    const answer = await call(path, body);
    tell(answer.text ? `${answer.id} ${answer.text}` : done, answer.ok);
    return answer;
  } catch (error) {
    expectChange(false);
    tell(
      error.status ? error.message : "The server did not answer. Try again once it is back.",
      false,
    );
    return null;
  }
}

/** Good news fades. Anything else stays until it is dismissed. */
function tell(text, isGood) {
  clearTimeout(outcomeTimer);
  show(
    byId("outcome"),
    h(
      "p.card",
      { class: !isGood && "problem" },
      h("span", text),
      button("button.link", "dismiss", {}, "Dismiss"),
    ),
  );
  if (isGood) outcomeTimer = setTimeout(actions.dismiss, 6000);
}

function replyTo(id) {
  draft = { key: null, replyTo: id };
  show(
    byId("replying"),
    id && [
      h("span.muted", `In reply to ${id} `),
      button("button.link", "cancelReply", {}, "Cancel"),
    ],
  );
}

async function send() {
  // Until the server has answered, sending the same draft again cannot deliver it twice.
  draft.key ??= `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  const sent = draft;
  const message = { to: compose.to.value, body: compose.body.value, mode: compose.mode.value };
  const answer = await act("send", { ...message, key: sent.key, reply_to: sent.replyTo });
  if (draft === sent && answer?.deliveries.some(({ status }) => status !== "refused")) {
    compose.body.value = "";
    replyTo(null);
  }
}

Object.assign(actions, {
  release: ({ id, alias }) => act("held/release", { id, alias }),
  reject: ({ id, alias }) => act("held/reject", { id, alias }, `${id} for ${alias} is rejected`),
  retry: ({ id, alias }) => act("dead/retry", { id, alias }),
  acknowledge: ({ id }) => act("inbox/ack", { ids: [id] }, `${id} is marked as read`),
  reply({ id, from }) {
    compose.to.value = from;
    replyTo(id);
    compose.body.focus();
  },
  cancelReply: () => replyTo(null),
  dismiss: () => show(byId("outcome")),
  signOut: () => signOut(""),
});

byId("compose").addEventListener("input", () => (draft = { ...draft, key: null }));
byId("compose").addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(event.target.elements.token.value.trim());
  event.target.reset();
});
