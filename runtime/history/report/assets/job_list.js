// The list of jobs: each child under its parent, in the chosen order, and searching them.

const [JOBS_A_PAGE, CHILDREN_SHOWN, DEEPEST_INDENT] = [50, 3, 3];
// They come with the running and the failed first, and a sort keeps that order among equals.
// A job's spending includes its children's.
const JOB_ORDERS = {
  cost: { label: "Costliest first", compare: (a, b) => b.cost - a.cost || b.tokens - a.tokens },
  state: { label: "Running and failed first", compare: () => 0 },
  newest: { label: "Newest first", compare: (a, b) => b.started - a.started || byName(b.id, a.id) },
  oldest: { label: "Oldest first", compare: (a, b) => a.started - b.started || byName(a.id, b.id) },
};
const USUAL_JOB_ORDER = isLive ? "state" : "cost";
const jobSearch = byId("job-search");
const unfoldedJobs = new Set();
Object.assign(chosen, { jobsShown: JOBS_A_PAGE, jobText: "", jobOrder: null });

function jobText(job) {
  const { id, scope, starter, recipient, state, reason, detail, account, conversation } = job;
  const request = known.messages.get(`${scope}:${id}`)?.body ?? job.request;
  const answer = job.answer && (known.messages.get(`${scope}:${job.answer.id}`) ?? job.answer).body;
  const names = [nameOf(starter), recipient, account, conversation, job.branch?.name];
  return [id, ...names, state, reason, detail, request, answer].join("\n");
}

/** Trees of the jobs that pass the filters. A search keeps what it finds, and their parents. */
function jobFamilies() {
  const search = chosen.jobText.trim() && searchFor(chosen.jobText.trim());
  const { compare } = JOB_ORDERS[chosen.jobOrder ?? USUAL_JOB_ORDER];
  const jobs = data.jobs.items.filter(passesJobFilters).sort(compare);
  const keys = new Set(jobs.map(({ key }) => key));
  const byParent = Map.groupBy(jobs, ({ scope, parent }) =>
    keys.has(`${scope}:${parent}`) ? `${scope}:${parent}` : null,
  );
  const under = (key, depth) =>
    (byParent.get(key) ?? [])
      .map((job) => {
        const isFound = !search || search.finds(jobText(job));
        return { job, depth, isFound, children: under(job.key, depth + 1) };
      })
      .filter(({ isFound, children }) => isFound || children.length);
  return under(null, 0);
}

const firstFound = ([first]) => first && (first.isFound ? first : firstFound(first.children));
const holdsOpenJob = ({ job, children }) => job.key === chosen.job || children.some(holdsOpenJob);

function familyRows(family) {
  const { job, depth, children } = family;
  const most = unfoldedJobs.has(job.key) ? Infinity : CHILDREN_SHOWN;
  const shown = children.filter((child, place) => place < most || holdsOpenJob(child));
  const folded = children.length - shown.length;
  const place = { key: `under ${job.key}`, job: job.key, depth: Math.min(depth + 1, DEEPEST_INDENT) };
  return [
    jobRow(family),
    shown.map(familyRows),
    folded > 0 &&
      button("button.row.link", "unfoldJob", place, `Show ${counted(folded, "more child job")}`),
  ];
}

function showJobSearch() {
  const { text, order } = jobSearch.elements;
  jobSearch.hidden = !data.jobs.items.length && !chosen.jobText;
  if (text.value !== chosen.jobText) text.value = chosen.jobText;
  showOptions(
    order,
    Object.entries(JOB_ORDERS).map(([name, { label }]) => [name, label]),
  );
  order.value = chosen.jobOrder ?? USUAL_JOB_ORDER;
}

