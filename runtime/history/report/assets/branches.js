// A job's branch: how its tests stand, each of their runs, and what it changes.

const DIFF_LINES_AT_FIRST = 100;
const TEST_TONES = { passed: "good", failed: "bad" };
const diffLinesShown = new Map();
const longerDiffs = new Map(); // those that the console has fetched

const diffKey = ({ key, branch }) => `${key} ${branch.changes.commit}`;
const changedNothing = ({ changes }) => changes !== null && !changes.commit;

function testsChip(branch) {
  if (branch.is_due) return chip("tests due", "running");
  if (branch.tests) return chip(`tests ${branch.tests}`, TEST_TONES[branch.tests]);
  return changedNothing(branch) ? chip("no change") : null;
}

function branchFacts({ branch, state }) {
  if (!branch) return {};
  const mayMerge = state !== "running" && !changedNothing(branch);
  const doubt =
    state !== "done" ? "The job is not done" : branch.tests !== "passed" && "No test was run on it";
  return {
    Branch: [h("code", branch.name), " ", testsChip(branch)],
    Merge: mayMerge && [
      h("code.command", branch.merge),
      doubt && h("p.warn", `${doubt}, so look before you merge.`),
    ],
  };
}

function testRuns({ id, branch }) {
  if (!branch?.run_count) return null;
  const { runs, run_count } = branch;
  const isLeftOut = run_count > runs.length || runs.some((run) => run.cut && !run.output);
  return [
    h("h4", "Tests"),
    isLeftOut &&
      h(
        "p.muted",
        withCode(
          `This page has only part of its ${counted(run_count, "run")}. \`callboard log LOG --job ${id} --json\` has all.`,
        ),
      ),
    runs.map(({ result, seconds, at, commit, output, cut }) =>
      h(
        "div.test-run",
        h(
          "p",
          chip(result ?? "not run", TEST_TONES[result]),
          " ",
          h(
            "span.muted",
            dotted(when(at), result && `took ${duration(seconds)}`, commit && commitName(commit)),
          ),
        ),
        output && h("pre.data", cut > 0 && "…", output),
      ),
    ),
  ];
}

const commitName = (commit) => `commit ${commit.slice(0, 10)}`;

function branchChanges(job) {
  const { branch } = job;
  if (!branch) return null;
  const heading = h("h4", "Changes");
  if (changedNothing(branch)) return [heading, h("p", "The job changed nothing.")];
  if (!branch.changes) {
    const why = job.state === "running" ? "comes when the job ends" : "is not in this log";
    return [heading, h("p.muted", `Its diff ${why}. `, gitShows(branch, "it"))];
  }
  const { commit, total, files, files_cut } = branch.changes;
  return [
    heading,
    h("p", total, " ", h("span.muted", commitName(commit))),
    files && h("pre.data.diffstat", files, files_cut && "…"),
    jobDiff(job),
  ];
}

const gitShows = ({ compare }, what) => [h("code.command", compare), ` shows ${what}.`];

function jobDiff(job) {
  const key = diffKey(job);
  const { diff, cut } = longerDiffs.get(key) ?? job.branch.changes;
  const lines = diff.split(/(?<=\n)/, linesOfDiff(key) + 1);
  const hasMore = lines.length > linesOfDiff(key) || (isLive && cut > 0 && !longerDiffs.has(key));
  return [
    diff && diffBlock(lines.slice(0, linesOfDiff(key)).join("")),
    hasMore
      ? button("button.link", "moreDiff", { job: job.key }, diff ? "Show more" : "Show the diff")
      : cut > 0 &&
        h(
          "p.muted.cut",
          `This page lacks ${counted(cut, "character")} of the diff. `,
          gitShows(job.branch, "all of it"),
        ),
  ];
}

const linesOfDiff = (key) => diffLinesShown.get(key) ?? DIFF_LINES_AT_FIRST;

actions.moreDiff = async ({ job: jobKey }) => {
  const job = jobWithKey(jobKey);
  if (!job?.branch.changes) return;
  const [key, { cut, step }] = [diffKey(job), job.branch.changes];
  diffLinesShown.set(key, 10 * linesOfDiff(key));
  if (isLive && cut > 0 && !longerDiffs.has(key))
    await fetchInto(longerDiffs, key, "diff", { id: job.id, step });
  else showJob();
};
