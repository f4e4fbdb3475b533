"""Puts each tool call together with its result, which a file has further on, or not at all."""

from collections.abc import Iterable, Iterator

from callboard.actors.tool_call import ToolCall

from .chat_fields import parsed
from .entries import Conversation, Entry, Message, Skipped, Spent, ToolAnswered, ToolAsked, ToolUsed

_NO_ANSWER = ToolAnswered()


def paired(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A call is taken to have no result once its speaker's next reply begins."""
    waiting: list[ToolAsked] = []
    has_calls = False
    for entry in entries:
        if isinstance(entry, ToolAsked):
            waiting.append(entry)
            continue
        if isinstance(entry, ToolAnswered):
            fits = (n for n, each in enumerate(waiting) if entry.id in ("", each.id) or not each.id)
            place = next(fits, None)
            if place is None:
                yield Skipped("results of no known tool call")
            else:
                yield _used(waiting.pop(place), entry)
            continue
        has_calls = has_calls or isinstance(entry, Spent)
        if waiting:
            yield from (_used(each) for each in waiting if _ends(entry, each, has_calls))
            waiting = [each for each in waiting if not _ends(entry, each, has_calls)]
        yield entry
    yield from map(_used, waiting)


def _ends(entry: Entry, asked: ToolAsked, has_calls: bool) -> bool:
    if isinstance(entry, Message):
        return entry.sender == asked.speaker and not has_calls
    if isinstance(entry, Spent):
        return entry.speaker == asked.speaker
    return isinstance(entry, Conversation)


def _used(asked: ToolAsked, answer: ToolAnswered = _NO_ANSWER) -> ToolUsed:
    tool = ToolCall.of(
        asked.name or "unnamed",
        parsed(asked.arguments),
        id=asked.id,
        failed=answer.failed,
        result=answer.result,
    )
    return ToolUsed(speaker=asked.speaker, tool=tool, at=answer.at or asked.at)
