// One job, with its terms, its answer and its conversation.

const JOB_TONES = { running: "running", done: "good", failed: "bad", cancelled: "warn" };
const WAITS_FOR = {
  conversation: "its turn",
  approval: "an approval",
  budget: "its account's budget",
};
Object.assign(chosen, {
  job: null,
  isJobPicked: false,
  expectedJob: null, // started from this page, and in no update yet
});

const jobWithKey = (key) => data.jobs.items.find((job) => job.key === key);
const childrenOf = ({ id, scope }) =>
  data.jobs.items.filter((job) => job.parent === id && job.scope === scope);

function jobChip({ state, reason }) {
  return chip(reason && reason !== state ? `${state}: ${reason}` : state, JOB_TONES[state]);
}

function showJob() {
  const job = jobWithKey(chosen.job);
  byId("job").hidden = !chosen.job;
  if (jobWithKey(chosen.expectedJob)) chosen.expectedJob = null;
  if (chosen.job && chosen.job === chosen.expectedJob)
    return show(byId("job"), empty("It has started, and will show with the next update."));
  if (!job) return show(byId("job"), chosen.job && missingJob(chosen.job.split(":").at(-1)));
  const mayCancel = isLive && job.state === "running" && !job.home;
  show(
    byId("job"),
    h(
      "div.heading",
      h("h3.lead", `Job ${job.id} `, jobChip(job)),
      mayCancel && button("button", "askToCancelJob", { job: job.key }, "Cancel job"),
      isLive && job.may_retry && button("button", "askToRetryJob", { job: job.key }, "Retry"),
    ),
    h("div", { "data-key": "ending" }, jobEnding(job)),
    h(
      "div.queue.approvals",
      { "data-key": "approvals" },
      job.approvals.map((item) => queueItem(item, APPROVAL_CHOICES)),
    ),
    h("dl.fields", { "data-key": "facts" }, jobFacts(job)),
    h("div.answer", { "data-key": `answer ${job.key}` }, jobAnswer(job)),
    h("div.tests", { "data-key": `tests ${job.key}` }, testRuns(job)),
    h("div.changes", { "data-key": `changes ${job.key}` }, branchChanges(job)),
    h("div.conversation", { "data-key": `conversation ${job.key}` }, jobConversation(job)),
  );
}

const missingJob = (id) =>
  h("p.note", `The job ${clipped(id, 60)} is not on this page.`, whereElseToLook("job", id));

/** Why it has no answer and, where a limit is why, the way on. */
function jobEnding(job) {
  if (!job.detail) return null;
  const hitLimit = job.reason === "budget" || job.reason === "deadline";
  const label = job.reason === "budget" ? "twice the budget" : "twice the time";
  return h(
    "div.note.ending",
    h("p.detail-text", job.detail),
    hitLimit &&
      h(
        "p",
        job.may_retry ? "A retry goes on from where it stopped." : "It cannot be retried.",
        " A new job starts from the beginning, and makes every step again.",
      ),
    isLive &&
      hitLimit &&
      wholeRequestOf(job) &&
      button("button.link", "startJobAgain", { job: job.key }, `Start again with ${label}`),
  );
}

function jobFacts(job) {
  const children = childrenOf(job).reverse();
  const moreChildren = job.child_count - children.length;
  const moreAwaited = job.waiting_count - job.waiting_on.length;
  const took = data.timed && job.ended !== null && `took ${duration(job.ended - job.started)}`;
  const facts = {
    Started: dotted(
      `by ${nameOf(job.starter)}`,
      job.home && `on node ${job.home}, whose log has the whole job`,
      when(job.started, "day"),
      took,
    ),
    Retried: job.retries > 0 && dotted(counted(job.retries, "time"), when(job.retried_at)),
    ...customerFacts(job),
    "Waits for": job.waits_for && [
      WAITS_FOR[job.waits_for],
      job.waits_for === "budget" && [" ", raiseAccountButton(job.account)],
    ],
    "Waits on": !job.waits_for && job.waiting_count > 0 && [
      h("ul.awaited", job.waiting_on.map(awaitedSession)),
      moreAwaited > 0 && h("p.muted", `… and ${number(moreAwaited)} more`),
    ],
    ...branchFacts(job),
    Spent: `${spent(job)}${job.child_count ? ", with its child jobs" : ""}`,
    Budget: job.budget.length > 0 ? job.budget.map(allowance) : job.recipient && "none of its own",
    Deadline:
      job.deadline !== null &&
      dotted(when(job.deadline), `${duration(job.deadline - job.started)} after its start`),
    Parent: job.parent && jobLink(job.scope, job.parent),
    Children: job.child_count > 0 && [
      h("ul.children", children.map(childJobLine)),
      moreChildren > 0 && h("p.muted", `${counted(moreChildren, "child job")} left out`),
    ],
  };
  return Object.entries(facts).map(([name, value]) => value && [h("dt", name), h("dd", value)]);
}

