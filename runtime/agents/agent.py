"""Keeps one session's program running while it has mail: its start, idle stop and restarts."""

import asyncio
from contextlib import suppress
from contextvars import Context
from functools import partial

from attrs import evolve, frozen

from callboard.actors.errors import CallboardError, Halted, RetryLater, SessionClosed
from callboard.core.operations.session import SessionOperations
from callboard.core.operations.turn import until_ended
from callboard.models.loops import in_task, off_the_loop
from callboard.models.prompts import instructions

from .account import settle_earlier_run
from .driver import ProgramCrashed, ProgramDriver, Settings, TurnFailed
from .program import Program
from .turn import ProgramTurn
from .workspace.briefing import briefing
from .workspace.keeper import Keeper
from .workspace.work import Work

RESTART_DELAYS = (0.5, 1, 2)  # seconds, for each crash on one message
_START_SECONDS = 120
_IN_AN_ACCOUNT = (
    "Other customers' work is on this machine, so commands and files outside your folder are "
    "closed to you, unless the operator has allowed them. Use the board's tools."
)


@frozen(kw_only=True)
class Options:
    driver: type[ProgramDriver]
    settings: Settings
    worktree: bool
    timeout: float | None
    idle: float | None
    permission_timeout: float | None


class Agent:
    """One conversation of a program's: that of a session, a branch or a customer."""

    def __init__(self, options: Options, work: Work | None = None) -> None:
        self._options, self._work = options, work
        self._program: Program | None = None
        self._session: SessionOperations | None = None
        self._turn: ProgramTurn | None = None
        self._one_turn = asyncio.Lock()  # it has one conversation
        self._idling: asyncio.Task[None] | None = None
        self._crashes: dict[str, int] = {}  # by the id of the message that is to come back
        self._callers = 0  # of `handle`
        self._stopping: asyncio.Task[None] | None = None

    def is_over(self) -> bool:
        return bool(self._session and self._session.engine.stopped and not self._program)

    def is_idle(self) -> bool:
        """Its program runs, and has nothing to do."""
        return bool(self._program and not (self._callers or self._stopping))

    def holds_nothing(self) -> bool:
        return not (self._program or self._callers or self._crashes or self._one_turn.locked())

    def stop_soon(self) -> None:
        async def stop() -> None:
            async with self._one_turn:
                await self._stop("stopped, to make room for other conversations")
                if self._idling:
                    self._idling.cancel()
                self._stopping = None

        self._stopping = asyncio.create_task(stop(), context=Context())

    async def handle(self, turn: ProgramTurn) -> object:
        self._callers += 1
        try:
            return await self._handle(turn)
        finally:
            self._callers -= 1

    async def _handle(self, turn: ProgramTurn) -> object:
        async with self._one_turn:
            if self._idling:
                self._idling.cancel()
            self._session, self._turn = turn.session, turn
            try:
                return await self._run(turn, turn.session)
            except BaseException:
                if self._work:
                    await self._work.keep()
                raise
            finally:
                self._turn = None
                self._idling = asyncio.create_task(self._stop_when_idle(), context=Context())

    async def close(self) -> None:
        if self._turn:
            self._turn.stop(RetryLater(0))
        async with self._one_turn:
            await self._stop("stopped")
            if self._idling:
                self._idling.cancel()

    async def _run(self, turn: ProgramTurn, session: SessionOperations) -> object:
        try:
            await in_task(settle_earlier_run(session))
            await turn.check()
            turn.raise_if_stopped()
            if self._program and self._program.session.handle is not session.handle:
                await self._stop("stopped, as its session has ended")
            if self._program and await self._program.is_forgotten():
                await self._stop("stopped, as its conversation was forgotten")
            if work := self._work:
                stop = partial(self._stop, "stopped, as its worktree is made anew")
                await turn.unless_stopped(work.prepare(turn, stop))
            program = self._program or await turn.unless_stopped(self._start(turn, session))
            if self._options.timeout is not None:
                turn.operations.limit_time(self._options.timeout)
            turn.briefing = partial(briefing, turn)
            run = partial(program.run, turn)
            result = await (work.run(turn, run) if work else run())
        except SessionClosed:
            raise RetryLater(0) from None
        except ProgramCrashed as crash:
            await self._stop(f"crashed: {crash}")
            turn.raise_if_stopped()
            if (earlier := self._crashes.pop(turn.message.id, 0)) < len(RESTART_DELAYS):
                self._crashes[turn.message.id] = earlier + 1
                raise RetryLater(RESTART_DELAYS[earlier]) from crash
            raise
        except (Halted, RetryLater, TurnFailed):
            raise
        except BaseException:
            await self._stop("stopped after an error")
            raise
        self._crashes.pop(turn.message.id, None)
        await turn.say(result.text)
        return result

    async def _start(self, turn: ProgramTurn, session: SessionOperations) -> Program:
        options, work = self._options, self._work
        if work:
            await work.catch_up()  # a program reads its project's instructions as it starts
        settings = work.settings() if work else options.settings
        if keeper := Keeper.of(session.engine):
            others = await off_the_loop(keeper.projects()[0].never_committed)
            settings = evolve(settings, other_secrets=others)
        told = instructions(session.alias, bool(work), settings.instructions)
        if turn.message.account:
            told = f"{told}\n\n{_IN_AN_ACCOUNT}"
        program = self._program = Program(
            turn,
            options.driver,
            evolve(settings, instructions=told),
            options.permission_timeout,
            work.branch if work else None,
        )
        try:
            await asyncio.wait_for(program.start(), _START_SECONDS)
        except TimeoutError:
            raise ProgramCrashed(f"it was not ready after {_START_SECONDS} s") from None
        except (asyncio.CancelledError, RetryLater, TurnFailed):
            await self._stop("stopped as it was starting")
            raise
        return program

    async def _stop(self, why: str) -> None:
        program, self._program = self._program, None
        if program:
            await program.stop(why)

    async def _stop_when_idle(self) -> None:
        if self._program is None:
            return
        why, idle = "stopped", self._options.idle
        with suppress(CallboardError):  # its board has closed
            if not await in_task(until_ended(self._program.session, idle)):
                why = f"stopped after {idle:g} s without mail"
        async with self._one_turn:
            await self._stop(why)
