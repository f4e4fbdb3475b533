"""The audit of one log, fed a record at a time. It keeps only the latest messages."""

import json
from collections.abc import Mapping

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.budgets import nanos
from callboard.actors.config import Config, Price
from callboard.actors.messages import Letter
from callboard.actors.outcomes import IN_MAILBOX

from ..source import History
from . import broadcasts, empty, loops
from .after_answer import AfterAnswer
from .calls import Call, Calls
from .mail import (
    BYTES_PER_TOKEN,
    EXAMPLE_CHARACTERS,
    PEOPLE,
    PROMPT_TOKENS,
    WINDOW,
    Mail,
    Recent,
    Spent,
)
from .rates import Rates
from .repeats import Repeats
from .totals import Totals
from .wording import gist_of, is_question

_MOST_CHAT_BYTES = 400_000  # about what a model keeps of a long chat


class Auditor:
    """`feed` it each of the history's records, call `finish`, and give it to `summary.audit_of`."""

    def __init__(self, history: History, prices: Mapping[str, Price] | None = None) -> None:
        """`prices` are those that a transcript was opened with. A log has its own."""
        self.history = history
        self.total = Spent()
        self.totals = Totals()
        if not history.is_transcript:
            prices = history.base().view.config.prices if history.pruned else None
        self.calls = Calls(history, prices or {}, self.total, self.totals)
        self.configs: list[Config] = []  # the first two that were in force
        self._mail: Recent[str, Mail] = Recent()
        self._count = 0
        self._last_received: Recent[str, Mail] = Recent()
        self._unanswered: Recent[tuple[str, str], Mail] = Recent()  # by recipient and sender
        self._last_sent: Recent[str, Mail] = Recent()
        self._last_call: Recent[str, tuple[Spent, Call]] = Recent()
        self._people = PEOPLE | history.people
        self._chat_bytes = 0
        self._stopped = False
        self._repeats = Repeats(has_times=history.has_times)
        self._broadcasts = broadcasts.Broadcasts()
        self._after_answer = AfterAnswer()

    def feed(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, ev.Verdict):
                self._decided(event)
                if self._opens_conversation(record.command, event.alias):
                    self.calls.start_afresh(event.alias)
            elif isinstance(event, ev.Sent | ev.Arrived):
                self._sent(event.letter, record.at)
            elif isinstance(event, ev.Acked):
                for id in event.ids:
                    if mail := self._mail.get(id):
                        mail.read = True
            elif isinstance(event, ev.Charged):
                self._charged(event, record.command)
            elif isinstance(event, ev.Noted | ev.Executed):
                self._worked(event, getattr(record.command, "cause", None))
            else:
                self._other(event)

    def finish(self) -> None:
        self.calls.finish()
        for alias in list(self._last_call):
            self._wrote_nothing(alias)
        for mail in self._mail.values():
            self._close(mail, may_be_in_hand=not self._stopped)
        self._mail.clear()

    def _worked(self, event: ev.Noted | ev.Executed, cause: str | None) -> None:
        if isinstance(event, ev.Executed):
            self.calls.executed(event, cause)
        elif event.kind != "tool":
            if event.kind == "compaction":
                self.calls.repeats.forget(event.alias)
            elif event.kind == "tool_start":
                self.calls.expect_notes(event.alias)
            elif event.alias in self._people:  # such as a command that they ran
                self.calls.repeats.person_acted()
            return
        elif event.tool:
            self.calls.noted(event, event.tool, cause)
        self._broadcasts.worked(event.alias)

    def _other(self, event: ev.Event) -> None:
        if isinstance(event, ev.StateChanged):
            self._broadcasts.worked(event.alias)
        elif isinstance(event, ev.Dropped | ev.DeadLettered):
            if mail := self._mail.get(event.message.id):
                mail.lost = True
        elif isinstance(event, ev.JobAnswered) and event.message.job:
            self._acts_on(event.letter)
            self._after_answer.answered(event.message.job, gist_of(event.message.body))
        elif isinstance(event, ev.Refused | ev.Deferred):
            self._acts_on(event.letter)
        elif isinstance(event, ev.StepsReviewed):  # a step that is redone is meant to repeat
            for mail in self._mail.values() if event.redone else ():
                mail.lost |= (mail.sender, mail.cause) == (event.alias, event.id)
        elif isinstance(event, ev.Stopped | ev.Restarted):
            self._stopped = isinstance(event, ev.Stopped)
        elif isinstance(event, ev.Configured):
            if event.config not in self.configs:
                self.configs = [*self.configs, event.config][:2]
            if not self.history.is_transcript:
                self.calls.rates = Rates(event.config.prices)

    def _acts_on(self, letter: Letter) -> None:
        if cause := self._mail.get(letter.cause or letter.led_by or ""):
            cause.acted_on = True

    def _sent(self, letter: Letter, at: float) -> None:
        message = letter.message
        if message.id in self._mail:
            return
        self._count += 1
        if not letter.wakes or letter.is_notice:
            self._acts_on(letter)
            return
        to_person = message.to in self._people
        words = [] if to_person else gist_of(message.body)
        mail = self._mail_of(letter, words, at)
        # Mail to a person wakes no model, a pin is read later, and a timer is meant to recur.
        if to_person or message.to == message.sender or message.pin or letter.starts:
            mail.acted_on = message.pin is not None
            mail.idle = None
        else:
            self._repeats.find_earlier(mail, words)
            empty.judge(mail)
            self._repeats.judge(mail)
            self._after_answer.judge(mail, message.body, words)
            if self._is_exempt(mail, message.data):
                mail.waste = mail.earlier = None
            loops.judge(mail)
        self._broadcasts.sent(mail)
        self._last_sent.put(mail.sender, mail)
        if mail.sender in self._last_call:
            mail.written, call = self._last_call.pop(mail.sender)
            call.count_for(mail)
        if mail.in_chat:
            self._take_turn(mail)
            self._chat_bytes = min(self._chat_bytes + letter.size, _MOST_CHAT_BYTES)
        self._mail[mail.id] = mail
        if len(self._mail) > WINDOW:
            self._close(self._mail.popitem(last=False)[1], may_be_in_hand=False)

    def _is_exempt(self, mail: Mail, data: object) -> bool:
        """What a person typed, what a model must say back to one, and a program's own notices."""
        if mail.by_person or (mail.in_chat and mail.prompt and mail.prompt.by_person):
            return True
        return self.history.is_transcript and data == {"type": "notice"}

    def _take_turn(self, mail: Mail) -> None:
        """A chat calls its next speaker whatever was said, so a turn counts for what it wrote."""
        prompt = mail.prompt
        if prompt is None or _keeps_turn(prompt):
            return
        turn = prompt.spent.pop(mail.sender, None)
        # One who speaks twice running takes one turn, but reads the chat for each message.
        if turn is None and mail.waste and mail.by_model:
            turn = Spent(estimate=_estimate(self._chat_bytes))
            self.total.add(turn)
        if turn:
            mail.written = mail.written or Spent()
            mail.written.add(turn)

    def _mail_of(self, letter: Letter, words: list[str], at: float) -> Mail:
        message = letter.message
        body = message.body
        data = 0 if message.data is None else hash(json.dumps(message.data, sort_keys=True))
        mail = Mail(
            id=message.id,
            number=self._count,
            at=at,
            sender=message.sender,
            to=message.to,
            job=message.job,
            hops=message.hops,
            start=body[:EXAMPLE_CHARACTERS],
            digest=letter.digest,
            gist=hash((data, *words)),
            data=data,
            length=len(words),
            needs_answer=letter.ask
            or letter.starts
            or message.question
            or is_question(body)
            or empty.seeks_approval(body),
            idle=None,
            cause=letter.cause or letter.led_by,
            names_cause=message.reply_to is not None,
            in_chat=self.history.infers_recipients,
            by_model=message.sender not in self.history.not_models,
            by_person=message.sender in self._people,
            conversation=(message.account, message.conversation) if message.conversation else None,
        )
        mail.prompt = self._prompt_of(mail)
        if message.to in self._people:
            return mail
        variety = empty.idle_variety(message, (message.to.lstrip("#"),))
        if variety and not (letter.ask or message.question or is_question(body)):
            mail.needs_answer = letter.starts
            if not empty.is_an_answer(mail, variety):
                mail.idle, mail.gist = variety, 0
        return mail

    def _prompt_of(self, mail: Mail) -> Mail | None:
        """With no cause: the sender's fresh mail, or else what it has not answered."""
        unanswered = self._unanswered.pop((mail.sender, mail.to), None)
        if mail.cause:
            return self._mail.get(mail.cause)
        received, sent = self._last_received.get(mail.sender), self._last_sent.get(mail.sender)
        if unanswered and unanswered.needs_answer and mail.length <= 3:
            return unanswered
        if received and (sent is None or received.number > sent.number):
            return received
        return unanswered

    def _decided(self, event: ev.Verdict) -> None:
        if event.status not in IN_MAILBOX:
            return
        alias = event.alias
        estimate = event.turns * _estimate(max(event.letter.size, self._chat_bytes))
        spent = Spent(turns=event.turns, estimate=estimate)
        self.total.add(spent)
        self.calls.repeats.forget(alias)
        mail = self._mail.get(event.message.id)
        if mail is None:  # a note or a notice
            self._repeats.heard(alias, self._count)
            return
        mail.delivered = True
        if isinstance(event, ev.Retried):
            mail.lost = False
        if event.turns:
            mail.spent.setdefault(alias, Spent()).add(spent)
        self._last_received.put(alias, mail)
        self._unanswered.put((alias, mail.sender), mail)
        self._repeats.delivered(mail, alias)
        self._broadcasts.delivered(mail, alias)

    def _opens_conversation(self, command: cmd.Command, alias: str) -> bool:
        """Within one conversation of a transcript, a person's mail is caused by the last reply."""
        if not (self.history.infers_causes and isinstance(command, cmd.Send)) or command.cause:
            return False
        sent = self._last_sent.get(alias)
        has_replied = sent is not None and (sent.to == command.alias or sent.to.startswith("#"))
        return has_replied and command.alias in self._people

    def _charged(self, event: ev.Charged, command: cmd.Command) -> None:
        spent = Spent(tokens=event.tokens, nanos=nanos(event.cost))
        self.total.add(spent)
        cause = command.cause if isinstance(command, cmd.Charge) else None
        mail = self._mail.get(cause or "")
        call = self.calls.charged(event, cause, mail.conversation if mail else None)
        # A transcript's figures are for writing a message, not for reading one.
        if self.history.is_transcript and not (mail and _keeps_turn(mail)):
            self._wrote_nothing(event.alias)
            self._last_call.put(event.alias, (spent, call))
        elif mail and event.alias in mail.spent:
            mail.spent[event.alias].add(spent)
            call.count_for(mail)

    def _wrote_nothing(self, alias: str) -> None:
        """A call that wrote no message was work for whoever's mail led to it."""
        last = self._last_call.pop(alias, None)
        if last and (mail := self._mail.get(last[1].cause or "")):
            self.totals.pair(mail.sender, alias).add(last[0])

    def _close(self, mail: Mail, *, may_be_in_hand: bool) -> None:
        broadcasts.judge(mail, may_be_in_hand=may_be_in_hand)
        self.totals.add(mail)
        mail.prompt = mail.earlier = None  # or a chain of them would keep the whole log in memory


def _estimate(bytes_read: int) -> int:
    return PROMPT_TOKENS + bytes_read // BYTES_PER_TOKEN


def _keeps_turn(mail: Mail) -> bool:
    """A person or a code runner takes no turn, so its waste is the turn that it causes."""
    return mail.waste is not None and not mail.by_model
