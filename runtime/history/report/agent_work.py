"""The latest turns, tool calls and other notes of the agents that callboard runs."""

from collections import OrderedDict, deque

from attrs import Factory, define

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.plain_json import Json
from callboard.actors.usage import trim

from .size_limits import SizeLimits
from .sources import Source

_MOST_AGENTS = 2_000
_LONGEST_TEXT = 300


@define
class _Work:
    entries: deque[tuple[float, str, str, str | None, bool]]  # time, kind, text, thread, failed
    counts: dict[str, int] = Factory(dict)  # by kind
    notes_starts: bool = False

    def mark_failed(self, text: str, thread: str | None) -> None:
        """The latest tool call that was listed with this text."""
        for place in reversed(range(len(self.entries))):
            at, *entry = self.entries[place]
            if entry == ["tool", text, thread, False]:
                self.entries[place] = at, "tool", text, thread, True
                return


class AgentWork:
    def __init__(self, limits: SizeLimits) -> None:
        self._limits = limits
        self._work: OrderedDict[str, _Work] = OrderedDict()

    def note(self, source: Source, record: Record) -> None:
        for event in record.events:
            if isinstance(event, ev.Noted):
                thread = event.thread and f"{source.scope}:{event.thread}"
                # A run agent's tool call is listed as it starts, and not again as it ends.
                work, failed = self._work.get(event.alias), bool(event.tool and event.tool.failed)
                if event.kind == "tool_start":
                    self._add(event.alias, record.at, "tool", event.text, thread)
                    self._work[event.alias].notes_starts = True
                elif not (event.tool and work and work.notes_starts):
                    self._add(event.alias, record.at, event.kind, event.text, thread, failed=failed)
                elif failed:
                    work.mark_failed(_cut(event.text), thread)
            elif isinstance(event, ev.Started):
                thread = source.view.lineage(event.alias, event.id).thread
                self._add(event.alias, record.at, "turn", event.id, f"{source.scope}:{thread}")

    def to_json(self, aliases: list[str]) -> dict[str, Json]:
        """Every handler has turns, but only a run agent has notes."""
        found = {a: w for a in aliases if (w := self._work.get(a)) and w.counts.keys() - {"turn"}}
        each = max(1, self._limits.work_entries // max(1, len(found)))
        return {
            alias: {"counts": work.counts, "entries": list(work.entries)[-each:]}
            for alias, work in found.items()
        }

    def _add(
        self,
        alias: str,
        at: float,
        kind: str,
        text: str,
        thread: str | None,
        *,
        failed: bool = False,
    ) -> None:
        if (work := self._work.get(alias)) is None:
            work = self._work[alias] = _Work(deque(maxlen=self._limits.agent_work_entries))
            trim(self._work, _MOST_AGENTS)
        self._work.move_to_end(alias)
        work.entries.append((at, kind, _cut(text), thread, failed))
        work.counts[kind] = work.counts.get(kind, 0) + 1


def _cut(text: str) -> str:
    return f"{text[: _LONGEST_TEXT - 1]}…" if len(text) > _LONGEST_TEXT else text
