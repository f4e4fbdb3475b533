// The scrubber, and all that follows it: the graph, the mailboxes and the running totals.

const PLAY_MILLISECONDS = 20_000;
let player = null;

function showTeam() {
  const groups = data.groups.map(({ name, topology }) => [name, `${nameOf(`#${name}`)} (${topology})`]);
  showOptions(byId("graph-group"), [["", "All groups"], ...groups]);
  byId("graph-group").hidden = groups.length < 2;
  byId("axis").hidden = !data.timed;
  byId("timeline").hidden = byId("mailboxes").hidden = !data.sessions.length;
  showMoment();
}

function showMoment() {
  const { frames } = data.timeline;
  const place = chosenFrame();
  const board = boardAt(place);
  const { step, at, totals, caption } = board.frame;
  const position = step
    ? dotted(
        when(at),
        `command ${number(data.pruned + step)} of ${number(data.pruned + data.step)}`,
      )
    : "The start";
  const stride = step - (frames[place - 1]?.step ?? 0);
  const axis = chosenAxis();
  const stop = axis.stopOf(place);
  Object.assign(byId("scrub"), { max: axis.turns.length, value: stop, ariaValueText: position });
  showGraph(board);
  showMailboxes(board);
  showActivity(axis, stop);
  show(byId("scale"), axis.scale);
  show(
    byId("moment"),
    h(
      "p",
      h("b", { id: "so-far" }, spent(totals)),
      h("span.muted", dotted(totals.refusals && counted(totals.refusals, "refusal"), position)),
      chosen.step !== null &&
        button("button.link", "toEnd", {}, isLive ? "Back to now" : "To the end"),
    ),
    h(
      "p.caption",
      { title: caption },
      caption || (stride > 1 && `This stop covers ${number(stride)} commands.`),
    ),
  );
}

/** A column for each stop: the turns spent in it, and a mark if it had refusals. */
function showActivity({ turns, refusals }, stop) {
  const most = largest(turns) || 1;
  const columns = (heights, from, to) =>
    heights
      .map((height, x) =>
        height && x >= from && x < to ? `M${x + 0.1} 30h0.8v${-height}h-0.8z` : "",
      )
      .join("");
  const heights = turns.map((count) => count && 3 + (27 * count) / most);
  show(
    byId("activity"),
    svg(
      "svg",
      { viewBox: `0 0 ${turns.length || 1} 30`, preserveAspectRatio: "none", role: "img" },
      svg("title", "Turns spent at each stop. Red marks refusals."),
      svg("path.past", { d: columns(heights, 0, stop) }),
      svg("path.future", { d: columns(heights, stop, turns.length) }),
      svg("path.refused", {
        d: columns(
          refusals.map((count) => count && 3),
          0,
          turns.length,
        ),
      }),
    ),
  );
}

function showMailboxes({ levels }) {
  const members = data.groups.find(({ name }) => name === byId("graph-group").value)?.members;
  const rows = (members ?? [...levels.keys()].sort(byName)).map((alias) => {
    const { presence, waiting, held, turns, next } = levels.get(alias);
    const message = known.messages.get(next);
    return h(
      "tr",
      { "data-key": alias, class: presence === ABSENT && "absent" },
      h(
        "th",
        { scope: "row" },
        h("div.clip", nameOf(alias)),
        h("div.clip.next", message && `${nameOf(message.from)}: ${clipped(message.body, 80)}`),
      ),
      h("td.waiting", { class: !waiting && "zero" }, number(waiting)),
      h("td", { class: held ? "warn" : "zero" }, number(held)),
      h("td", { class: !turns && "zero" }, number(turns)),
    );
  });
  show(
    byId("mailboxes"),
    h("table", headings("Mailbox", "Waiting", "Held", "Turns"), h("tbody", rows)),
  );
}

function goTo(stop) {
  const { frames } = data.timeline;
  const place = chosenAxis().moveTo(stop);
  chosen.step = place < frames.length - 1 ? frames[place].step : null;
  if (chosen.step === null) stopPlaying();
  showMoment();
  showThread();
}

function stopPlaying() {
  clearInterval(player);
  player = null;
  byId("play").textContent = "Play";
}

actions.play = () => {
  if (player) return stopPlaying();
  const interval = Math.min(600, Math.max(60, PLAY_MILLISECONDS / chosenAxis().turns.length));
  player = setInterval(() => goTo(chosenAxis().stopOf(chosenFrame()) + 1), interval);
  byId("play").textContent = "Pause";
  if (chosen.step === null) goTo(0);
};

actions.toEnd = () => {
  goTo(Infinity);
  byId("scrub").focus();
};

actions.toStop = ({ stop }) => {
  stopPlaying();
  goTo(Number(stop));
};

byId("axis").addEventListener("input", showMoment);
byId("scrub").addEventListener("input", ({ target }) => {
  stopPlaying();
  goTo(Number(target.value));
});
byId("graph-group").addEventListener("input", showMoment);
