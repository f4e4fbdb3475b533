// Calling the server, and showing whether it answers.

const SLOW_MILLISECONDS = 3000;
const GIVE_UP_MILLISECONDS = 60_000;
const connection = { text: "", tone: null, lateCalls: 0 };

const newIdempotencyKey = () => `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

/** The token goes in a header and never in a cookie, so no other site's page can borrow it. */
async function call(path, body, signal = following.signal) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${operatorToken}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    referrerPolicy: "same-origin", // under no-referrer, a browser may send `Origin: null`
    signal: AbortSignal.any([signal, AbortSignal.timeout(GIVE_UP_MILLISECONDS)]),
  });
  const answer = response.status === 204 ? null : await response.json();
  if (!response.ok) {
    throw Object.assign(new Error(answer.detail), {
      status: response.status,
      reason: answer.error,
    });
  }
  return answer;
}

/** A frozen server keeps its connections open, so only the time shows that it is frozen. */
async function watched(request, milliseconds, onLate = () => {}) {
  let isLate = false;
  const timer = setTimeout(() => {
    isLate = true;
    countLateCall(1);
    onLate();
  }, milliseconds);
  try {
    return await request;
  } finally {
    clearTimeout(timer);
    if (isLate) countLateCall(-1);
  }
}

function countLateCall(change) {
  connection.lateCalls += change;
  showConnectionChip();
}

function showConnection(text, tone, detail = "") {
  Object.assign(connection, { text, tone });
  showConnectionChip();
  byId("waiting").textContent = detail;
  byId("waiting").hidden = !detail;
}

function showConnectionChip() {
  const { text, tone, lateCalls } = connection;
  show(byId("connection"), lateCalls ? chip("Not answering", "bad") : chip(text, tone));
}

/** What the server says, or null after telling why it did not. */
async function lookUp(name, query = {}) {
  try {
    return await watched(call(`console/${name}?${new URLSearchParams(query)}`), SLOW_MILLISECONDS);
  } catch (error) {
    if (data) tellFailure(error); // not after a sign-out
    return null;
  }
}
