// Starts the page, as a report if it came with its data and as the console if not.

function showAll(update) {
  adopt(update);
  byId("page").hidden = byId("nav").hidden = false;
  showAlerts();
  showHeadline();
  showJobs();
  showQueues();
  showAccounts();
  showWhatIfs();
  showFindings();
  showModels();
  showTeam();
  showThreads();
  showSessions();
  openAddress();
}

addEventListener("resize", () => byId("page").hidden || showMoment());

if (isLive) {
  startConsole();
  addEventListener("hashchange", () => location.hash.startsWith("#token=") && startConsole());
} else {
  if (data.imported) {
    // A transcript is read for what was done, more than for who talked to whom.
    byId("threads").after(byId("team"));
    byId("threads-link").after(byId("team-link"));
  }
  showAll(data);
}
