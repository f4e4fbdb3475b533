"""The log as frames to scrub through. Each frame is exact, and a longer log has wider ones."""

from collections import Counter
from collections.abc import Sequence

from attrs import Factory, define

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.messages import CALLBOARD, OPERATOR
from callboard.actors.outcomes import IN_MAILBOX
from callboard.actors.plain_json import Json
from callboard.history.describe import is_between_nodes, lines_of
from callboard.history.written_names import as_written

from .size_limits import SizeLimits
from .sources import Source, summed
from .time_axis import TimeAxis

_ABSENT, _OFFLINE, _ONLINE = range(3)
_FEWEST_FRAMES = 16
_LONGEST_CAPTION = 300
_Level = tuple[int, int, int, int, str | None]  # presence, waiting, held, turns, next message


@define
class _Frame:
    step: int  # its last
    at: float
    caption: str = ""
    totals: Json = Factory(dict)
    traffic: Counter[tuple[str, str]] = Factory(Counter)  # within this frame
    levels: dict[str, _Level] = Factory(dict)  # at its end, of the sessions that changed

    def merge(self, later: "_Frame") -> None:
        self.step, self.at, self.totals, self.caption = later.step, later.at, later.totals, ""
        self.traffic.update(later.traffic)
        self.levels.update(later.levels)


class Timeline:
    def __init__(self, sources: Sequence[Source], limits: SizeLimits) -> None:
        self._sources = sources
        self._limits = limits
        self.width = 1  # steps in a frame
        self._frames = [_Frame(0, max(source.view.at for source in sources))]
        self._cells = 0
        self._changed = {alias for s in sources for alias in s.view.aliases()}
        self._ends = 0
        self._time_axis = TimeAxis(sources, limits.intervals)

    def advance(self, step: int, at: float) -> None:
        """Call before a step's record is applied, while the boards still show the one before."""
        self._time_axis.advance(at)
        if step <= self._ends:
            return
        self._measure()
        frames, last = self._frames, self._frames[-1]
        self._cells += len(last.traffic) + len(last.levels)
        too_heavy = self._cells > self._limits.frame_cells and len(frames) > _FEWEST_FRAMES
        if len(frames) > self._limits.frames or too_heavy:
            self._halve()
        self._frames.append(_Frame(step, last.at))
        self._ends = step + self.width - 1

    def note(self, source: Source, record: Record, step: int) -> None:
        frame = self._frames[-1]
        frame.step, frame.at = step, record.at
        if self.width == 1:
            lines = (as_written(line, source.history.names) for line in lines_of(record))
            frame.caption = next((line.text[:_LONGEST_CAPTION] for line in lines), "")
        for event in record.events:
            self._changed.add(event.alias)
            if isinstance(event, ev.Verdict):
                if event.delivery.status in IN_MAILBOX:
                    frame.traffic[event.letter.message.sender, event.alias] += 1
            elif isinstance(event, ev.JobAnswered):
                # One that leaves for another node is counted there, or when it is settled.
                if not any(_forwards(other, event.message.id) for other in record.events):
                    frame.traffic[event.message.sender, event.alias] += 1
            elif isinstance(event, ev.Settled) and not is_between_nodes(event):
                if all(source.node != event.node for source in self._sources):
                    taken = (d.alias for d in event.deliveries if d.status in IN_MAILBOX)
                    frame.traffic.update((event.alias, alias) for alias in taken)
            elif isinstance(event, ev.Stopped | ev.Restarted):
                self._changed.update(*(s.view.aliases() for s in self._sources))

    def to_json(self, aliases: Sequence[str]) -> Json:
        """Sessions and edges are given by their places in `aliases` and `edges`."""
        self._measure()
        places = {alias: place for place, alias in enumerate(aliases)}
        traffic: Counter[tuple[str, str]] = Counter()
        for frame in self._frames:
            traffic.update(frame.traffic)
        known = [pair for pair, _ in traffic.most_common() if all(a in places for a in pair)]
        edges = {pair: place for place, pair in enumerate(known[: self._limits.edges])}
        frames = [
            {
                "step": frame.step,
                "at": frame.at,
                "caption": frame.caption,
                "totals": frame.totals,
                "traffic": [(edges[pair], n) for pair, n in frame.traffic.items() if pair in edges],
                "levels": [(places[a], *level) for a, level in frame.levels.items() if a in places],
            }
            for frame in self._frames
        ]
        return {
            "edges": [(places[sender], places[recipient]) for sender, recipient in edges],
            "edge_count": len(known),
            "frames": frames,
            "intervals": self._time_axis.to_json(),
        }

    def _measure(self) -> None:
        frame = self._frames[-1]
        totals = summed(source.usage.total for source in self._sources)
        frame.totals = {name: totals[name] for name in ("turns", "tokens", "cost")}
        frame.totals["refusals"] = sum(totals["refusals"].values())
        for alias in sorted(self._changed - {CALLBOARD}):
            frame.levels[alias] = self._level(alias)
        self._changed.clear()

    def _level(self, alias: str) -> _Level:
        presence, waiting, held, turns = _ONLINE if alias == OPERATOR else _ABSENT, 0, 0, 0
        upcoming = None
        is_local = any(alias in source.view.aliases(local=True) for source in self._sources)
        for source in self._sources:
            session, member = source.view.session(alias), source.view.peer(alias)
            if member and (session or not is_local):
                presence = max(presence, _ONLINE if member.online else _OFFLINE)
            if session:
                waiting, held = waiting + session.waiting, held + session.held
                for first in source.view.mail(alias, most=1):
                    upcoming = f"{source.scope}:{first.letter.message.id}"
            if row := source.usage.sessions.get(alias):
                turns += row.turns
        return presence, waiting, held, turns, upcoming

    def _halve(self) -> None:
        start, *rest = self._frames
        for earlier, later in zip(rest[::2], rest[1::2], strict=False):
            earlier.merge(later)
        self._frames = [start, *rest[::2]]
        self._cells = sum(len(frame.traffic) + len(frame.levels) for frame in self._frames)
        self.width *= 2


def _forwards(event: ev.Event, id: str) -> bool:
    return isinstance(event, ev.Forwarded) and event.message.id == id
