// Signing in and out. A token is stored only once the server has taken it.

const TOKEN_KEY = `callboard ${location.pathname}`;
const PROBLEM_KEY = `${TOKEN_KEY} problem`;
const TOKEN_PROBLEMS = {
  unknown_token: "this board does not know that token",
  revoked: "that token was revoked",
  expired: "that token has expired",
  forbidden: "an agent's token cannot open the console",
  malformed: "that is neither a token nor a console's link",
};
let operatorToken = null;

/** A link carries its token after the #, which a browser sends to nobody. */
function startConsole() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked !== null) history.replaceState(null, "", location.pathname);
  const token = linked ?? localStorage.getItem(TOKEN_KEY);
  const problem = sessionStorage.getItem(PROBLEM_KEY);
  sessionStorage.removeItem(PROBLEM_KEY);
  if (token === null) askForToken(problem ?? "");
  else signIn(token);
}

function signIn(token) {
  operatorToken = token;
  if (!/^[\x21-\x7e]+$/.test(token)) return dropToken("malformed");
  following.abort();
  following = new AbortController();
  showSignedIn(true);
  follow(following.signal);
}

function keepToken() {
  localStorage.setItem(TOKEN_KEY, operatorToken);
}

/** A stale link must not cost the token that already works. */
function dropToken(reason) {
  const problem = TOKEN_PROBLEMS[reason] ?? "the server refused that token";
  const stored = localStorage.getItem(TOKEN_KEY);
  if (stored === null || stored === operatorToken)
    return signOut(`Not signed in: ${problem}. \`callboard token --operator\` gives a new one.`);
  signIn(stored);
  tell(`Using the token that this browser already had, as ${problem}.`, true);
}

function signOut(problem) {
  following.abort();
  localStorage.removeItem(TOKEN_KEY);
  forgetDrafts();
  operatorToken = null;
  actions.dismiss();
  askForToken(problem);
  if (data === null) return;
  // Only a new page is sure to hold nothing. It may be slow to come, so this one is emptied too.
  stopDrawingSteadily();
  byId("page").replaceChildren();
  document.title = "callboard";
  data = null;
  wholeMessages.clear();
  longerDiffs.clear();
  sessionStorage.setItem(PROBLEM_KEY, problem);
  history.replaceState(null, "", location.pathname);
  byId("sign-in").hidden = true;
  showConnection("", null, "Signed out.");
  location.reload();
}

function askForToken(problem) {
  showSignedIn(false);
  byId("page").hidden = byId("nav").hidden = byId("waiting").hidden = true;
  show(byId("sign-in-problem"), withCode(problem));
}

function showSignedIn(isIn) {
  byId("sign-in").hidden = isIn;
  byId("sign-out").hidden = byId("connection").hidden = byId("compose").hidden = !isIn;
}

actions.signOut = () => signOut("");

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const pasted = event.target.elements.token.value.trim();
  event.target.reset();
  signIn(pasted.match(/[#&]token=([\w-]+)/)?.[1] ?? pasted);
});

// Signing out in one tab signs out the others.
addEventListener("storage", ({ key, newValue }) => {
  if (key === TOKEN_KEY && newValue === null && data && isLive) signOut("");
});
