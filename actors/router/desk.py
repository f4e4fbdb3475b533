"""What each of the router's jobs works with.

A job is a generator. It yields `(alias, message)` to tell a session something, and is resumed with
that session's reply, so a fan-out reads as a loop although actors only ever `tell`.
"""

from collections.abc import Generator
from typing import Any, TypeVar

from attrs import define

from ..dispatch import ByType, Dispatcher
from ..events import Decided, Event, Verdict
from ..messages import OPERATOR, Letter
from ..protocol import Lookup, Offer
from .memory import Memo
from .state import RouterState

_T = TypeVar("_T")
Job = Generator[tuple[str, object], Any, _T]

jobs = ByType()


@define
class Desk:
    state: RouterState
    dispatcher: Dispatcher

    def emit(self, kind: type[Event], alias: str, *fields: Any) -> None:
        self.dispatcher.emit(kind(self.dispatcher.now, alias, *fields))

    def has(self, alias: str) -> bool:
        return alias in self.state.directory.members or alias == OPERATOR

    def offer(self, letter: Letter, recorded_as: type[Verdict] = Decided) -> Offer:
        state, message = self.state, letter.message
        budget, groups_of = state.config.budget, state.directory.groups_of
        ask = state.asks.get(message.reply_to) if letter.answer and message.reply_to else None
        return Offer(
            letter,
            groups_of(message.sender),
            groups_of(message.origin),
            state.spending.shortfall(budget, self.dispatcher.now) if budget else None,
            ask is not None and ask.recipient == message.sender,
            recorded_as,
        )

    def recall(self, alias: str, id: str) -> Job[Memo | None]:
        """A message's memo. One that `alias` still has is never too old."""
        if memo := self.state.memos.get(id):
            return memo
        letter = (yield alias, Lookup(id)).letter
        return Memo.of(letter, (alias,)) if letter else None
