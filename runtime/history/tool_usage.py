"""What each tool cost: a model call is shared equally among the tools that it asked for."""

from collections import defaultdict
from itertools import chain

from attrs import Factory, define

from callboard.actors import events as ev
from callboard.actors.model_call import TOKEN_KINDS
from callboard.actors.plain_json import Json
from callboard.actors.usage import UsageRow

from .tool_twins import bare_name


@define
class ToolCounts:
    calls: int = 0
    failed: int | None = None  # None until a call says whether it did
    result_size: int | None = None  # in characters

    def add(self, other: "ToolCounts") -> None:
        self.calls += other.calls
        if other.failed is not None:
            self.failed = (self.failed or 0) + other.failed
        if other.result_size is not None:
            self.result_size = (self.result_size or 0) + other.result_size

    def fields(self) -> Json:
        return {"calls": self.calls, "failed": self.failed, "result_size": self.result_size}


@define
class ToolUsage:
    """Of one log. Show it each event, and then call `finish`."""

    rows: dict[str, UsageRow] = Factory(lambda: defaultdict(UsageRow))
    counts: dict[str, ToolCounts] = Factory(lambda: defaultdict(ToolCounts))
    # By alias and thread: the latest model call, and the tools that it asked for.
    _latest: dict[tuple[str, str | None], tuple[ev.Charged, list[str]]] = Factory(dict)
    # By alias and bare name: each execution that no note has told of, and whether it failed.
    _executed: dict[tuple[str, str], list[tuple[str, bool]]] = Factory(lambda: defaultdict(list))

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.Charged):
            if earlier := self._latest.get(key := (event.alias, event.thread)):
                self._share(*earlier)
            self._latest[key] = event, []
        elif isinstance(event, ev.Noted) and event.kind == "tool":
            self._note(event)
        elif isinstance(event, ev.Executed):
            self._executed[event.alias, bare_name(event.tool)].append((event.tool, event.failed))

    def finish(self) -> None:
        for charge, names in self._latest.values():
            self._share(charge, names)
        for name, failed in chain(*self._executed.values()):
            self.counts[name].add(ToolCounts(1, int(failed)))
        for name in self.counts:
            self.rows.setdefault(name, UsageRow())

    def _note(self, event: ev.Noted) -> None:
        name, counts = event.text.partition(":")[0], ToolCounts(1)  # all that an older log has
        if tool := event.tool:
            failed = None if tool.failed is None else int(tool.failed)
            name, counts = tool.name, ToolCounts(1, failed, tool.result_size)
        self.counts[name].add(counts)
        if self._executed and (twins := self._executed.get((event.alias, bare_name(name)))):
            twins.pop()
        if latest := self._latest.get((event.alias, event.thread)):
            latest[1].append(name)

    def _share(self, charge: ev.Charged, names: list[str]) -> None:
        whole = UsageRow()
        whole.charge(charge.tokens, charge.cost, charge.call, charge.unpriced)
        for rank, name in enumerate(names):
            self.rows[name].add(whole if len(names) == 1 else _part(whole, rank, len(names)))


def _part(whole: UsageRow, rank: int, count: int) -> UsageRow:
    def share(amount: int) -> int:
        return amount // count + (rank < amount % count)

    part = UsageRow()
    for name in ("nanos", "unpriced", *TOKEN_KINDS):
        setattr(part, name, share(getattr(whole, name)))
    part.tokens = sum(getattr(part, kind) for kind in TOKEN_KINDS)
    part.tokens += share(whole.tokens - sum(getattr(whole, kind) for kind in TOKEN_KINDS))
    return part
