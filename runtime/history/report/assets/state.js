// What the page knows, and what its reader has chosen.

const ABSENT = 0;
const ONLINE = 2;
const THREADS_A_PAGE = 50;

let data = JSON.parse(byId("data").textContent);
const isLive = data === null;
const known = { threads: new Map(), messages: new Map(), sessions: new Map() };

const chosen = {
  step: null, // null is the end, which moves on as a live board does
  thread: null, // { id, scope }
  filters: {}, // of threads
  order: null, // null is the page's usual one
  session: null,
  threadsShown: THREADS_A_PAGE,
};

/** In a live update, a thread that has not changed is only its key. */
function adopt(update) {
  data = update;
  data.threads = data.threads.map((thread) => known.threads.get(thread) ?? thread);
  known.threads = new Map(data.threads.map((thread) => [thread.key, thread]));
  known.sessions = new Map(data.sessions.map((session) => [session.alias, session]));
  data.groups.sort((a, b) => byName(a.name, b.name));
  for (const group of data.groups) group.members.sort(byName);
  known.messages = new Map(
    data.threads.flatMap(({ scope, messages }) => messages.map((m) => [`${scope}:${m.id}`, m])),
  );
}

function chosenFrame() {
  const { frames } = data.timeline;
  const place = chosen.step === null ? -1 : frames.findIndex(({ step }) => step >= chosen.step);
  return place < 0 ? frames.length - 1 : place;
}

/** The board at the end of one frame: the traffic until then, and each session's mailbox. */
function boardAt(place) {
  const { frames, edges } = data.timeline;
  const traffic = edges.map(() => 0);
  const rows = [];
  for (const frame of frames.slice(0, place + 1)) {
    for (const [edge, count] of frame.traffic) traffic[edge] += count;
    for (const row of frame.levels) rows[row[0]] = row;
  }
  const levels = new Map(
    data.sessions.map(({ alias }, index) => {
      const [, presence = ABSENT, waiting = 0, held = 0, turns = 0, next] = rows[index] ?? [];
      return [alias, { presence, waiting, held, turns, next }];
    }),
  );
  return { frame: frames[place], traffic, levels };
}
