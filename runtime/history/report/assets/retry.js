// Going on with a job that has stopped, from the job or from one of its dead letters.

const STEP_CHOICES = [
  ["keep", "Keep its result"],
  ["redo", "Redo it, with whatever it does or costs"],
  ["", "Neither: the earlier code is back"],
];

/** None is chosen beforehand, since a wrong choice pays twice or gives a wrong result. */
const stepChoices = (steps) =>
  steps.map((step) =>
    h(
      "fieldset.choices",
      h("legend", "The result of ", h("code", step), " may be another step's, as after a change of code."),
      STEP_CHOICES.map(([value, words]) =>
        h("label.check", h("input", { type: "radio", name: `step ${step}`, value, required: true }), words),
      ),
    ),
  );

function chosenSteps(steps, fields) {
  const chosenAs = (choice) => steps.filter((step) => fields.get(`step ${step}`) === choice);
  return { keep: chosenAs("keep"), redo: chosenAs("redo") };
}

/** A send to several may be refused with turns still left, so then every part is raised. */
function budgetFields({ budget, reason }) {
  const spentPart = (part) => isSpent(part) || (reason === "budget" && !budget.some(isSpent));
  return budget.some(spentPart) && budget.map((part) => limitField(part, spentPart(part)));
}

function deadlineField({ deadline }) {
  if (deadline === null) return null;
  return h(
    "div",
    h("label", "Minutes from now", h("input", { name: "minutes", type: "number", min: 0, step: "any" })),
    h("div.detail", "If you leave it empty, a deadline that has passed is given again."),
  );
}

async function retryJob(job, fields) {
  const problem = zeroProblem(fields);
  if (problem) return show(byId("control-problem"), problem);
  const given = ALLOWANCES.filter((name) => fields.has(name));
  const budget = Object.fromEntries(given.map((name) => [name, Number(fields.get(name))]));
  const request = {
    id: job.id,
    budget: given.length ? budget : null,
    deadline: fields.get("minutes") ? 60 * Number(fields.get("minutes")) : null,
    ...chosenSteps(job.doubted, fields),
  };
  const form = controlDialog.querySelector("form");
  form.inert = true;
  const answer = await act("retry", request, `The job ${job.id} goes on from where it stopped`);
  form.inert = false;
  const isRefused = answer && !answer.id;
  if (isRefused) {
    const why = `Not retried (${answer.reason}): ${answer.detail}`;
    if (!form.isConnected) return tell(why, false);
    actions.dismiss();
    return show(byId("control-problem"), why);
  }
  if (answer?.ok === false) tell(`The job ${job.id} has stopped again: ${answer.detail}`, false);
  if (form.isConnected) controlDialog.close();
}

async function retryDeadLetter({ id, alias, job, job_goes_on }, steps = {}) {
  const answer = await act("dead/retry", { id, alias, ...steps });
  if (answer?.ok && job_goes_on) tell(`${id} ${answer.text}, and its job ${job} goes on`, true);
}

actions.askToRetryJob = ({ job: key }) => {
  const job = jobWithKey(key);
  openControlDialog(
    `Retry the job ${job.id}?`,
    [
      h("p.note", jobParties(job), ": ", h("bdi", job.request)),
      h("p", "It goes on from where it stopped, with its child jobs. Finished steps are not made again."),
      budgetFields(job),
      deadlineField(job),
      stepChoices(job.doubted),
    ],
    `Retry ${job.id}`,
    (fields) => retryJob(job, fields),
  );
};

actions.retryDeadLetter = ({ id, alias }) => {
  const dead = data.queues.dead.items.find((each) => each.id === id && each.alias === alias);
  if (!dead?.doubted) return retryDeadLetter(dead ?? { id, alias });
  openControlDialog(`Retry ${id} for ${nameOf(alias)}?`, stepChoices(dead.doubted), `Retry ${id}`, (fields) => {
    controlDialog.close();
    retryDeadLetter(dead, chosenSteps(dead.doubted, fields));
  });
};
