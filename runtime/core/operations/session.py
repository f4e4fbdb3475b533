"""What a session can do. `Session` and `AsyncSession` wrap these."""

import json
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from functools import partial
from typing import Any, TypeVar

from callboard.actors import commands as cmd
from callboard.actors.errors import BadArgument, Halted
from callboard.actors.jobs import Piece
from callboard.actors.messages import OPERATOR, Message, Mode, conversation_id, handed_out, step_of
from callboard.actors.names import group_of, pin_name_of
from callboard.actors.oracle.execute import run
from callboard.actors.oracle.routes import checked_path
from callboard.actors.oracle.scope import Scope
from callboard.actors.outcomes import Answers, Outcome, Pin, Refusal
from callboard.actors.values import builder, copy_with
from callboard.core.base import validation
from callboard.core.base.jsonable import jsonable
from callboard.core.engine.drivers.asyncio_loop import running_loop
from callboard.core.engine.effects import Operation

from . import ask
from .execute import execute
from .feeds import TEXT, TOOL
from .handler_context import HandlerContext
from .job import JobOperations
from .live_board import LiveBoard
from .live_session import HandlerCall, SessionHandle, Wait, caller, handling, inside_once
from .once import once
from .paths import kept_path, tool_path
from .session_state import ReadOnlyState, StateTransaction
from .step_marks import Trail, trail
from .thread_hooks import hook_threads
from .worker_hooks import hook_tasks

_S = TypeVar("_S", bound=cmd.Send)