const jobLink = (scope, id) => button("button.link", "chooseJob", { key: `${scope}:${id}` }, id);

function childJobLine(job) {
  const gist = h("bdi.muted", `${nameOf(job.recipient ?? "")}: ${clipped(job.request, 60)}`);
  return h("li", jobLink(job.scope, job.id), " ", jobChip(job), " ", gist, job.cost > 0 && ` ${money(job.cost)}`);
}

function awaitedSession(alias) {
  if (alias === "operator") return h("li", h("a", { href: "#attention" }, alias));
  const session = known.sessions.get(alias);
  const obstacle = session?.paused ? "paused" : session?.status === "offline" && "offline";
  return h(
    "li",
    session ? button("button.link", "openSession", { alias }, nameOf(alias)) : nameOf(alias),
    obstacle && [" ", chip(obstacle, "warn")],
  );
}

/** The job keeps the start of its answer, in case the page has left its thread out. */
function jobAnswer({ scope, answer }) {
  if (!answer) return null;
  return [h("h4", "Answer"), messageBody(known.messages.get(`${scope}:${answer.id}`) ?? answer)];
}

/** Its own messages and steps and its descendants', each with its thread, in the order of the log. */
function jobEntries(job) {
  const family = new Map([[job.id, job]]);
  for (const member of family.values()) {
    for (const child of childrenOf(member)) family.set(child.id, child);
  }
  return data.threads
    .filter(({ scope }) => scope === job.scope)
    .flatMap((thread) =>
      [...stepsOf(thread), ...thread.messages]
        .filter((each) => family.has(each.job))
        .map((each) => ({ thread, [each.kind ? "step" : "message"]: each, at: each.step })),
    )
    .sort((a, b) => a.at - b.at || byName(a.message?.id ?? "", b.message?.id ?? ""));
}

function jobConversation(job) {
  const entries = jobEntries(job);
  const messages = entries.filter(({ message }) => message);
  const sent = messages.filter(({ message }) => message.from !== "callboard" && !message.refusal);
  const missing = job.sends - sent.length;
  const hasSeveral = messages.some(({ thread }) => thread !== messages[0].thread);
  const changes = new Set(messages.filter(({ thread }, n) => thread !== messages[n - 1]?.thread));
  return [
    h("h4", "Conversation"),
    missing > 0 &&
      h(
        "p.note",
        withCode(
          `This page lacks ${number(missing)} of its ${counted(job.sends, "send")}. \`callboard log LOG --job ${job.id}\` shows those that the log has.`,
        ),
      ),
    entries.map((entry) => {
      const { thread, message, step } = entry;
      if (step) return stepLine(thread, step);
      return h(
        "article.message",
        { "data-key": message.id },
        hasSeveral && changes.has(entry) && threadChange(job, thread, message),
        messageHead(message),
        messageBody(message),
        verdicts(message),
      );
    }),
  ];
}

function threadChange(job, thread, message) {
  return h(
    "p.muted.place",
    button("button.link", "openThread", { thread: thread.key, message: message.id }, `thread ${thread.id}`),
    message.job !== job.id && [" · child job ", jobLink(job.scope, message.job)],
  );
}

actions.chooseJob = ({ key }) => {
  Object.assign(chosen, { job: key, isJobPicked: true });
  showJobs();
  revealJobRow();
  updateAddress("jobs");
  byId("job").scrollTop = 0;
  byId("job").scrollIntoView({ block: "nearest" });
};
/** An id alone names a job, unless an earlier one in the list, from another board, shares it. */
const keyOfJob = (name) =>
  data.jobs.items.find(({ id, key }) => id === name || key === name)?.key ?? `:${name}`;

inAddress.jobs = {
  names: ["job", "account", "conversation", "job_text", "job_order"],
  values() {
    const id = chosen.isJobPicked && chosen.job.split(":").at(-1);
    const job = id && (keyOfJob(id) === chosen.job ? id : chosen.job);
    return { job, ...chosen.jobFilters, job_text: chosen.jobText, job_order: chosen.jobOrder };
  },
  restore({ job, account, conversation, job_text: text = "", job_order: order }) {
    chosen.jobText = text;
    chosen.jobOrder = Object.hasOwn(JOB_ORDERS, order) ? order : null;
    chosen.jobFilters = { account, conversation };
    polling.abort();
    Object.assign(chosen, { job: job ? keyOfJob(job) : null, isJobPicked: Boolean(job) });
    showJobs();
    revealJobRow();
  },
};
