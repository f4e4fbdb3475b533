"""A view's tool that a model calls is logged twice: as `Executed`, and then as the turn's note."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from .describe import LogLine

_MOST_LINES_APART = 200


def bare_name(tool: str) -> str:
    """A program puts its server's name first, and a provider allows few signs in a name."""
    return re.sub(r"\W", "_", tool.rpartition("__")[2])


def without_twins(lines: Iterable[tuple[LogLine, int]]) -> Iterator[tuple[LogLine, int]]:
    """Leaves out each execution that a note tells of. A line comes with the number of its log."""
    held: deque[tuple[LogLine, int]] = deque()  # from the earliest execution with no note yet
    for line, log in lines:
        if held and line.kind == "activity" and (tool := line.facts.get("tool")):
            key = log, line.alias, line.job, bare_name(tool["name"])
            twins = [n for n, each in enumerate(held) if _execution_key(*each) == key]
            if twins:
                del held[twins[-1]]
        held.append((line, log))
        while held and (held[0][0].kind != "execution" or len(held) > _MOST_LINES_APART):
            yield held.popleft()
    yield from held


def _execution_key(line: LogLine, log: int) -> tuple[object, ...] | None:
    if line.kind != "execution":
        return None
    return log, line.alias, line.job, bare_name(line.facts["tool"])
