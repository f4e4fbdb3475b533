"""A session's wait for a reply, a job or its turn."""

from collections.abc import Callable, Iterable
from typing import Self

from callboard.core.engine.effects import Operation, Signal
from callboard.core.engine.engine import Engine
from callboard.core.engine.timers import NEVER, Countdown, Deadline

from .live_session import HandlerCall, SessionHandle, inside_once


class Wait:
    """It is cut short if the session ends, or the job of the handler that waits.

    Its timeout stands still while the operator has paused any of the aliases that `sides` gives.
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
        self.inside_once = inside_once.get()
        self._engine = engine
        self._handle = handle
        self._countdown = Countdown(engine.timers, timeout)

    def __enter__(self) -> Self:
        with self._engine.lock:
            self._handle.waits[self] = None
        return self

    def __exit__(self, *_: object) -> None:
        with self._engine.lock:
            del self._handle.waits[self]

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
        self._countdown.stand_still(paused)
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
                    return True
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
