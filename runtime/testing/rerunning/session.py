"""The session that a rerun handler is given: its sends wait for their place in the log."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol

from callboard.actors import commands as cmd
from callboard.actors.errors import BadArgument
from callboard.actors.messages import Message
from callboard.api.job import awaitable_job, blocking_job
from callboard.api.methods import awaitable, blocking
from callboard.api.session import AsyncSession
from callboard.api.virtual_board import VirtualSession
from callboard.core.base import validation
from callboard.core.engine.effects import Operation
from callboard.core.operations.live_board import LiveBoard
from callboard.core.operations.live_session import HandlerCall, SessionHandle
from callboard.core.operations.program_ban import ProgramBan
from callboard.core.operations.session import SessionOperations


class Director(Protocol):
    def wait_for_turn(self, call: HandlerCall, command: cmd.Command) -> Operation[int]:
        """Gives the number of replies that the recorded command's caller got."""

    def recorded_result(
        self,
        call: HandlerCall,
        name: str,
        order: str,
        function: Callable[..., Any] | None,
        args: tuple[Any, ...],
    ) -> Operation[Any]:
        """With no `function`, the step is known by its `order` alone."""


def _in_turn(operation: Callable[..., Operation[Any]]) -> Callable[..., Operation[Any]]:
    signature = inspect.signature(operation)

    @wraps(operation)
    def waiting(self: "RerunOperations", /, *args: Any, **kwargs: Any) -> Operation[Any]:
        given = signature.bind(self, *args, **kwargs).arguments
        del given["self"]
        if operation.__name__ == "ask_all" and not isinstance(given["to"], str):
            given["to"] = validation.recipients(given["to"])[1]  # it may be an iterator
        if call := self.calling_handler():
            command = _command_for(operation.__name__, self.alias, given)
            replies = yield from self.director.wait_for_turn(call, command)
            if isinstance(need := given.get("need"), int) and need > 0:
                given["need"] = max(need, replies)  # more may have come before the asker woke
        return (yield from operation(self, **given))

    return waiting


def _command_for(name: str, alias: str, given: dict[str, Any]) -> cmd.Command:
    """Enough of the command that the operation will execute to find it in the log."""
    key = validation.label("key", given.get("key"))
    if name == "charge":
        return cmd.Charge(alias, tokens=validation.whole("tokens", given.get("tokens", 0)), key=key)
    if name == "relay":
        return cmd.Relay(alias, validation.message_id("message", given["message"]))
    account = validation.opaque_name("account", given.get("account"))
    conversation = validation.opaque_name("conversation", given.get("conversation"))
    if key and (account or conversation):  # as `start` logs it
        key = json.dumps([account, conversation, key], ensure_ascii=False)
    content: dict[str, Any] = {
        "body": validation.text("body", given["body"]),
        "data": validation.plain_json(given.get("data")),
        "key": key,
        "new_thread": validation.flag("new_thread", given.get("new_thread", False)),
    }
    if name == "ask_all":
        address, aliases = validation.recipients(given["to"])
        return cmd.AskAll(alias, to=address, aliases=aliases, ask=True, **content)
    question: Message | str | None = given.get("reply_to")
    delay = given.get("delay")
    return cmd.Send(
        alias,
        to=validation.address(given["to"]),
        mode=validation.mode(given.get("mode", "followup")),
        cause=None if question is None else validation.message_id("reply_to", question),
        is_reply=question is not None,
        question=validation.flag("question", given.get("question", False)),
        ask=name == "ask",
        starts=name == "start",
        delay=None if delay is None else validation.amount("delay", delay),
        pin=given.get("pin"),
        account=account,
        conversation=conversation,
        **content,
    )


class RerunOperations(SessionOperations):
    def __init__(
        self, live: LiveBoard, handle: SessionHandle, director: Director, ban: ProgramBan
    ) -> None:
        super().__init__(live, handle)
        self.director = director
        self.ban = ban  # for a thread that the handler starts, which has no `current_ban`

    send = _in_turn(SessionOperations.send)
    ask = _in_turn(SessionOperations.ask)
    ask_all = _in_turn(SessionOperations.ask_all)
    start = _in_turn(SessionOperations.start)
    relay = _in_turn(SessionOperations.relay)
    charge = _in_turn(SessionOperations.charge)

    def once(self, name: str, function: Callable[..., Any], *args: Any) -> Operation[Any]:
        """`function` is never called."""
        return (yield from self._recorded(name, function, args))

    def once_in_order(self, name: str, function: Callable[[], Any]) -> Operation[Any]:
        return (yield from self._recorded(name, None, ()))

    def _recorded(
        self, name: str, function: Callable[..., Any] | None, args: tuple[Any, ...]
    ) -> Operation[Any]:
        name = validation.text("name", name, validation.MOST_NAME_CHARACTERS)
        if not (call := self.calling_handler()) or not (order := call.next_use(name)):
            raise BadArgument("once needs a message to log against: call it in the handler")
        return (yield from self.director.recorded_result(call, name, order, function, args))


class RerunSession(VirtualSession):
    send = blocking(RerunOperations.send)
    ask = blocking(RerunOperations.ask)
    ask_all = blocking(RerunOperations.ask_all)
    start = blocking_job(RerunOperations.start)
    relay = blocking(RerunOperations.relay)
    charge = blocking(RerunOperations.charge)
    once = blocking(RerunOperations.once)


class AsyncRerunSession(AsyncSession):
    send = awaitable(RerunOperations.send)
    ask = awaitable(RerunOperations.ask)
    ask_all = awaitable(RerunOperations.ask_all)
    start = awaitable_job(RerunOperations.start)
    relay = awaitable(RerunOperations.relay)
    charge = awaitable(RerunOperations.charge)
    once = awaitable(RerunOperations.once)
