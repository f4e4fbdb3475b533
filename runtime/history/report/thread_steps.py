"""What was done between one thread's messages: model calls, tool calls and other notes."""

from collections import deque
from json import dumps
from typing import Any

from callboard.actors import events as ev
from callboard.actors.model_call import TOKEN_KINDS
from callboard.actors.plain_json import Json
from callboard.history.tool_twins import bare_name

from .visible import visible

_STEP_WEIGHT = 180  # characters of JSON, besides its texts
_TEXTS = ("name", "text", "error")
_LONGEST_NAME = 200
_OPENING = 10  # steps that stay before a gap
_MOST_UNPAIRED = 50


class ThreadSteps:
    def __init__(self) -> None:
        self.items: list[Json] = []
        self.weight = 0
        self._whole_from = 0  # the texts before this place have been cut already
        self._unpaired: deque[tuple[type, Json]] | None = None

    def add(self, event: ev.Charged | ev.Noted | ev.Executed, step: int, longest: int) -> None:
        fields = {"step": step, "at": event.at, "by": event.alias, "job": event.job}
        item = {k: v for k, v in (fields | _fields_of(event)).items() if v not in (None, "")}
        _cut(item, longest)
        if item["kind"] == "call" and self._unpaired:
            # A program may be charged between a tool's run and its note, but not the other way.
            waiting = (
                p for p in self._unpaired if p[0] is ev.Executed or p[1]["by"] != event.alias
            )
            self._unpaired = deque(waiting, _MOST_UNPAIRED)
        if isinstance(event, ev.Noted) and event.tool:
            self._drop_start(item, event.text)
        has_ended = item["kind"] == "tool" and "started" not in item
        if not (has_ended and self._join_twin(item, type(event))):
            self.items.append(item)
            self.weight += _weight_of(item)

    def cut_arguments(self, longest: int) -> None:
        for item in self.items[self._whole_from :]:
            if item["kind"] == "tool":
                self.weight -= _cut(item, longest)
        self._whole_from = len(self.items)

    def fit(self, room: int) -> None:
        """Keep the first few and the latest. One gap adds up all that went between them."""
        end = _OPENING
        while self.weight > room and end < len(self.items) - 1:
            self.weight -= _weight_of(self.items[end])
            end += 1
        if end > _OPENING:
            self.items[_OPENING:end] = [_gap_for(self.items[_OPENING:end])]
            self.weight += _STEP_WEIGHT
            self._whole_from, self._unpaired = 0, None

    def _drop_start(self, tool: Json, summary: str) -> None:
        """A run agent's tool call is noted as it starts too, which stays if it never ends."""
        recent = range(max(0, len(self.items) - _MOST_UNPAIRED), len(self.items))
        starts = [
            n for n in recent if "started" in self.items[n] and _is_same_tool(tool, self.items[n])
        ]
        if starts:
            text = summary.partition(": ")[2]
            place = next(
                (n for n in reversed(starts) if self.items[n].get("text") == text), starts[-1]
            )
            self.weight -= _weight_of(self.items.pop(place))
            self._whole_from = min(self._whole_from, place)

    def _join_twin(self, tool: Json, source: type) -> bool:
        """A view's tool is logged as it is executed, and noted by the model's turn as well."""
        if self._unpaired is None:
            self._unpaired = deque(maxlen=_MOST_UNPAIRED)
        for place, (other_source, twin) in enumerate(self._unpaired):
            if other_source is not source and _is_same_tool(tool, twin):
                del self._unpaired[place]
                before, failed = _weight_of(twin), tool.get("failed") or twin.get("failed")
                twin |= tool if source is ev.Noted else tool | twin
                twin |= {"failed": True} if failed else {}
                self.weight += _weight_of(twin) - before
                return True
        self._unpaired.append((source, tool))
        return False


def _gap_for(items: list[Json]) -> Json:
    """They may start with an earlier gap."""
    gap = {"kind": "gap", "step": items[0]["step"], "job": items[0].get("job")}
    for item in items:
        own = {
            "count": 1,
            "calls": item["kind"] == "call",
            "tools": item["kind"] == "tool",
            "failures": item.get("failed", False),
            "cost": 0,
        }
        for name, value in own.items():
            gap[name] = gap.get(name, 0) + item.get(name, value)
    return gap


def _fields_of(event: ev.Charged | ev.Noted | ev.Executed) -> Json:
    if isinstance(event, ev.Charged):
        split = {kind: getattr(event.call, kind, 0) or None for kind in TOKEN_KINDS}
        return split | {
            "kind": "call",
            "name": (event.model or "")[:_LONGEST_NAME],
            "tokens": event.tokens,
            "cost": event.cost,
            "unpriced": event.unpriced or None,
        }
    if isinstance(event, ev.Executed):
        arguments = event.values.get("args") if isinstance(event.values, dict) else None
        return _tool(event.tool, arguments, event.failed, event.reason or "")
    if tool := event.tool:
        size = {"size": tool.result_size}
        return _tool(tool.name, tool.arguments, tool.failed, tool.error) | size
    if event.kind in ("tool", "tool_start"):  # with only its summary
        name, _, arguments = event.text.partition(": ")
        return _tool(name, arguments, None, "") | {"started": event.kind == "tool_start" or None}
    return {"kind": "note", "name": event.kind[:_LONGEST_NAME], "text": event.text}


def _tool(name: str, arguments: Any, failed: bool | None, error: str) -> Json:
    return {
        "kind": "tool",
        "name": visible(name[:_LONGEST_NAME]),
        "text": visible(_arguments_text(arguments)),
        "failed": failed,
        "error": visible(error),
    }


def _arguments_text(arguments: Any) -> str:
    """A line for each. One with several lines is indented, so it cannot pass for more arguments."""
    if not isinstance(arguments, dict):
        return "" if arguments is None else _as_text(arguments)
    texts = ((name, _as_text(value)) for name, value in arguments.items())
    lines = (name + (":\n" if "\n" in text else ": ") + text for name, text in texts)
    return "\n".join(line.replace("\n", "\n  ") for line in lines)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) and value else dumps(value, ensure_ascii=False)


def _is_same_tool(one: Json, other: Json) -> bool:
    names = {bare_name(each.get("name", "")) for each in (one, other)}
    return one["by"] == other["by"] and len(names) == 1


def _cut(item: Json, longest: int) -> int:
    """It gives the number of characters that went."""
    if (excess := len(item.get("text", "")) - longest) <= 0:
        return 0
    item["text"], item["cut"] = item["text"][:longest], item.get("cut", 0) + excess
    return excess


def _weight_of(item: Json) -> int:
    return _STEP_WEIGHT + sum(len(item.get(name, "")) for name in _TEXTS)
