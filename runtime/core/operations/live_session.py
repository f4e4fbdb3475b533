"""The in-memory state of a joined session: its handle, its handler calls and their waits."""

import asyncio
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from enum import IntEnum
from hashlib import blake2b
from types import CodeType
from typing import TYPE_CHECKING, Any, Self

from attrs import Factory, define, frozen

from callboard.actors.commands import Join
from callboard.actors.errors import BadArgument, Halted, SessionClosed
from callboard.actors.events import AskEnded
from callboard.actors.jobs import Piece
from callboard.actors.messages import Letter, Message, Reason, step_key
from callboard.actors.outcomes import Refusal
from callboard.core.engine.drivers.asyncio_loop import running_loop
from callboard.core.engine.effects import Operation, Signal, Spawn
from callboard.core.engine.engine import Engine
from callboard.core.engine.timers import NEVER, Countdown, Deadline

from .code_digests import code_of
from .fallbacks import Fallbacks
from .spans import Span
from .step_marks import Trail, trail

if TYPE_CHECKING:
    from .session_state import StateTransaction
    from .step_matching import StepMatcher

MOST_STEPS = 10_000  # the sends, and the uses of `once`, that are recorded for one message


class Tie(IntEnum):
    """How a caller's step is known, surest first. See `context_choice.py`."""

    DIRECT = 0  # by its own context, or as work that was given to a pool
    BY_THREAD = 1  # by what started its thread
    BY_LOOP = 2  # the same, but it is in a loop, which may take work from a queue
    BY_SESSION = 3  # only by the session that it calls: it may be working for any open step


@frozen
class Handler:
    function: Callable[..., Any]
    is_async: bool
    retries: int
    timeout: float | None
    spawn: Spawn
    concurrency: int = 1
    one_call_per_job: bool = False  # other mail of that job waits, or joins the call's turn


@define(eq=False)
class PendingAsk:
    """An ask that callers are waiting on. `result` is its reply, or why it failed."""

    waits: list["Wait"] = Factory(list)
    result: Letter | AskEnded | None = None
    asked_in: int = 0  # the board's last record when the first of them began to wait


@define(eq=False)
class SessionHandle:
    alias: str
    follow: bool = False
    handler: Handler | None = None
    give_session: Callable[[], Any] = lambda: None  # makes the one to pass to its handler
    mail: Signal = Factory(Signal)
    asks: dict[str, PendingAsk] = Factory(dict)
    waits: dict["Wait", None] = Factory(dict)
    # By address and job, the asks that are waiting for the rate limit, oldest first.
    rate_queues: dict[tuple[str, str | None], dict["Wait", None]] = Factory(dict)
    ending: str | None = None  # how the session ended, in words for `SessionClosed`
    readers: set[int] = Factory(set)  # the first two callers that read the operator's inbox
    is_quick: bool = False  # its handler's last call was brief, and gave nothing to log
    reserved_in: int = 0  # the record that reserved its latest run
    leaving: bool = False  # it leaves once its handlers have returned
    join: Join | None = None  # what makes it so again, when this process takes over
    stands_by: bool = False  # its handler is in another process, for as long as that is active
    rejoins: bool = False  # its process was taken for gone, and has yet to join it again
    groups_wait: bool = False  # only this process's config allows them, and it is not in force

    def check(self) -> None:
        if self.ending:
            raise SessionClosed(f"{self.alias} {self.ending}: join again to get a new session")

    def end(self, how: str) -> None:
        self.ending = self.ending or how
        self.mail.fire()
        for wait in self.waits:
            wait.signal.fire()


@define
class KeptPath:
    """A path that the caller keeps. To the tools that run at it, it stands for the session's."""

    handle: SessionHandle
    path: str
    active: bool = True  # a task that a tool started may outlive the call
    moved_in: str = ""  # the `inside_once` of the last move
    moved_by_thread: bool = False  # which may have been working for any open step

    def move(self, path: str) -> None:
        self.path, self.moved_in = path, inside_once.get()
        self.moved_by_thread = tie.get() is not Tie.DIRECT


