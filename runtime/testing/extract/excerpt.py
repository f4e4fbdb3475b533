"""The part of a log that belongs to one job, with its children, or to one thread."""

from typing import Any

from attrs import Factory, define

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.card import Card
from callboard.actors.config import Config
from callboard.actors.errors import NotFound
from callboard.actors.messages import Letter, conversation_id
from callboard.actors.outcomes import IN_MAILBOX
from callboard.actors.view import BoardView
from callboard.core.operations.feeds import Entry
from callboard.history import History
from callboard.history.streams import standing_text

from ..scenario.actual_values import of_state


@define
class Excerpt:
    """`config` and `states` are as they were when its first message was sent.

    `memories` has each session's of its conversation, as they were when its turn came.
    """

    id: str
    is_job: bool
    config: Config = Factory(Config)
    states: dict[str, dict[str, Any]] = Factory(dict)
    memories: dict[str, dict[str, Any]] = Factory(dict)
    cards: dict[str, Card] = Factory(dict)
    joins: dict[str, ev.Joined] = Factory(dict)
    records: list[Record] = Factory(list)
    letters: dict[str, Letter] = Factory(dict)
    heard: dict[str, list[Letter]] = Factory(dict)
    waits_ended: dict[str, float] = Factory(dict)  # by the id of an ask or a job
    jobs: set[str] = Factory(set)
    put_back: set[tuple[str, str]] = Factory(set)  # by a retry: each recipient and message
    answer: Letter | None = None
    ending: ev.JobEnded | None = None
    reconfigured: bool = False

    @property
    def first(self) -> Letter:
        return self.letters[self.id]

    @property
    def earlier_branch(self) -> str | None:
        """That of another job, if this one was started on it."""
        send = self.records[0].command
        return send.branch if isinstance(send, cmd.Send) else None

    def events(self) -> list[ev.Event]:
        """Its records may have other jobs' too, as when the next of its conversation starts."""
        return [event for record in self.records for event in record.events]

    def streamed(self) -> list[Entry]:
        """The text that its steps and handlers said."""
        return standing_text(
            Entry(event.alias, event.id, event.step, piece)
            for record in self.records
            for event in record.events
            if isinstance(event, ev.Said)
            for piece in getattr(record.command, "said", ())
        )

    def holds(self, letter: Letter) -> bool:
        message = letter.message
        if not self.is_job and message.thread == self.id:
            return True
        return message.id == self.id or not self.jobs.isdisjoint((message.job, letter.parent_job))


def read_excerpt(history: History, id: str, *, is_job: bool) -> Excerpt:
    history.refuse_transcript("extract")
    excerpt, board, reconfigured = Excerpt(id, is_job), history.base(), False
    awaits_turn = False
    for record in history.records():
        if excerpt.letters or _begins(record, id, is_job):
            if not excerpt.letters:
                _note_start(excerpt, board.view)
            if _take(excerpt, record):
                excerpt.records.append(record)
                excerpt.reconfigured = reconfigured
            reconfigured |= isinstance(record.command, cmd.Configure | cmd.RaiseBudget)
        for event in record.events:
            if isinstance(event, ev.Joined) and event.alias not in excerpt.heard:
                excerpt.joins[event.alias] = event
                if excerpt.letters:
                    excerpt.cards[event.alias] = event.card
        if awaits_turn or not excerpt.letters or record is excerpt.records[0]:
            board.restore(record)
            awaits_turn = id in excerpt.letters and _note_memories(excerpt, board.view, record)
    if id not in excerpt.letters:
        pruned = ", or its start was pruned" if history.pruned else ""
        raise NotFound(
            f"{history.path} has no {'job' if is_job else 'thread'} {id!r}{pruned}: "
            "give the id of its first message, which `callboard log` shows"
        )
    if excerpt.letters[id].forgotten:
        raise NotFound(f"{id} was forgotten, so {history.path} no longer has its texts")
    return excerpt


def _begins(record: Record, id: str, is_job: bool) -> bool:
    if is_job:
        return any(isinstance(e, ev.JobStarted) and e.terms.id == id for e in record.events)
    mail = (e.message for e in record.events if isinstance(e, ev.MailEvent))
    return any(message.id == message.thread == id for message in mail)


def _note_start(excerpt: Excerpt, view: BoardView) -> None:
    excerpt.config = view.config
    for peer in view.peers():
        excerpt.cards[peer.alias] = peer.card
        excerpt.states[peer.alias] = of_state(view, peer.alias)


def _note_memories(excerpt: Excerpt, view: BoardView, record: Record) -> bool:
    """True while they are not known yet: earlier jobs of its conversation may still add to them."""
    first = excerpt.first.message
    if not first.conversation:
        return False
    if not any(isinstance(e, ev.Started) and e.id == first.id for e in record.events):
        return view.job_terms(first.job or "") is not None
    name = conversation_id(first.account, first.conversation)
    excerpt.memories = {alias: of_state(view, alias, name) for alias in view.aliases()}
    return False


def _take(excerpt: Excerpt, record: Record) -> bool:
    """Note what the record has of the excerpt. False if that is nothing."""
    command, letters = record.command, excerpt.letters
    taken = any(getattr(command, key, None) in letters for key in ("id", "job"))
    for event in record.events:
        if isinstance(event, ev.MailEvent) and excerpt.holds(event.letter):
            taken = True
            _take_mail(excerpt, event)
        elif isinstance(event, ev.AskEnded) and event.id in letters:
            excerpt.waits_ended[event.id] = event.at
        elif isinstance(event, ev.JobEnded) and event.id in excerpt.jobs:
            taken = True
            excerpt.waits_ended.setdefault(event.id, event.at)
            if event.id == excerpt.id:
                excerpt.ending = event
        elif isinstance(event, ev.JobRetried) and event.terms.id in excerpt.jobs:
            taken = True
            excerpt.waits_ended.pop(event.terms.id, None)
            if event.terms.id == excerpt.id:
                excerpt.ending = None
    return taken or (isinstance(command, cmd.Charge | cmd.Check) and command.cause in letters)


def _take_mail(excerpt: Excerpt, event: ev.MailEvent) -> None:
    letter, message = event.letter, event.message
    excerpt.letters.setdefault(message.id, letter)
    if letter.starts:
        excerpt.jobs.add(message.id)
    if isinstance(event, ev.Verdict) and event.status in IN_MAILBOX:
        excerpt.heard.setdefault(event.alias, []).append(letter)
    if isinstance(event, ev.Retried):
        excerpt.put_back.add((event.alias, message.id))
    if isinstance(event, ev.Answered | ev.JobAnswered):
        question = message.reply_to or letter.cause or ""
        excerpt.waits_ended[question] = event.at
        if question == excerpt.id:
            excerpt.answer = letter
