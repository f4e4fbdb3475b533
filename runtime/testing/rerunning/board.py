"""The board of a rerun, which must also follow what an earlier release decided.

Today's rules would decide some of those commands otherwise, and unchanged code would seem to
differ. So while the rerun gives the recorded commands, their recorded events are applied. After
that only today's rules can decide, less the few things that such a log knows nothing of.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Board, Record
from callboard.actors.outcomes import Outcome, Refusal
from callboard.history.replay.compare import decisions


class RerunBoard(Board):
    """Its owner calls `reach` before each record is played, and `leave` after."""

    is_on_record = True
    is_all_earlier: bool  # an earlier release wrote the whole log
    records: dict[int, Record]
    played: set[int]
    _reached = 0
    _command: cmd.Command | None = None  # the one that is running, if an earlier release had it

    @classmethod
    def of(cls, base: Board, records: Iterable[Record]) -> Self:
        board = cls.from_snapshot(base.snapshot())
        board.records, board.played = {record.n: record for record in records}, set()
        board.is_all_earlier = not any(board.can_decide(r.command) for r in board.records.values())
        return board

    def reach(self, record: Record) -> None:
        self._reached = record.n

    def leave(self, record: Record) -> None:
        if not (record.n in self.played or self.can_decide(record.command)):
            self._compare(record.command, (), record.events)
        self.played.discard(record.n)

    def execute(
        self, command: cmd.Command, at: float, n: int | None = None
    ) -> tuple[Any, Record | None]:
        if self.can_decide(command):
            return super().execute(command, at, n)
        recorded = self.records.get(n or 0)
        self.played.update([recorded.n] if recorded else [])
        self._command = command
        try:
            if recorded and self._may_apply(command, recorded):
                self.restore(recorded)
                result, record = _result_in(recorded), self.records.get(recorded.n)
                self.set_alarms(sessions=False)
            else:
                result, record = super().execute(command, at, n)
                ours, theirs = (each.events if each else () for each in (record, recorded))
                self._compare(command, ours, theirs)
        finally:
            self._command = None
        if isinstance(command, cmd.AskAll) and isinstance(result, list):
            result = [(to, key, each and _with_no_wait(each)) for to, key, each in result]
        elif isinstance(command, cmd.Send) and command.starts and isinstance(result, Outcome):
            result = _with_no_wait(result)
        return result, record

    def _may_apply(self, command: cmd.Command, recorded: Record) -> bool:
        if not self.is_on_record:  # then a dead letter still goes back alone, outside its job
            dead = self.view.dead_letters() if isinstance(command, cmd.Retry) else ()
            return any(cmd.Retry(each.alias, each.message.id) == command for each in dead)
        if recorded.n != self._reached or isinstance(command, cmd.Start):
            return False
        if command is recorded.command:
            return True
        needs_result = isinstance(command, cmd.Send | cmd.Relay | cmd.AwaitJob)
        is_same = _untraced(command) == _untraced(recorded.command)
        return is_same and not (needs_result and _result_in(recorded) is None)

    def _compare(
        self, command: cmd.Command, ours: Sequence[ev.Event], theirs: Sequence[ev.Event]
    ) -> None:
        if not self.is_on_record or ours == theirs:
            return
        sides = [[e for e in side if not isinstance(e, ev.Charged)] for side in (ours, theirs)]
        if decisions(command, sides[0]) != decisions(command, sides[1]):
            self.is_on_record = False
            self.set_alarms(sessions=True)

    def _emit(self, event: ev.Event) -> None:
        if isinstance(self._command, cmd.Send) and isinstance(event, ev.Acked):
            return  # the log goes on to acknowledge the question, or to hand it over
        super()._emit(event)
        if self._command:  # that release kept no lost work, nor a dead letter's steps
            self.forget_losses()
            if isinstance(event, ev.Retried):
                self.forget_steps(event.alias, event.message.id)


def _untraced(command: cmd.Command) -> cmd.Command:
    return evolve(command, trace=None) if isinstance(command, cmd.Send | cmd.Finish) else command


def _with_no_wait(outcome: Outcome) -> Outcome:
    """That release's `start` and `ask_all` waited for no rate, and for no room."""
    return evolve(
        outcome, deliveries=tuple(evolve(d, retry_after=None) for d in outcome.deliveries)
    )


def _result_in(record: Record) -> Any:
    """What a send's caller was told, or `None` if its events do not say."""
    send = record.command
    if not isinstance(send, cmd.Send):
        return None
    own = [
        event
        for event in record.events
        if isinstance(event, ev.Sent | ev.Refused | ev.Deferred) and event.alias == send.alias
    ]
    if not own:
        return None
    if not own[0].letter.part:
        return _outcome(own[0], record)
    if send.again:  # it may have repeated some of its questions, which left no event
        return None
    return [(_asked(event), event.letter.key, _outcome(event, record)) for event in own]


def _asked(event: ev.MailEvent) -> str:
    is_direct = isinstance(event, ev.Sent) and not event.pooled
    return event.recipients[0] if isinstance(event, ev.Sent) and is_direct else event.message.to


def _outcome(sent: ev.MailEvent, record: Record) -> Outcome | None:
    id, to, events = sent.message.id, sent.message.to, record.events
    if isinstance(sent, ev.Refused):
        return Outcome(id, to, refusal=Refusal(sent.reason, sent.detail))
    keyed = (e.outcome for e in events if isinstance(e, ev.Keyed) and e.outcome.id == id)
    verdicts = [e for e in events if isinstance(e, ev.Decided) and e.message.id == id]
    deliveries, turns = tuple(e.delivery for e in verdicts), sum(e.turns for e in verdicts)
    return next(keyed, Outcome(id, to, deliveries, turns) if verdicts else None)
