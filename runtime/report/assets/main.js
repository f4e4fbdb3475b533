// Starts the page, as a report if it came with its data and as the console if not.

function showAll(update) {
  adopt(update);
  byId("page").hidden = byId("nav").hidden = false;
  showAlerts();
  showHeadline();
  showJobs();
  showQueues();
  showWhatIfs();
  showFindings();
  showModels();
  showTeam();
  showThreads();
  showSessions();
  openAddress();
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-do]");
  // By the second click of a double click, the next message may have moved under the pointer.
  const isRepeat = event.detail > 1 && target?.closest("#queues, .controls");
  if (target && !isRepeat) actions[target.dataset.do]({ ...target.dataset });
});

addEventListener("resize", () => byId("page").hidden || showMoment());

if (isLive) {
  startConsole();
  addEventListener("hashchange", () => location.hash.startsWith("#token=") && startConsole());
} else {
  showAll(data);
}
