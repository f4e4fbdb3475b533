// Doing one thing as the operator, and saying how it went.

let outcomeTimer = null;

/** It gives the server's answer, if one came. Aborting `signal` ends the wait without a word. */
async function act(path, body, done, signal = following.signal) {
  expectChange(true);
  try {
    const answer = await watched(call(path, body, signal), SLOW_MILLISECONDS, () =>
      tell("The server is not answering. It may still do this once it is back.", false),
    );
    if (answer.ok === false) expectChange(false);
    tell(answer.text ? `${answer.id} ${answer.text}` : (!answer.ok && answer.detail) || done, answer.ok);
    return answer;
  } catch (error) {
    if (signal.aborted) return null;
    expectChange(false);
    tellFailure(error);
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

function tellFailure({ status, message }) {
  tell(status ? message : "The server did not answer, so that may not have been done. Try again once it is live.", false);
}

actions.dismiss = () => show(byId("outcome"));
