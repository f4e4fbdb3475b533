// The timeline's two axes. Each has a column between one stop and the next, and turns a stop into
// a frame (`moveTo`) and back (`stopOf`).

const TICKS = 5;
// The stops of a quiet stretch all show one frame, so the frame alone cannot place the scrubber.
let scrubbedSeconds = 0;

const chosenAxis = () => (data.timed && byId("axis").value === "time" ? timeAxis() : stepAxis());

function stepAxis() {
  const { frames } = data.timeline;
  const growth = (name) =>
    frames.slice(1).map(({ totals }, before) => totals[name] - frames[before].totals[name]);
  return {
    turns: growth("turns"),
    refusals: growth("refusals"),
    moveTo: (stop) => stop,
    stopOf: (place) => place,
  };
}

function timeAxis() {
  const { frames, intervals } = data.timeline;
  const { seconds, turns, refusals } = intervals;
  // The first stop at which a frame has ended. The first frame is the board before any command.
  const firstStop = (place) => {
    const elapsed = Math.trunc(1000 * Math.max(0, frames[place].at - data.began));
    return place && Math.min(turns.length, 1 + Math.floor(elapsed / Math.round(1000 * seconds)));
  };
  const frameAt = (stop) => frames.findLastIndex((_, place) => firstStop(place) <= stop);
  return {
    turns,
    refusals,
    scale: timeScale(intervals),
    moveTo(stop) {
      scrubbedSeconds = stop * seconds;
      return frameAt(stop);
    },
    stopOf(place) {
      if (chosen.step === null) return turns.length;
      const stop = Math.round(scrubbedSeconds / seconds);
      return frameAt(stop) === place ? stop : firstStop(place);
    },
  };
}

function timeScale({ seconds, turns, sends, refusals }) {
  const timeAt = (stop) => when(data.began + stop * seconds);
  const ticks = Array.from({ length: TICKS }, (_, n) => timeAt((n * turns.length) / (TICKS - 1)));
  // Mail that is refused or held costs no turn, and is a burst all the same.
  const activity = turns.map((count, place) => Math.max(count, sends[place]) + refusals[place]);
  const peak = activity.indexOf(largest(activity));
  const figures = [
    counted(turns[peak], "turn"),
    counted(sends[peak], "send"),
    refusals[peak] && counted(refusals[peak], "refusal"),
  ];
  return [
    h(
      "p.ticks",
      ticks.map((tick) => h("span", tick)),
    ),
    h(
      "p",
      `A column is ${duration(seconds)}. `,
      activity[peak] > 0 && [
        button("button.link", "toStop", { stop: peak + 1 }, `Busiest at ${timeAt(peak)}`),
        `: ${figures.filter(Boolean).join(", ")}.`,
      ],
    ),
  ];
}
