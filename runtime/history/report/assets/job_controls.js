// Starting and cancelling a job, as the operator.

const ALLOWANCES = ["cost", "tokens", "turns"];
const jobForm = byId("start-job");
const jobFields = jobForm.elements;
// It outlives an edit: if a try that got no answer did arrive, the server then says so.
let unansweredStartKey = null;
let jobCustomer = {}; // a job that is started again stays in its account and conversation

function setJobCustomer({ account, conversation }) {
  jobCustomer = { account, conversation };
  show(byId("start-job-for"), (account || conversation) && ["As before, for ", customerOf(jobCustomer)]);
}

function openJobForm() {
  jobForm.hidden = false;
  jobFields.to.focus();
}

function closeJobForm() {
  jobForm.reset();
  jobForm.hidden = true;
  setJobCustomer({});
  unansweredStartKey = null;
  show(byId("start-job-problem"));
}

function jobRequest() {
  const given = ALLOWANCES.filter((name) => jobFields[name].value);
  const budget = Object.fromEntries(given.map((name) => [name, jobFields[name].valueAsNumber]));
  return {
    to: jobFields.to.value.trim(),
    body: jobFields.body.value,
    ...jobCustomer,
    budget: given.length ? budget : null,
    deadline: jobFields.minutes.value ? 60 * jobFields.minutes.valueAsNumber : null,
  };
}

/** People write 0 for "no limit". `fields` is a form's data. */
function zeroProblem(fields) {
  const name = [...ALLOWANCES, "minutes"].find((each) => fields.get(each) && !Number(fields.get(each)));
  const what = name === "minutes" ? "deadline" : "budget";
  return name && `A ${what} of 0 would end the job at once. Give more, or leave it empty.`;
}

async function startJob() {
  const problem = zeroProblem(new FormData(jobForm));
  if (problem) return show(byId("start-job-problem"), problem);
  unansweredStartKey ??= newIdempotencyKey();
  show(byId("start-job-problem"));
  jobFields.all.disabled = true;
  const answer = await act("start", { ...jobRequest(), key: unansweredStartKey }, "Started");
  jobFields.all.disabled = false;
  if (!answer) return;
  unansweredStartKey = null;
  if (!answer.id) {
    actions.dismiss();
    return show(byId("start-job-problem"), whyNotStarted(answer));
  }
  tell(`The job ${answer.id} has started`, true);
  closeJobForm();
  chosen.expectedJob = `:${answer.id}`;
  actions.chooseJob({ key: chosen.expectedJob });
}

const whyNotStarted = ({ reason, detail }) =>
  reason === "key_conflict"
    ? "Your earlier try did start its job, before you changed this form. Press Start to start this one as well."
    : `Not started (${reason}): ${detail}`;

/** Its first message, if the form can send the same again. */
function wholeRequestOf(job) {
  const first = known.messages.get(`${job.scope}:${job.id}`);
  return first && !first.cut && !first.data && !job.parent && !job.home ? first : null;
}

actions.newJob = openJobForm;
actions.discardJob = closeJobForm;

actions.startJobAgain = ({ job: key }) => {
  if (jobFields.body.value) {
    show(byId("start-job-problem"), "This job is not started yet. Start it or discard it first.");
    return openJobForm();
  }
  const job = jobWithKey(key);
  const { to, body } = wholeRequestOf(job);
  closeJobForm();
  setJobCustomer(job);
  jobFields.to.value = to;
  jobFields.body.value = body;
  for (const { name, limit } of job.budget) {
    jobFields[name].value = limit * (job.reason === "budget" ? 2 : 1);
  }
  if (job.deadline !== null) {
    const minutes = ((job.deadline - job.started) / 60) * (job.reason === "deadline" ? 2 : 1);
    jobFields.minutes.value = Number(minutes.toPrecision(3));
  }
  openJobForm();
};

/** The question is modal and is drawn once, so no update can change the job that it is about. */
actions.askToCancelJob = ({ job: key }) => {
  const job = jobWithKey(key);
  show(
    byId("cancel-job"),
    h("h3.lead", { id: "cancel-job-title" }, `Cancel the job ${job.id}?`),
    h("p.note", jobParties(job), ": ", h("bdi", job.request)),
    h(
      "p",
      "Its mail is withdrawn, its handlers are stopped, and its child jobs end too. Retry can go on with it later.",
    ),
    h(
      "div.actions",
      button("button", "keepJob", {}, "Keep it running"),
      button("button.harmful", "cancelJob", { id: job.id }, `Cancel ${job.id}`),
    ),
  );
  byId("cancel-job").showModal();
};
actions.keepJob = () => byId("cancel-job").close();
actions.cancelJob = async ({ id }) => {
  byId("cancel-job").close();
  if (!(await act("cancel", { id }, `The job ${id} has ended`))) return;
  // The server says "ok" for a job that had ended by itself, too.
  const job = await call(`job?${new URLSearchParams({ id })}`).catch(() => null);
  if (job?.state === "cancelled") tell(`The job ${id} is cancelled`, true);
  else if (job) tell(`Not cancelled: the job ${id} had already ended (${job.state}).`, false);
};

byId("cancel-job").addEventListener("close", ({ target }) => target.open || show(target));
jobForm.addEventListener("submit", (event) => {
  event.preventDefault();
  startJob();
});
