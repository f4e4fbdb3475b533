// Accounts' spending beside their budgets, and filtering the jobs by account and conversation.

const JOB_FILTERS = ["account", "conversation"];
const jobFilters = byId("job-filters");
chosen.jobFilters = {};

const isFilteringJobs = () => JOB_FILTERS.some((name) => chosen.jobFilters[name]);
const passesJobFilters = (job) =>
  JOB_FILTERS.every((name) => !chosen.jobFilters[name] || chosen.jobFilters[name] === job[name]);

function showJobFilters() {
  const { items, has_customers } = data.jobs;
  jobFilters.hidden = !has_customers && !isFilteringJobs();
  const { account } = chosen.jobFilters;
  const names = {
    account: [...data.accounts.items.map(({ name }) => name), ...items.map((job) => job.account)],
    conversation: items.map((job) => (!account || job.account === account) && job.conversation),
  };
  for (const name of JOB_FILTERS) {
    const [field, value] = [jobFilters.elements[name], chosen.jobFilters[name] ?? ""];
    if (field.value !== value) field.value = value;
    const options = [...new Set(names[name].filter(Boolean))].sort(byName);
    show(
      field.list,
      options.map((each) => h("option", { value: each })),
    );
  }
  byId("clear-job-filters").disabled = !isFilteringJobs();
}

function filterJobs(filters, options) {
  Object.assign(chosen, { jobFilters: filters, job: null, isJobPicked: false });
  showJobs();
  polling.abort();
  updateAddress("jobs", options);
}

/** Whose a job or a message is. */
const customerOf = ({ account, conversation }) =>
  (account || conversation) &&
  h(
    "span.clip.customer",
    account && h("bdi", account),
    account && conversation && " · ",
    conversation && h("bdi", conversation),
  );

const accountBudget = (account) =>
  data.accounts.items.find(({ name }) => name === account)?.budget ?? [];

function customerFacts({ account, conversation }) {
  const link = (text, filters) => button("button.link", "showJobsOf", filters, h("bdi", text));
  return {
    Account: account && [link(account, { account }), accountBudget(account).map(allowance)],
    Conversation: conversation && link(conversation, { account, conversation }),
  };
}

const raiseAccountButton = (account) =>
  isLive &&
  accountBudget(account).length > 0 &&
  button("button", "askToRaise", { account }, "Raise budget");

function accountRow({ name, budget, turns, tokens, cost }) {
  return h(
    "tr",
    { "data-key": `=${name}` },
    h("th", { scope: "row" }, button("button.link", "showJobsOf", { account: name }, h("bdi", name))),
    h("td", number(turns)),
    h("td", number(tokens)),
    h("td", money(cost)),
    h("td.budget", budget.length ? budget.map(allowance) : "none", raiseAccountButton(name)),
  );
}

function showAccounts() {
  const { count, items } = data.accounts;
  byId("accounts").hidden = !count;
  show(
    byId("accounts"),
    h("div.heading", h("h2", "Accounts"), h("span", number(count))),
    count > items.length &&
      h(
        "p.note",
        withCode(
          `Only ${number(items.length)} are here: those whose jobs wait for their budget, and the ` +
            "costliest. `callboard usage --by account` has them all.",
        ),
      ),
    h(
      "div.card.flush",
      h(
        "div.scroll",
        { tabindex: 0, role: "group", "aria-label": "Accounts' spending" },
        h(
          "table",
          headings("Account", "Turns", "Tokens", "Cost", "Budget"),
          h("tbody", items.map(accountRow)),
        ),
      ),
    ),
  );
}

actions.clearJobFilters = () => filterJobs({});
actions.showJobsOf = ({ account, conversation }) => {
  filterJobs({ account, conversation });
  byId("jobs").scrollIntoView();
};

jobFilters.addEventListener("input", () =>
  filterJobs(Object.fromEntries(new FormData(jobFilters)), { replace: isFilteringJobs() }),
);
jobFilters.addEventListener("submit", (event) => event.preventDefault());
