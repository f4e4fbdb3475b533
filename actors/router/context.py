"""What each of the router's routines works with.

A routine is a generator. It yields `(alias, message)` to tell a session something, and is resumed
with that session's reply, so a fan-out reads as a loop although actors only ever `tell`. With a
tuple of aliases it tells them all, and is resumed once they have dealt with it. They do not reply.
"""

from collections.abc import Generator
from typing import Any, ParamSpec, TypeVar

from attrs import Factory, define, evolve

from ..budgets import BudgetExceeded
from ..dispatcher import Dispatcher, EventType, takes
from ..events import Decided, Verdict
from ..messages import OPERATOR, Letter, Mode, step_of
from ..protocol import Lookup, Offer
from ..values import builder
from .pools import PoolOrders
from .recent_sends import SendSummary
from .state import RouterState

_T = TypeVar("_T")
_P = ParamSpec("_P")
Routine = Generator[tuple[str | tuple[str, ...], object], Any, _T]

routines = takes  # a routine also has a row in `ROUTINES`, in `actor.py`


@define
class RouterContext:
    state: RouterState
    dispatcher: Dispatcher
    pools: PoolOrders = Factory(PoolOrders)

    def emit(self, kind: EventType[_P], alias: str, /, *_: _P.args, **fields: _P.kwargs) -> None:
        self.dispatcher.emit(builder(kind)(self.dispatcher.now, alias, *_, **fields))

    def uid_of(self, id: str) -> str:
        return f"{run_id}-{id}" if (run_id := self.state.run_id) else ""

    def is_local(self, alias: str) -> bool:
        member = self.state.directory.members.get(alias)
        return member.node is None if member else alias == OPERATOR

    def node_of(self, alias: str, answering: str | None = None) -> str | None:
        """The other node that `alias` is on. Each node has an operator: an answer finds its own."""
        if alias == OPERATOR:
            summary = self.state.sent(answering)
            return summary.node if summary else None
        member = self.state.directory.members.get(alias)
        return member.node if member else None

    def offer(
        self,
        letter: Letter,
        recorded_as: type[Verdict] = Decided,
        groups: tuple[tuple[str, ...], tuple[str, ...]] | None = None,
    ) -> Offer:
        """`groups` are those of the sender and the origin, by default from the directory."""
        state, message = self.state, letter.message
        groups_of = state.directory.groups_of
        ask = state.asks.get(message.reply_to) if letter.answer and message.reply_to else None
        awaited = ask is not None and ask.recipient == message.sender
        if letter.answer and not awaited:
            asked = state.sent(message.reply_to)
            if asked and asked.unanswered_ask and message.sender in asked.had:
                letter = self._late(letter, asked)
        groups = groups or (groups_of(message.sender), groups_of(message.origin))
        offer = Offer(letter, groups[0], groups[1], self.board_exceeded(), awaited, recorded_as)
        if message.conversation is not None and not awaited and self._queues(letter):
            return evolve(offer, queues=True)
        return offer

    def _queues(self, letter: Letter) -> bool:
        """A job's first message is asked about before that job exists."""
        jobs, message = self.state.jobs, letter.message
        if letter.starts and not jobs.is_running(message.job):
            return not jobs.head_of(letter.parent_job) and letter.audience in jobs.conversations
        return not letter.skips_controls and jobs.is_queued(message.job)

    def _late(self, reply: Letter, asked: SendSummary) -> Letter:
        reply = evolve(reply, message=evolve(reply.message, late=True))
        # A handler that is run again will ask for it, and no other call may be woken for it first.
        asker = self.state.directory.members.get(asked.sender)
        claimed = (
            step_of(asked.ask_key)
            and (asker and asker.concurrency > 1)
            and self.state.unanswered_key(asked.sender, asked.ask_key, reply.cause or "")
        )
        if asked.gathered or claimed:
            return evolve(reply.with_mode(Mode.CONTEXT), paid=False, unmetered=True)
        return reply

    def board_exceeded(self) -> BudgetExceeded | None:
        budget = self.state.config.budget
        return self.state.spending.exceeded(budget, self.dispatcher.now) if budget else None

    def find_send(self, alias: str, id: str) -> Routine[SendSummary | None]:
        """A message's summary. One that `alias` still has is never too old."""
        if summary := self.state.sent(id):
            return summary
        if job := self.state.jobs.running.get(id):
            starter, had = job.terms.starter, (job.terms.recipient,)
            home, trace = job.terms.home, job.terms.trace
            first = SendSummary(starter, id, 0, starter, had, "", node=home, job=id, trace=trace)
            return evolve(first, account=job.terms.account, conversation=job.terms.conversation)
        letter = (yield alias, Lookup(id)).letter
        return SendSummary.of(letter, (alias,)) if letter else None
