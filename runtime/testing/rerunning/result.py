"""How a rerun went."""

import json
from typing import Any

from attrs import asdict, frozen

from callboard.actors.jobs import JobState
from callboard.actors.messages import Message
from callboard.actors.usage import JobStatus
from callboard.core.base.terminal import safe

from .recording import Action

_MOST_SHOWN = 10
_MOST_CHARACTERS = 300
_VERBS = {
    "send": "sends to",
    "ask": "asks",
    "ask_all": "asks all of",
    "start": "starts a job at",
    "relay": "relays",
    "once": "calls once",
    "return": "returns nothing",
    "reply": "replies",
    "fail": "fails:",
    "halt": "is halted",
    "retry_later": "raises RetryLater",
    "approval": "waits for approval",
    "wait": "is still at work",
    "job": "the job is",
}


@frozen(kw_only=True, repr=False)
class Difference:
    """What `alias` did with the message `id`, in the log and now. `None` is nothing."""

    alias: str
    id: str
    job: str | None
    recorded: str | None
    actual: str | None
    traceback: str | None = None

    def __repr__(self) -> str:
        lines = [
            f"{self.alias}, handling {self.id}" + (f" of job {self.job}:" if self.job else ":"),
            f"  recorded: {self.recorded or 'nothing'}",
            f"  now:      {self.actual or 'nothing'}",
            *(f"    {line}" for line in (self.traceback or "").splitlines()),
        ]
        return "\n".join(map(safe, lines))


def described(action: Action | None, other: Action | None) -> str | None:
    """A long text is cut to the part where it first differs from the other's."""
    if action is None:
        return None
    body = _cut(action.body, other.body if other else "")
    options = _cut(action.options, other.options if other else "")
    has_body = action.body or action.kind == "reply"
    quoted = body if action.kind == "fail" else json.dumps(body, ensure_ascii=False)
    parts = (
        _VERBS[action.kind],
        action.to,
        quoted if has_body else "",
        "" if options == "{}" else f"with {options}",
    )
    return " ".join(filter(None, parts))


def _cut(text: str, other: str) -> str:
    if len(text) <= _MOST_CHARACTERS:
        return text
    pairs = enumerate(zip(text, other, strict=False))
    same = next((index for index, (a, b) in pairs if a != b), min(len(text), len(other)))
    start = 0 if text == other else max(0, same - _MOST_CHARACTERS // 3)
    end = start + _MOST_CHARACTERS
    return "..." * bool(start) + text[start:end] + "..." * (end < len(text))


@frozen(kw_only=True, repr=False)
class RerunResult:
    """`sends` has all that the rerun handlers sent or replied, and `calls` counts their runs.

    `job`, `state`, `answer` and `stream` are about the job that was asked for, or the only one.
    """

    differences: list[Difference]
    notes: list[str]
    calls: int
    sends: list[Message]
    job: str | None
    jobs: dict[str, JobStatus]
    answers: dict[str, Message]
    stream: str = ""  # its text

    @property
    def ok(self) -> bool:
        return not self.differences

    @property
    def state(self) -> JobState | None:
        status = self.jobs.get(self.job or "")
        return JobState(status.state) if status else None

    @property
    def answer(self) -> Message | None:
        return self.answers.get(self.job or "")

    def __repr__(self) -> str:
        count, hidden = len(self.differences), len(self.differences) - _MOST_SHOWN
        lines = list(map(repr, self.differences[:_MOST_SHOWN]))
        lines += [f"and {hidden} more"] if hidden > 0 else []
        lines += [safe(f"note: {note}") for note in self.notes[:_MOST_SHOWN]]
        if status := self.jobs.get(self.job or ""):
            answer = self.answer and json.dumps(_cut(self.answer.body, ""), ensure_ascii=False)
            lines.append(safe(f"job {self.job} is {status.state}: {answer or status.detail}"))
        found = f"{count or 'no'} difference{'s' * (count != 1)}"
        return "\n".join([f"{found} in {self.calls} handler call{'s' * (self.calls != 1)}", *lines])

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "differences": [asdict(each) for each in self.differences],
            "notes": self.notes,
            "calls": self.calls,
            "job": self.job,
            "state": self.state,
            "answer": self.answer and asdict(self.answer),
            "stream": self.stream,
            "jobs": {id: asdict(status) for id, status in self.jobs.items()},
            "answers": {id: asdict(answer) for id, answer in self.answers.items()},
            "sends": [asdict(each) for each in self.sends],
        }