function showJobs() {
  const { counts } = data.jobs;
  const families = jobFamilies();
  const total = sum(Object.values(counts));
  // The open job stays open when the list is reordered, so that Cancel keeps its meaning.
  chosen.job ??= firstFound(families)?.job.key ?? null;
  byId("jobs").hidden = byId("jobs-link").hidden = !(isLive || total || chosen.job);
  byId("new-job").hidden = !isLive;
  const states = Object.entries(counts).map(([state, n]) => n && `${number(n)} ${state}`);
  show(byId("job-count"), dotted(...states));
  const kept = data.jobs.items.length;
  showJobFilters();
  showJobSearch();
  show(byId("jobs-left-out"), total > kept && jobsLeftOut(total, kept));
  const shown = families.filter((each, place) => place < chosen.jobsShown || holdsOpenJob(each));
  const unshown = families.length - shown.length;
  show(
    byId("job-list"),
    shown.map(familyRows),
    unshown > 0 &&
      button("button.row.link", "moreJobs", { key: "more" }, `Show more (${number(unshown)} left)`),
    !total && empty(isLive ? "No job has been started yet." : "This log has no jobs."),
    total > 0 && !families.length &&
      empty(chosen.jobText.trim() ? "No job in this page has those words." : "No job here has those names."),
  );
  showJob();
}

const jobsLeftOut = (total, kept) =>
  h(
    "p.note",
    withCode(
      `Only ${number(kept)} of ${number(total)} jobs are here: the latest and the costliest, ` +
        "running or not, and the latest failures. `callboard log LOG --job ID` shows any job.",
    ),
  );

const jobParties = ({ starter, recipient }) => [
  h("b", h("bdi", nameOf(starter))),
  recipient && [" → ", h("bdi", nameOf(recipient))],
];

function jobRow({ job, depth }) {
  const share = largestShareUsed(job.budget);
  const row = button(
    "button.row",
    "chooseJob",
    { key: job.key, depth: Math.min(depth, DEEPEST_INDENT) },
    h(
      "span.head",
      h("span.clip", jobParties(job)),
      h("span.muted.stamp", dotted(job.parent && !depth && `child of ${job.parent}`, job.id)),
    ),
    customerOf(job),
    h("span.clip.gist", job.request),
    h(
      "span.facts",
      jobChip(job),
      job.branch && job.reason !== "tests_failed" && testsChip(job.branch),
      h("span.muted", dotted(spent(job), job.child_count && `with ${counted(job.child_count, "child job")}`)),
      job.budget.length > 0 &&
        h("span", { class: budgetTone(share) }, `${Math.floor(100 * share)}% of budget`),
    ),
    job.waits_for
      ? h("span.clip.waits", `waits for ${WAITS_FOR[job.waits_for]}`)
      : job.waiting_count > 0 &&
          h("span.clip.waits", `waits on ${job.waiting_on.map(nameOf).join(", ")}`),
  );
  row.ariaCurrent = job.key === chosen.job;
  return row;
}

/** Only the list scrolls, so that the page stays where Back or a link put it. */
function revealJobRow() {
  const list = byId("job-list");
  const row = list.querySelector("[aria-current=true]")?.getBoundingClientRect();
  const { top, bottom } = list.getBoundingClientRect();
  if (row) list.scrollTop += Math.min(row.top - top, Math.max(0, row.bottom - bottom));
}

actions.moreJobs = () => {
  chosen.jobsShown += 4 * JOBS_A_PAGE;
  showJobs();
};
actions.unfoldJob = ({ job }) => {
  unfoldedJobs.add(job);
  showJobs();
};

jobSearch.addEventListener("input", ({ target }) => {
  const { text, order } = jobSearch.elements;
  const replace = target === text && Boolean(chosen.jobText);
  const jobOrder = order.value === USUAL_JOB_ORDER ? null : order.value;
  Object.assign(chosen, { jobText: text.value, jobOrder, job: null, isJobPicked: false });
  showJobs();
  byId("job-list").scrollTop = 0;
  updateAddress("jobs", { replace });
});
jobSearch.addEventListener("submit", (event) => event.preventDefault());