class SessionOperations:
    def __init__(self, live: LiveBoard, handle: SessionHandle) -> None:
        self.live = live
        self.handle = handle
        self.engine = live.engine
        self.alias = handle.alias
        self._session_classes: dict[type, Any] = {}

    def public_session(self, is_async: bool) -> Any:
        """The session object for user code that is an `async def`, or a plain one."""
        kind = self.live.session_classes[is_async]
        return self._session_classes.get(kind) or self._session_classes.setdefault(kind, kind(self))

    def given_session(self, is_async: bool) -> Any:
        """`public_session`, to pass to a handler or a tool. It is in the same job on any thread."""
        public, call = self.public_session(is_async), handling.get()
        if call is None or call.handle is not self.handle:
            return public
        hook_threads()
        if call.account() and (loop := running_loop()):
            hook_tasks(type(loop))  # type: ignore[arg-type]
        context = HandlerContext(call, inside_once.get(), tool_path.get())
        return self.live.session_classes[is_async](self, context, public)

    def send(
        self,
        to: str,
        body: str,
        *,
        data: Any = None,
        mode: Mode | str = "followup",
        reply_to: Message | str | None = None,
        new_thread: bool = False,
        key: str | None = None,
        delay: float | None = None,
        expires: float | None = None,
        force: bool = False,
        pin: str | None = None,
        question: bool = False,
    ) -> Operation[Outcome]:
        """Send to an alias or a `#group`. A refusal is in the outcome, and is never raised.

        It goes out in `delay` seconds, and is dropped if not handed over `expires` seconds after
        that. The operator's `force` skips budgets, thread limits and inbound policies.

        With `pin`, the group keeps the body under that name. A blank body unpins.

        A `question` keeps its job open until the reply, or until a notice says that none will come.
        """
        named = None if reply_to is None else validation.message_id("reply_to", reply_to)
        if validation.flag("force", force) and self.alias != OPERATOR:
            raise BadArgument("only the operator can force a send: use board.operator.send")
        call = self.calling_handler()
        send = self._keyed(
            call,
            builder(cmd.Send)(
                self.alias,
                to=validation.address(to),
                body=validation.text("body", body),
                data=validation.plain_json(data),
                mode=validation.mode(mode),
                cause=self._cause(call) if named is None else named,
                is_reply=named is not None,
                new_thread=validation.flag("new_thread", new_thread),
                key=validation.label("key", key),
                handling=call.id if call else None,
                delay=None if delay is None else validation.amount("delay", delay),
                expires=validation.seconds("expires", expires),
                force=force,
                pin=None if pin is None else pin_name_of(pin),
                question=validation.flag("question", question),
            ),
        )
        if send.question and send.mode is Mode.CONTEXT:
            raise BadArgument("a question must wake its reader: leave out mode, or question")
        yield from self.live.network.look_up(send.to)
        outcome = yield from self.live.tracing.send(send, partial(self._send_now, call))
        if call and outcome.refusal:
            call.check()
        return outcome

    def ask(
        self,
        to: str,
        body: str,
        *,
        data: Any = None,
        timeout: float | None = 300,
        new_thread: bool = False,
        key: str | None = None,
    ) -> Operation[Message]:
        """Send to one recipient and return its reply, or raise `AskFailed` or `TimeoutError`."""
        call, timeout = self.calling_handler(), validation.seconds("timeout", timeout)
        fields = self._question(call, body, data, key)
        new_thread = validation.flag("new_thread", new_thread)
        send = cmd.Send(self.alias, to=validation.address(to), new_thread=new_thread, **fields)
        send = self._keyed(call, send)
        yield from self.live.network.look_up(send.to)
        with Wait(self.engine, self.handle, call, timeout) as wait:
            asking = partial(ask.ask, self.live, self.handle, wait, timeout=timeout)
            return (yield from self.live.tracing.send(send, asking))

    def ask_all(
        self,
        to: str | Iterable[str],
        body: str,
        *,
        data: Any = None,
        timeout: float | None = 300,
        need: int | None = None,
        new_thread: bool = False,
        key: str | None = None,
    ) -> Operation[Answers]:
        """Ask a `#group` or several aliases, until all or `need` have answered or time is up.

        It raises `AskFailed` only if the whole send is refused.
        """
        call, timeout = self.calling_handler(), validation.seconds("timeout", timeout)
        address, aliases = validation.recipients(to)
        need = None if need is None else validation.whole("need", need, 1)
        fields = self._question(call, body, data, key)
        fields["new_thread"] = validation.flag("new_thread", new_thread)
        send = self._keyed(
            call, cmd.AskAll(self.alias, to=address, aliases=aliases, need=need, **fields)
        )
        for alias in aliases:
            yield from self.live.network.look_up(alias)
        with Wait(self.engine, self.handle, call, timeout) as wait:
            asking = partial(ask.ask_all, self.live, self.handle, wait)
            return (yield from self.live.tracing.send(send, asking))

    def start(
        self,
        to: str,
        body: str,
        *,
        data: Any = None,
        key: str | None = None,
        budget: Mapping[str, float | None] | None = None,
        deadline: float | None = None,
        conversation: str | None = None,
        account: str | None = None,
    ) -> Operation[JobOperations]:
        """Start a job at one recipient, or raise `AskFailed`. The same `key` gives the same job.

        `budget` has `turns`, `tokens` or `cost`, and `deadline` is in seconds. The jobs of one
        `conversation` run one at a time, and `account` is who pays. A child has its parent's.
        """
        return self.start_on_branch(
            None, to, body, data, key, budget, deadline, conversation, account
        )

    def start_on_branch(
        self,
        branch: str | None,
        to: str,
        body: str,
        data: Any = None,
        key: str | None = None,
        budget: Mapping[str, float | None] | None = None,
        deadline: float | None = None,
        conversation: str | None = None,
        account: str | None = None,
    ) -> Operation[JobOperations]:
        """With a `branch`, the job follows up the one that made it."""
        call, key = self.calling_handler(), validation.label("key", key)
        account = validation.opaque_name("account", account)
        conversation = validation.opaque_name("conversation", conversation)
        if key and (account or conversation):  # two customers may choose the same key
            key = json.dumps([account, conversation, key], ensure_ascii=False)
        send = self._keyed(
            call,
            builder(cmd.Send)(
                self.alias,
                to=validation.address(to),
                body=validation.text("body", body),
                data=validation.plain_json(data),
                key=key,
                handling=call.id if call else None,
                starts=True,
                budget=validation.job_budget(budget),
                deadline=validation.seconds("deadline", deadline),
                branch=branch,
                account=account,
                conversation=conversation,
            ),
        )
        yield from self.live.network.look_up(send.to)
        if call is None:
            outcome = yield from self.live.tracing.send(send, partial(self._send_now, None))
        else:
            with Wait(self.engine, self.handle, call, None) as wait:
                starting = partial(ask.start, self.live, self.handle, wait)
                outcome = yield from self.live.tracing.send(send, starting)
        if refused := ask.refusal_of(outcome):
            if call:
                call.check()
                call.track_fallbacks().note_failure(send, send.key, send.to, refused)
            raise refused
        if call:
            call.track_fallbacks().note_child(send, outcome.id)
        return JobOperations(self.live, outcome.id)

    def relay(self, message: Message | str) -> Operation[Outcome]:
        """Pass a group message on to this session's neighbours, less those who already had it."""
        relay = cmd.Relay(self.alias, validation.message_id("message", message))
        with self.engine.lock:
            is_gone = not self.engine.view.find_mail(self.alias, relay.id)
        if isinstance(message, Message) and is_gone:
            body, data = validation.text("body", message.body), validation.plain_json(message.data)
            relay = cmd.Relay(self.alias, relay.id, body, data)
        relaying = partial(self._send_when_resumed, self.calling_handler())
        return (yield from self.live.tracing.send(relay, relaying))

    def pins(self, group: str | None = None) -> Operation[list[Pin]]:
        """The current pins of this session's groups, or of one, by group and then name."""
        address = None if group is None else f"#{group_of(group)}"
        if not self.calling_handler():  # a running handler may finish after its session is closed
            self.handle.check()
        pins = yield from self.engine.read(lambda: self.engine.view.pins(self.alias))
        return [pin for pin in pins if address in (None, pin.group)]

    def once(self, name: str, function: Callable[..., Any], *args: Any) -> Operation[Any]:
        """Run `function(*args)` and log its JSON result against the message being handled.

        If that message is handed over again, this step gets that result and runs nothing. With
        `args`, which are JSON, it is known by its name and those, so its code may change freely.
        """
        name = validation.text("name", name, validation.MOST_NAME_CHARACTERS)
        if not callable(function):
            raise validation.wrong("function", function, "a function, to call with args")
        if (call := self._step_call()).fallbacks:
            call.fallbacks.before_work(None)
        return (yield from once(self.live, self.alias, call, name, function, args))

    def once_in_order(self, name: str, function: Callable[[], Any]) -> Operation[Any]:
        """`once` for an adapter: the nth use of a name gets the nth result."""
        return (
            yield from once(self.live, self.alias, self._step_call(), name, function, by_order=True)
        )

    def _step_call(self) -> HandlerCall:
        if (call := self.calling_handler()) is None:
            raise BadArgument(
                "once needs a message to log against: call it in the session's handler"
            )
        return call

    def check(self) -> Operation[None]:
        """Call it before a model call. It raises `Halted` if the session is not to go on."""
        return self.check_for_model(None)

    def check_for_model(self, unpriced: str | None) -> Operation[None]:
        """`unpriced` is the model that is about to be called, if it has no known price."""
        call = self.calling_handler()
        with self.engine.lock:
            self._check_may_act(call)
            check = cmd.Check(self.alias, self._cause(call), unpriced)
            checking = None if call else self.engine.submit(check)
            halt: Refusal | None = self.engine.execute(check) if call else None
            job = self.engine.view.job(call.job) if halt and call and call.job else None
        if checking:
            halt = yield from checking
        elif halt and call:  # mail of a stopped job would come straight back, for ever
            call.told_to_halt = not (job and job.reason)
            yield from self.engine.committed()
        if halt:
            raise Halted(halt.reason, halt.detail)

    def state(self) -> MutableMapping[str, Any]:
        if (call := self.calling_handler()) is None:
            return ReadOnlyState(self.engine, self.alias)
        with self.engine.lock:  # its threads must share one
            if call.state is None:
                call.state = StateTransaction(self.engine, self.alias)
        return call.state

    def conversation(self) -> MutableMapping[str, Any]:
        call = self.calling_handler()
        if not (call and call.message and call.message.conversation):
            raise BadArgument(
                "session.conversation is that of the message being handled: use it in a handler, "
                "of a job that was started with conversation="
            )
        with self.engine.lock:
            if call.conversation is None:
                name = conversation_id(call.message.account, call.message.conversation)
                call.conversation = StateTransaction(self.engine, self.alias, name)
        return call.conversation

    def emit(self, text: str) -> Operation[None]:
        """Add text to the stream of the handler's job. Outside a job, nobody reads it."""
        yield from ()
        text = validation.text("text", validation.mended(text) if isinstance(text, str) else text)
        if self.calling_handler() is None:
            raise BadArgument("emit adds to the stream of a handler's job: call it in the handler")
        if text:
            self._say(Piece(TEXT, text))

    def note_tool(self, name: str, arguments: Any) -> None:
        """Tell the stream of the caller's job, if it has one, that a tool is about to run."""
        if self.job_in_hand():
            self._say(Piece(TOOL, name, {"tool": name, "arguments": jsonable(arguments)}))

    def _say(self, piece: Piece) -> None:
        with self.engine.lock:
            if (call := self.calling_handler()) and self.live.handlers.may_record(call):
                self.live.feeds.say(call, piece)

    def inbox(self, wait: float | None = 0, limit: int | None = None) -> Operation[list[Message]]:
        """Unacknowledged mail, after waiting up to `wait` seconds for any that wakes."""
        limit = None if limit is None else validation.whole("limit", limit, 1)
        return (yield from self.read(validation.seconds("wait", wait), cmd.Read(self.alias, limit)))

    def read(self, wait: float | None, read: cmd.Read) -> Operation[list[Message]]:
        handle, engine = self.handle, self.engine
        if self.alias == OPERATOR:
            with engine.lock:
                if len(handle.readers) < 2:
                    handle.readers.add(caller())
        if wait == 0:
            return (yield from self._read_now(read))
        self.live.forbid_in_handler("inbox(wait=...)", "return, and the next message will come")
        deadline = engine.timers.after(wait)
        while True:  # reading may find that a budget is spent, and so give nothing after all
            yield from engine.until_current(
                lambda: handle.ending or engine.view.next_waking(self.alias), handle.mail, deadline
            )
            if (messages := (yield from self._read_now(read))) or engine.timers.passed(deadline):
                return messages

    def _read_now(self, read: cmd.Read) -> Operation[list[Message]]:
        handle, engine = self.handle, self.engine
        with engine.lock:
            handle.check()
            mail = self.live.tracing.before_read(read)
            reading = engine.submit(read)
        messages: list[Message] = yield from reading
        if mail:
            given = {message.id for message in messages}
            self.live.tracing.received(self.alias, (m for m in mail if m.message.id in given))
        return messages

    def ack(self, *messages: Message | str) -> Operation[None]:
        """Remove mail that has been dealt with. Mail that is already gone is skipped."""
        ids = [
            m.id if type(m) is Message else validation.message_id("each argument of ack", m)
            for m in messages
        ]
        yield from self._do(cmd.Ack(self.alias, tuple(ids)))

    def update(
        self,
        /,
        *,
        title: str | None = None,
        role: str | None = None,
        skills: Iterable[str] | None = None,
        groups: Iterable[str] | None = None,
        **others: Any,
    ) -> Operation[None]:
        """Change the card. Fields left out keep their values, and the alias never changes."""
        if others:
            raise BadArgument(
                f"cannot update {', '.join(others)}: a card has title, role, skills and groups"
            )
        self._not_for_operator("has no card")
        fields = validation.card_fields(title, role, skills, groups)
        yield from self._do(cmd.Update(self.alias, **fields))
        yield from self.live.network.wait_for_card_published(self.alias)

    def charge(
        self,
        tokens: int = 0,
        cost: float = 0,
        *,
        model: str | None = None,
        message: Message | str | None = None,
        key: str | None = None,
    ) -> Operation[None]:
        """Report model usage, against the thread of `message` or else of the current cause.

        A charge with a `key` that this session has used before is skipped.
        """
        tokens, cost = validation.whole("tokens", tokens), validation.amount("cost", cost)
        call = self.calling_handler()
        cause = self._cause(call) if message is None else validation.message_id("message", message)
        model, key = validation.label("model", model), validation.label("key", key)
        charge = cmd.Charge(self.alias, tokens=tokens, cost=cost, model=model, cause=cause, key=key)
        yield from self.record_charge(charge)

    def record_charge(self, charge: cmd.Charge) -> Operation[None]:
        """`charge`, for one that callboard made from a model's call."""
        call, cause = self.calling_handler(), charge.cause
        with self.engine.lock:
            # A handler may report what it spent even if its session was closed while it ran.
            if not call:
                self.handle.check()
            elif not self.engine.active:  # or its process has been replaced
                return self.engine.post(charge)
            charging = self.engine.submit(charge)
        if (yield from charging):
            self.live.tracing.charged(charge, call.span if call and call.id == cause else None)

    def navigate(self, path: str) -> Operation[Scope]:
        """Move to a path, and return the scope there."""
        if kept := kept_path(self):
            kept.move(checked_path(path) or "/")
            return (yield from self.scope())
        scope: Scope = yield from self._do(cmd.Navigate(self.alias, checked_path(path) or "/"))
        if call := self.calling_handler():
            with self.engine.lock:
                call.move(scope.path)
        return scope

    def scope(self) -> Operation[Scope]:
        """The tools of this session's view at distance 0, and those one hop away at distance 1."""
        kept = kept_path(self)
        look = cmd.Look(self.alias, kept.path) if kept else cmd.Look(self.alias)
        scope: Scope = yield from self._do(look)
        return scope

    def execute(
        self,
        refs: str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]],
        args: Mapping[str, Any] | None = None,
    ) -> Operation[run.Execution]:
        """Run the steps of tools or fragments in order, as far as the view allows."""
        return (yield from execute(self, refs, args))

    def close(self) -> Operation[None]:
        """Go offline, keeping the card, groups and mail. A running handler may still finish."""
        self._not_for_operator("is always online")
        with self.engine.lock:
            self.live.close_session(self.handle)
        if not self.engine.stopped:
            yield from self.engine.flush()
            yield from self.live.network.wait_for_card_published(self.alias)

    def leave(self) -> Operation[None]:
        """Go for good. Waiting mail is dead-lettered, and its senders are told."""
        self._not_for_operator("cannot leave")
        with self.engine.lock:
            self.handle.check()
            # Inside its own handler, put off leaving until that returns, or the reply is lost.
            self.handle.leaving = bool((call := self.calling_handler()) and call.current)
            going = self.engine.submit(
                (cmd.Close if self.handle.leaving else cmd.Leave)(self.alias)
            )
        yield from going
        yield from self.live.network.wait_for_card_published(self.alias)

    def in_handler(self) -> bool:
        return self.calling_handler() is not None

    def in_turn(self) -> bool:
        """The caller is a model's turn, whose final text is its answer."""
        return (call := self.calling_handler()) is not None and call.is_turn

    def job_in_hand(self) -> str | None:
        return call.job if (call := self.calling_handler()) else None

    def message_in_hand(self) -> Message | None:
        """A copy of the one being handled or, for a session that follows, of the last it read."""
        if call := self.calling_handler():
            return handed_out(call.message) if call.message else None
        with self.engine.lock:
            return self.engine.view.last_read_message(self.alias) if self.handle.follow else None

    def cause(self) -> str | None:
        """The message that what the caller does now is put down to."""
        return self._cause(self.calling_handler())

    def _do(self, command: cmd.Command) -> Operation[Any]:
        with self.engine.lock:
            self.handle.check()
            doing = self.engine.submit(command)
        return (yield from doing)

    def _send(self, call: HandlerCall | None, command: cmd.Command) -> Operation[Outcome]:
        """Call it under the lock, and run what it gives outside."""
        self._check_may_act(call)
        return self.live.send(command)

    def _send_now(self, call: HandlerCall | None, command: cmd.Command) -> Operation[Outcome]:
        with self.engine.lock:
            return self._send(call, command)

    def _send_when_resumed(
        self, call: HandlerCall | None, command: cmd.Command
    ) -> Operation[Outcome]:
        while True:
            with self.engine.lock:
                if not (call and self.engine.view.is_paused(self.alias)):
                    ending = self._send(call, command)
                    break
            with Wait(self.engine, self.handle, call, None) as wait:
                yield from wait.until_resumed()
        return (yield from ending)

    def _check_may_act(self, call: HandlerCall | None) -> None:
        if call:
            self.engine.catch_up()  # its job's deadline may have passed
            call.check()
        self.handle.check()

    def _question(
        self, call: HandlerCall | None, body: object, data: object, key: object
    ) -> dict[str, Any]:
        cause = self._cause(call)
        with self.engine.lock:
            again = self.engine.view.is_redelivered(self.alias, cause)
        return {
            "body": validation.text("body", body),
            "data": validation.plain_json(data),
            "key": validation.label("key", key),
            "cause": cause,
            "handling": call.id if call else None,
            "ask": True,
            "blocks": call.current if call else self.handle.handler is None,
            "again": again,
            "process": "" if call else self.engine.process,
        }

    def _keyed(self, call: HandlerCall | None, send: _S) -> _S:
        """A handler's send gets a key of its own, so that running it again repeats nothing."""
        if call is None:
            return send
        if send.key is None and (call.current or self._may_record(call)):
            content = (
                *(
                    send.to,
                    send.body,
                    "null" if send.data is None else json.dumps(send.data, sort_keys=True),
                    str(send.mode),
                    send.cause,
                ),
                *([send.pin] if send.pin else []),
                *(send.ask, send.starts, send.new_thread, isinstance(send, cmd.AskAll)),
                *(["question"] if send.question else []),
                *([send.account, send.conversation] if send.account or send.conversation else []),
            )
            send = copy_with(send, key=call.key_for(content))
        if call.fallbacks:
            call.fallbacks.before_work(send)
        came = trail.get()
        # Without its count, which identical sends in two branches may get in either order.
        sent = send.key.rpartition("#")[0] if send.key and step_of(send.key) else send.key
        trail.set(Trail(came.entry, came.after, sent or ""))
        return send

    def _may_record(self, call: HandlerCall) -> bool:
        with self.engine.lock:
            return self.live.handlers.may_record(call)

    def calling_handler(self) -> HandlerCall | None:
        """The caller, if it is this session's handler.

        So is a task left by one that broke off, such as a branch of `gather`. As anyone else, it
        would act outside the job and its budgets, and the next run would do the same work again.
        """
        call = handling.get()
        is_own = call and call.handle is self.handle and (call.is_calling() or call.broke_off)
        return call if is_own else None

    def _cause(self, call: HandlerCall | None) -> str | None:
        if call:
            return call.id
        return self.engine.view.last_read(self.alias) if self.handle.follow else None

    def _not_for_operator(self, why: str) -> None:
        if self.alias == OPERATOR:
            raise BadArgument(f"the operator {why}")
