"""How a run of a scenario went."""

import json
from collections.abc import Iterator
from typing import Any

from attrs import asdict, field, frozen

from callboard.actors.messages import Message
from callboard.actors.usage import Usage
from callboard.core.base.terminal import safe
from callboard.history.describe import LogLine


@frozen(kw_only=True)
class Failure:
    """An expectation that was not met or, with a `problem`, a step that could not be done.

    `traceback` has what real handlers raised since the failure before, or where one blocked.
    """

    where: str
    line: int | None
    expected: Any = None
    actual: Any = None
    problem: str | None = None
    traceback: str | None = None

    def __str__(self) -> str:
        expected, actual = (json.dumps(v, ensure_ascii=False) for v in (self.expected, self.actual))
        summary = f"{self.where}: {self.problem or f'expected {expected}, actual {actual}'}"
        return "\n".join(map(safe, [summary, *(self.traceback or "").splitlines()]))


@frozen(kw_only=True)
class ScenarioResult:
    """`heard` has all that entered each session's mailbox. `checked` counts the expectations.

    `raised` has the exceptions of real handlers, by alias, whether or not they were expected.
    """

    failures: list[Failure]
    checked: int
    usage: Usage = field(repr=False)
    heard: dict[str, list[Message]] = field(repr=False)
    entries: list[LogLine] = field(repr=False)
    raised: dict[str, list[BaseException]] = field(factory=dict, repr=False)
    endless: bool = field(default=False, repr=False)

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def transcript(self) -> str:
        return "\n".join(self.lines())

    def lines(self, *, routine: bool = False) -> Iterator[str]:
        """The transcript, with virtual seconds. `routine` adds reads, handler starts and acks."""
        times = [f"{round(entry.at - self.entries[0].at, 3):.15g}s" for entry in self.entries]
        width = max(map(len, times))
        for time, entry in zip(times, self.entries, strict=True):
            if routine or not entry.routine:
                yield f"{time:>{width}}  {entry}"

    def to_json(self, *, routine: bool = False) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "turns": self.usage.turns,
            "checked": self.checked,
            "failures": [asdict(failure) | {"text": str(failure)} for failure in self.failures],
            "usage": asdict(self.usage),
            "transcript": [each.to_json() for each in self.entries if routine or not each.routine],
        }
