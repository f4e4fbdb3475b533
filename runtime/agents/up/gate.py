"""Wraps each agent's handler, to put off its mail at a stop, or while a budget is spent."""

from collections.abc import Callable
from typing import Any

from callboard.actors.errors import AskFailed, JobFailed, RetryLater
from callboard.actors.messages import Message, Reason
from callboard.api.served import ServedBoard
from callboard.core.base.validation import is_async_function

from . import budgets

Handler = Callable[[Any, Message], Any]

# Each look is logged, and the next `up` may have to wait this long for the mail.
_LOOK_AGAIN_SECONDS = 3


class Gate:
    """Mail that it puts off stays in its mailbox, and costs no turn and no retry."""

    def __init__(self, board: ServedBoard) -> None:
        self.refused: dict[str, budgets.Owners] = {}  # by message: the budgets that it waits for
        self.stopping = False
        self._board = board

    def around(self, handler: Handler) -> Handler:
        def plain(session: Any, message: Message) -> Any:
            self._admit(message)
            try:
                return handler(session, message)
            except Exception as error:
                self._put_off_for(error, message)
                raise

        async def awaited(session: Any, message: Message) -> Any:
            self._admit(message)
            try:
                return await handler(session, message)
            except Exception as error:
                self._put_off_for(error, message)
                raise

        return awaited if is_async_function(handler) else plain

    def has_put_off(self, id: str) -> bool:
        return self.stopping or id in self.refused

    def _admit(self, message: Message) -> None:
        if self.stopping:
            raise RetryLater(0)
        # Running the handler again only to be refused again would repeat what it has paid for.
        if owners := self.refused.get(message.id):
            if self._board.read(lambda view: budgets.spent_budgets(view, owners, self._now())):
                raise RetryLater(_LOOK_AGAIN_SECONDS)
            del self.refused[message.id]

    def _put_off_for(self, error: Exception, message: Message) -> None:
        if isinstance(error, RetryLater):
            return
        if self.stopping:  # it was interrupted, and has not failed
            raise RetryLater(0) from error
        if details := _budget_refusals(error):
            owners = self._board.read(lambda view: budgets.named_in(view, details, self._now()))
            if owners:
                self.refused[message.id] = owners
                raise RetryLater(_LOOK_AGAIN_SECONDS) from error

    def _now(self) -> float:
        return self._board.now()


def _budget_refusals(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "".join(map(_budget_refusals, error.exceptions))
    if isinstance(error, AskFailed) and not isinstance(error, JobFailed):
        return error.detail if error.reason is Reason.BUDGET else ""
    return ""