@define(eq=False)
class HandlerCall:
    """One call of a handler or subscriber. Tasks that it started may outlive it."""

    engine: Engine
    handle: SessionHandle | None = None
    id: str = ""
    job: str | None = None
    message: Message | None = None
    active: bool = True  # it has not returned
    current: bool = True  # nor timed out, nor been replaced: what it returns will count
    ended_job: Refusal | None = None  # its message was withdrawn with its job
    timed_out: bool = False
    broke_off: bool = False  # it ended with its work unfinished, so its tasks are to stop too
    is_turn: bool = False  # a model's turn, which answers with a `FinalText`
    joined: tuple[str, ...] = ()  # further mail that its turn has taken
    wrote_to: frozenset[str] = frozenset()  # of its `FinalText`
    reserved_in: int = 0  # in a run: once that record is committed, its own start need not be
    told_to_halt: bool = False  # by `check`, so its message is to come back
    state: "StateTransaction | None" = None
    conversation: "StateTransaction | None" = None
    callers: dict[int, Trail] = Factory(dict)  # its threads, each with its trail as a worker
    path: KeptPath | None = None  # its own, or else where it last moved the session
    said: dict[str, list[Piece]] = Factory(dict)  # by step, what the log has yet to get
    waits_in_place: bool = False  # for an approval, since running it again would not repeat it
    approvals: tuple[str, ...] = ()  # the ids of those that have no answer: see `approvals.py`
    finishing: tuple[str, ...] = ()  # the steps beside them, which go on to their end
    span: Span | None = None
    open_once: tuple[str, ...] = ()  # the `inside_once` of each use that is under way
    queued_once: tuple[str, ...] = ()  # those of them that began as `Tie.BY_SESSION`
    has_waiters: bool = False  # a step may be waiting for a worker: see `queued_work.py`
    waits: tuple["Wait", ...] = ()  # its own among those of its handle
    matcher: "StepMatcher | None" = None
    fallbacks: Fallbacks | None = None  # from its first child or failed ask on
    changed: str | None = None  # why it is to fail, whatever it returns: see `Reason.CHANGED`
    refusal: str | None = None  # of one of its workers, which it might otherwise never hear of
    doubted: tuple[str, ...] = ()  # the results that it failed over
    give_up_place: Callable[[], object] | None = None  # among the `workers`
    on_wait: Callable[[], None] | None = None  # called under the lock as it starts to wait
    # For a rerun: the seconds by which to put off a wait's `sooner`, asked as that comes.
    lateness: Callable[[], float] | None = None
    _uses: dict[str, int] | None = None
    _steps: int = 0

    def account(self) -> str | None:
        return self.message.account if self.message else None

    def entry(self) -> CodeType | None:
        """The function of the step that the caller is in, or else the handler's."""
        handler = self.handle and self.handle.handler
        return trail.get().entry or (code_of(handler.function) if handler else None)

    def awaited_tools(self) -> str:
        """If it is waiting for `mount` or `bind`, words that say so. Call it under the lock."""
        return next((wait.for_tools for wait in self.waits if wait.for_tools), "")

    def check(self, *, may_wait: bool = False) -> None:
        """With `may_wait`, an approval that has no answer is no reason to halt."""
        if self.job and not (self.current or self.ended_job or self._has_returned()):
            with self.engine.lock:  # no message is left to halt it by
                self.ended_job = self.engine.view.job_ending(self.job, Reason.TIMEOUT)
        if self.ended_job:
            raise Halted(self.ended_job.reason, self.ended_job.detail)
        if self.changed:
            raise Halted(Reason.CHANGED, self.changed)
        if self.approvals and not (may_wait or inside_once.get().startswith(self.finishing)):
            raise self.halt_for_approval()
        if self.broke_off and not self.is_calling():
            raise Halted(Reason.INTERRUPTED, "the handler that started this task has broken off")

    def check_step_known(self, what: str) -> None:
        """A run that skips the step which this is for could give its result to another."""
        if tie.get() is not Tie.BY_SESSION:
            return
        with self.engine.lock:
            others = [use for use in self.open_once if not use.startswith(self.queued_once)]
        if any(not inside_once.get().startswith(use) for use in others):
            self.check(may_wait=True)
            raise BadArgument(
                f"{what} came by a queue while a step was running, and may or may not be part of "
                "it: queue it with a Future that the step waits on, or as "
                "contextvars.copy_context().run"
            )

    def _has_returned(self) -> bool:
        """It finished its work, so a thread or a task that it left is free to go on."""
        return not (self.is_calling() or self.broke_off or self.timed_out or self.is_turn)

    def await_approval(self, id: str) -> None:
        """Call it under the lock. The steps around the caller cannot finish in this run."""
        beside = self.finishing if self.approvals else self.open_once
        self.finishing = tuple(use for use in beside if not inside_once.get().startswith(use))
        self.approvals += (id,)

    def halt_for_approval(self) -> Halted:
        return Halted(Reason.APPROVAL, "it is run again once the operator has answered")

    def move(self, path: str) -> None:
        """Call it under the lock."""
        if self.handle:
            self.path = self.path or KeptPath(self.handle, path)
            self.path.move(path)

    def transactions(self) -> list["StateTransaction"]:
        return [each for each in (self.state, self.conversation) if each is not None]

    def track_fallbacks(self) -> Fallbacks:
        with self.engine.lock:
            alias = self.handle.alias if self.handle else ""
            self.fallbacks = self.fallbacks or Fallbacks(self.engine, alias, self.id)
            return self.fallbacks

    def is_calling(self) -> bool:
        """Whether the code that is running now belongs to it: a step may outlive its handler."""
        return self.active or inside_once.get() in self.open_once

    def next_use(self, name: str) -> str | None:
        """A name for this use of `name`, which the same use gets when the handler is run again.

        Uses inside a `once` are counted apart, since a rerun skips them.
        """
        self._steps += 1
        if self._steps > MOST_STEPS:
            return None
        self._uses, name = self._uses or {}, inside_once.get() + name
        self._uses[name] = count = self._uses.get(name, 0) + 1
        return f"{name}#{count}"

    def key_for(self, content: object) -> str | None:
        name = counted_apart(blake2b(repr(content).encode(), digest_size=8).hexdigest())
        with self.engine.lock:  # its threads may send the same words at once
            use = self.next_use(name)
        return step_key(self.id, use) if use else None


