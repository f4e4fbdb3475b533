"""Keeps one session's program running while it has mail: its start, idle stop and restarts."""

import asyncio
from contextlib import suppress
from contextvars import Context

from attrs import evolve, frozen

from callboard.actors.errors import CallboardError, Halted, RetryLater, SessionClosed
from callboard.actors.messages import Message
from callboard.api.session import Session
from callboard.core.operations.session import SessionOperations
from callboard.core.operations.turn import until_ended
from callboard.models.loops import in_task
from callboard.models.prompts import instructions

from .account import settle_earlier_run
from .driver import ProgramCrashed, ProgramDriver, Settings, TurnFailed
from .program import Program
from .turn import ProgramTurn
from .worktrees import branch_of, open_worktree, role_with_branch

RESTART_DELAYS = (0.5, 1, 2)  # seconds, for each crash on one message
_START_SECONDS = 120


@frozen(kw_only=True)
class Options:
    driver: type[ProgramDriver]
    settings: Settings
    worktree: bool
    timeout: float | None
    idle: float | None
    permission_timeout: float | None


class Agent:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._program: Program | None = None
        self._session: SessionOperations | None = None
        self._turn: ProgramTurn | None = None
        self._one_turn = asyncio.Lock()  # it has one conversation
        self._idling: asyncio.Task[None] | None = None
        self._crashes: dict[str, int] = {}  # by the id of the message that is to come back

    def is_over(self) -> bool:
        return bool(self._session and self._session.engine.stopped and not self._program)

    async def handle(self, session: Session, message: Message) -> object:
        turn = ProgramTurn(session, message)
        async with self._one_turn:
            if self._idling:
                self._idling.cancel()
            self._session, self._turn = turn.session, turn
            try:
                return await self._run(turn, turn.session)
            finally:
                self._turn = None
                self._idling = asyncio.create_task(self._stop_when_idle(), context=Context())

    async def close(self) -> None:
        if self._turn:
            self._turn.stop(RetryLater(0))
        async with self._one_turn:
            await self._stop("stopped")

    async def _run(self, turn: ProgramTurn, session: SessionOperations) -> object:
        try:
            await in_task(settle_earlier_run(session))
            await turn.check()
            turn.raise_if_stopped()
            if self._program and self._program.session.handle is not session.handle:
                await self._stop("stopped, as its session has ended")
            program = self._program or await turn.unless_stopped(self._start(turn, session))
            if self._options.timeout is not None:
                turn.operations.limit_time(self._options.timeout)
            result = await program.run(turn)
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
        return result

    async def _start(self, turn: ProgramTurn, session: SessionOperations) -> Program:
        options, alias, branch = self._options, session.alias, None
        settings = options.settings
        if options.worktree:
            branch, role = branch_of(alias), session.live.cards.get(alias).role
            settings = evolve(
                settings, cwd=await asyncio.to_thread(open_worktree, settings.cwd, alias)
            )
            if (told := role_with_branch(role, alias)) != role:
                await in_task(session.update(role=told))
        settings = evolve(settings, instructions=instructions(alias, branch, settings.instructions))
        program = self._program = Program(
            turn, options.driver, settings, options.permission_timeout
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
