// Following the live board.

const REST_MILLISECONDS = 400;
const LONGEST_RETRY_MILLISECONDS = 3000;
const WAIT_SECONDS = 5; // short, as only a late answer shows that the server is frozen
let following = new AbortController();
let polling = new AbortController(); // a change of the jobs' filters ends the wait for news

const rest = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

/** Each answer is the whole board as its log has it, so no gap in the asking loses anything. */
async function follow(signal) {
  let seen = { run: 0, after: 0 };
  let failures = 0;
  let filtered = ""; // the filters by which the server chose the jobs
  showConnection("Connecting");
  while (!signal.aborted) {
    try {
      const wait = failures ? 0 : WAIT_SECONDS;
      const names = JOB_FILTERS.map((name) => [name, chosen.jobFilters[name] ?? ""]);
      const filters = String(new URLSearchParams(names));
      const stale = filters !== filtered && { stale_at: 1 };
      const query = `${new URLSearchParams({ ...seen, ...stale, wait })}&${filters}`;
      polling = new AbortController();
      const request = call(`console?${query}`, null, AbortSignal.any([signal, polling.signal]));
      const update = await watched(request, wait * 1000 + SLOW_MILLISECONDS);
      if (!seen.run) keepToken();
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
        filtered = filters;
        drawSteadily(() => showAll(update));
        showAddresses();
        if (!seen.run) restoreDrafts();
        const { run, n, stale_at, config } = update;
        seen = { run, after: n, stale_at, config: config.version };
      }
      await rest(REST_MILLISECONDS);
    } catch (error) {
      if (signal.aborted) return;
      if (polling.signal.aborted) {
        await rest(REST_MILLISECONDS);
        continue;
      }
      if (error.status === 401 || error.status === 403) return dropToken(error.reason);
      showConnection(
        "Reconnecting",
        "warn",
        error.status && error.status !== 503 ? error.message : "",
      );
      await rest(Math.min(LONGEST_RETRY_MILLISECONDS, REST_MILLISECONDS * ++failures));
    }
  }
}