class Wait:
    """A session's wait for a reply, a job or its turn.

    It is cut short if the session ends, or the job of the handler that waits. Its timeout stands
    still while the operator has paused any of the aliases that `sides` gives. So does a handler's
    while its process hands the board over, or the database is away: no work for it can start then.
    """

    def __init__(
        self,
        engine: Engine,
        handle: SessionHandle,
        call: HandlerCall | None,
        timeout: float | None,
    ) -> None:
        self.signal = Signal()
        self.call = call
        self.sides: Callable[[], Iterable[str | None]] = tuple
        self.ready: Callable[[], object] | None = None  # what it waits for, inside `until`
        self.for_tools = ""  # if it waits for `mount` or `bind`, words that say so
        self.for_approval = False  # see `approval_waits.py`
        self.inside_once = inside_once.get()
        self._engine = engine
        self._handle = handle
        self._countdown = Countdown(engine.timers, timeout)

    def __enter__(self) -> Self:
        with self._engine.lock:
            self._handle.waits[self] = None
            if self.call and self.call.handle is self._handle:
                self.call.waits += (self,)
        return self

    def __exit__(self, *_: object) -> None:
        with self._engine.lock:
            del self._handle.waits[self]
            self.sides, self.ready = tuple, None  # or each wait would leave a cycle behind
            if self.call:
                self.call.waits = tuple(each for each in self.call.waits if each is not self)

    def check(self) -> None:
        if self.call:
            self.call.check()
        self._handle.check()

    def is_cut_short(self) -> bool:
        return bool(self._handle.ending or (self.call and self.call.ended_job))

    def has_timed_out(self) -> bool:
        return self._countdown.is_over()

    def is_blocked(self, past: Deadline | None) -> bool:
        """It has nothing to go on with, and its timeout is not before `past`."""
        own = self._countdown.deadline
        if past and (own.real < past.real or own.on_clock < past.on_clock):
            return False
        return self.ready is not None and not (
            self.ready() or self.is_cut_short() or self.has_timed_out()
        )

    def note_change(self) -> None:
        """Call it under the lock when its condition, or a pause, may have changed."""
        view = self._engine.view
        paused = view.is_anyone_paused() and any(view.is_paused(a) for a in self.sides() if a)
        is_held = self.call and not self.inside_once and self._engine.is_handing_over()
        is_held = is_held or (self.call and self._engine.is_log_away)
        self._countdown.stand_still(paused or self.for_approval or bool(is_held))
        self.signal.fire()

    def until(self, ready: Callable[[], object], sooner: Deadline = NEVER) -> Operation[bool]:
        """False if it timed out. It also returns, with true, at the deadline `sooner`."""
        engine, countdown = self._engine, self._countdown
        while True:
            with engine.lock:
                engine.catch_up()
                self.note_change()
                self.ready = None
                if ready():
                    return True
                self.check()
                if countdown.is_over():
                    return False
                if engine.timers.passed(sooner):
                    if not (self.call and self.call.lateness and (late := self.call.lateness())):
                        return True
                    sooner = engine.timers.after(late)
                deadline, self.ready = countdown.deadline, ready
                if self.call and self.call.on_wait:
                    self.call.on_wait()

            def has_changed(deadline: Deadline = deadline) -> object:
                return ready() or self.is_cut_short() or countdown.deadline is not deadline

            yield from engine.until(has_changed, self.signal, deadline.or_sooner(sooner))

    def until_resumed(self) -> Operation[None]:
        """A running handler of a paused session asks nothing, and is given no reply."""
        view, alias = self._engine.view, self._handle.alias
        while self.call and view.is_paused(alias):
            with self._engine.lock:
                self.note_change()
                self.check()
            yield from self._engine.until(
                lambda: self.is_cut_short() or not view.is_paused(alias), self.signal, NEVER
            )


handling: ContextVar[HandlerCall | None] = ContextVar("callboard_handling", default=None)
inside_once: ContextVar[str] = ContextVar("callboard_inside_once", default="")
tie: ContextVar[Tie] = ContextVar("callboard_tie", default=Tie.DIRECT)


def counted_apart(name: str) -> str:
    """A thread may send for a step that a later run skips, and its sends must not go to others."""
    return name if tie.get() is Tie.DIRECT else f"+{name}"


def caller() -> int:
    """A number for the task that is running, or else for the thread."""
    task = asyncio.current_task() if running_loop() else None
    return id(task) if task else threading.get_ident()


def handling_in(engine: object) -> HandlerCall | None:
    current = handling.get()
    return current if current and current.is_calling() and current.engine is engine else None
