"""The asks and jobs that were answered in the record, and whether they still are."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from attrs import Factory, define, evolve

from callboard.actors import events as ev
from callboard.actors.messages import Letter, Message

from ..result import MOST_LISTED, LostAnswer
from .delivery_diff import EXCERPT, WINDOW, stem_of
from .event_queries import Events, verdicts

_Key = tuple[str, str]  # the command that asked, and who answered


@define(eq=False)
class _Question:
    kind: Literal["ask", "job"]
    id: str
    asker: str
    to: str
    body: str
    handling: str | None = None  # the message whose handler waits for the answer
    is_part: bool = False  # of an `ask_all`, whose handler goes on without it


@define(eq=False)
class _Doubt:
    """A recorded answer that has not come here so far, or that `needs` one which has not."""

    question: _Question
    reason: str
    came: bool
    needs: list["_Doubt"] = Factory(list)
    is_lost: bool = False  # known once it is counted


class Answers:
    """`why_missing(alias, id)` says why a session has not had a message, if it has not."""

    def __init__(self, why_missing: Callable[[str, str], str | None]) -> None:
        self.recorded = 0
        self.lost_by: Counter[str] = Counter()  # by kind
        self.reasons: Counter[str] = Counter()
        self._why_missing = why_missing
        self._listed: list[LostAnswer] = []
        self._open: OrderedDict[str, _Question] = OrderedDict()
        self._came: OrderedDict[_Key, None] = OrderedDict()  # and the record has not had yet
        self._setbacks: OrderedDict[str, str] = OrderedDict()  # by question: what went wrong here
        self._kept: OrderedDict[_Key, _Question] = OrderedDict()  # answered on both sides
        self._doubts: OrderedDict[_Key, _Doubt] = OrderedDict()
        self._needed_by: OrderedDict[_Key, list[_Doubt]] = OrderedDict()  # alias and its message

    def note(self, recorded: Events, replayed: Events) -> None:
        self._note_questions(recorded)
        self._note_setbacks(replayed)
        for key, _ in _answers(replayed):
            if doubt := self._doubts.get(key):
                doubt.came = True
            else:
                self._came[key] = None
        for key, letter in _answers(recorded):
            if question := self._open.pop(letter.message.reply_to or "", None):
                self._compare(key, question, letter)
        for table in (self._open, self._came, self._setbacks, self._kept, self._needed_by):
            while len(table) > WINDOW:
                table.popitem(last=False)
        while len(self._doubts) > WINDOW:
            self._count(*self._doubts.popitem(last=False))

    def lose(self, answers: Iterable[tuple[Message, str]]) -> None:
        """The replay gave these answers, but each has a reason why it does not count."""
        for answer, reason in answers:
            key = _key_of(answer)
            if question := self._kept.pop(key, None):
                self._doubts[key] = _Doubt(question, reason, came=False)
            elif doubt := self._doubts.get(key):
                doubt.reason, doubt.came = reason, False

    def note_setback(self, id: str, reason: str) -> None:
        """If this question gets no answer, that is why."""
        self._setbacks.setdefault(id, reason)

    def close(self) -> tuple[LostAnswer, ...]:
        while self._doubts:
            self._count(*self._doubts.popitem(last=False))
        return tuple(self._listed)

    def _note_questions(self, recorded: Events) -> None:
        for event in recorded:
            if isinstance(event, ev.Sent) and (event.letter.ask or event.letter.starts):
                message = event.message
                self._open[message.id] = _Question(
                    kind="job" if event.letter.starts else "ask",
                    id=message.id,
                    asker=message.sender,
                    to=message.to,
                    body=message.body[:EXCERPT],
                    is_part=bool(event.letter.part),
                )
            elif isinstance(event, ev.Asked):
                if question := self._open.get(event.job or event.id):
                    question.handling = event.handling
            elif isinstance(event, ev.JobAnswered | ev.Answered) and not event.letter.part:
                self._adopt(event)

    def _adopt(self, answer: ev.JobAnswered | ev.Answered) -> None:
        """A question from before the log was pruned is known only by its answer."""
        id = answer.message.reply_to or ""
        key = _key_of(answer.message)
        is_collected = isinstance(answer, ev.Answered) and (
            key in self._kept or key in self._doubts
        )
        if id not in self._open and not is_collected:  # as by a handler that is run again
            kind: Literal["ask", "job"] = "job" if isinstance(answer, ev.JobAnswered) else "ask"
            self._open[id] = _Question(kind, id, answer.alias, answer.message.sender, "")

    def _note_setbacks(self, replayed: Events) -> None:
        for verdict in verdicts(replayed):
            letter = verdict.letter
            reason = verdict.reason if isinstance(verdict, ev.Refused) else verdict.delivery.reason
            id = letter.message.reply_to if letter.answer or letter.returned else letter.message.id
            if reason and id and not letter.is_notice:
                self._setbacks.setdefault(id, reason.value)
        for event in replayed:
            if isinstance(event, ev.JobEnded) and event.reason and event.reason != "no_answer":
                self._setbacks.setdefault(event.id, event.reason.value)
            elif isinstance(event, ev.JobRetried):
                self._setbacks.pop(event.terms.id, None)

    def _compare(self, key: _Key, question: _Question, answer: Letter) -> None:
        self.recorded += 1
        answerer, id = answer.message.sender, question.id
        came = key in self._came
        self._came.pop(key, None)
        needs = self._needed_by.pop((answerer, id), [])
        if came and not needs:
            self._kept[key] = question
            return
        reason = (
            self._why_missing(answerer, id)
            or self._setbacks.get(id)
            or self._why_missing(question.asker, answer.message.id)
            or "dropped"
        )
        doubt = self._doubts[key] = _Doubt(question, reason, came, needs)
        if question.handling and not question.is_part:
            self._needed_by.setdefault((question.asker, question.handling), []).append(doubt)

    def _count(self, key: _Key, doubt: _Doubt) -> None:
        """What it needs was answered earlier, and so has been counted."""
        needed = next((each for each in doubt.needs if each.is_lost), None)
        doubt.needs = []
        if doubt.came and needed is None:
            return
        doubt.is_lost, question = True, doubt.question
        lost = LostAnswer(
            kind=question.kind,
            id=question.id,
            asker=question.asker,
            to=question.to,
            answerer=key[1],
            body=question.body,
            reason=doubt.reason,
        )
        if needed:
            lost = evolve(lost, reason="ask_failed", needs=needed.question.id)
        self.lost_by[lost.kind] += 1
        self.reasons[lost.reason] += 1
        if len(self._listed) < MOST_LISTED:
            self._listed.append(lost)


def _answers(events: Events) -> Iterator[tuple[_Key, Letter]]:
    for event in events:
        if isinstance(event, ev.Answered | ev.JobAnswered):
            yield _key_of(event.message), event.letter


def _key_of(answer: Message) -> _Key:
    return stem_of(answer.reply_to or ""), answer.sender
