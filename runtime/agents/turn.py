"""One turn of a run agent: its mail, what it may do meanwhile, and what stops it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import chain
from typing import Any, TypeVar
from uuid import uuid4

from callboard.actors.errors import CallboardError, Halted, RetryLater, SessionClosed
from callboard.actors.messages import CALLBOARD, OPERATOR, Message, Reason
from callboard.actors.outcomes import FinalText
from callboard.api.session import Session
from callboard.core.base.hiding import Secrets
from callboard.core.operations.agent import query
from callboard.models.charging import check_before_call
from callboard.models.loops import in_task, on_thread
from callboard.models.turn import Turn
from callboard.tools.results import MCP_SIZES, ToolResult, failure

from .driver import Permission, ProgramCrashed, ProgramDriver, ToolUse, TurnFailed
from .permissions import ask_operator, bounded

_T = TypeVar("_T")
_INTERRUPT_SECONDS = 10  # a program that takes longer is ended


class ProgramTurn(Turn):
    """The program makes its own calls, so this can only watch, steer and interrupt it."""

    def __init__(self, session: Session, message: Message) -> None:
        super().__init__(session, message)
        self.operations.wait_for_approvals_in_place()
        self._context = copy_context()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._driver: ProgramDriver | None = None
        self._stopping = asyncio.Event()
        self._steering = asyncio.Lock()
        self._has_new_tool_call = False
        self._late_results: list[list[Any]] = []
        self._is_over = False
        self._answered: list[Message] = []  # the mail that its program has had
        self.has_run = False  # after a conflict, its program runs again
        self.briefing: Callable[[], Awaitable[dict[str, Any]]] | None = None
        self.before_send: Callable[[str], Awaitable[str]] | None = None  # gives why not, if so
        self._sending = asyncio.Lock()

    async def outermost_job(self) -> str | None:
        return await in_task(query(self.session, lambda view: view.outermost_job(self.message.job)))

    async def take_mail(self) -> list[Message]:
        """What its program has not had yet."""
        waiting = await in_task(self.operations.take_waiting_mail())
        if self.has_run and not waiting:
            await self.check()
            self.raise_if_stopped()
            raise TurnFailed("its work has conflicts, and the notice of them was refused")
        self._answered += (mail := waiting if self.has_run else [self.message, *waiting])
        return mail

    def _reaches(self, mail: Sequence[Message]) -> dict[str, list[str]]:
        """The text after a conflict takes the place of the one that was held back."""
        reaches = super()._reaches(mail)
        for message in mail:
            if message.sender == CALLBOARD and message.data["reason"] == Reason.CONFLICT:
                everyone = chain(*super()._reaches(self._answered).values())
                reaches[message.id] = list(dict.fromkeys(everyone))
        return reaches

    async def run(self, driver: ProgramDriver, text: str, secrets: Secrets) -> FinalText:
        self._driver, self._is_over, self.has_run = driver, False, True
        working = asyncio.create_task(driver.run_turn(text))
        stopping = self._spawn(self._stopping.wait())
        self._spawn(self._watch(steers=True))
        try:
            await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                self._spawn(driver.interrupt())
                if not (await asyncio.wait([working], timeout=_INTERRUPT_SECONDS))[0]:
                    raise ProgramCrashed(f"it did not stop in {_INTERRUPT_SECONDS} s")
            if (final := working.result()) is None:
                self.raise_if_stopped()
                raise ProgramCrashed("its turn was interrupted, and not by callboard")
            if words := self.operations.awaited_tools():
                raise TurnFailed(f"its program gave up on a call that {words}")
            # Mail that it saw at the last moment is answered too.
            async with asyncio.timeout(_INTERRUPT_SECONDS), self._steering:
                return self.final_text(secrets.hide(final))
        finally:
            self._is_over = True
            for task in (working, *self._tasks):
                task.cancel()
            await asyncio.gather(working, *self._tasks, return_exceptions=True)
            async with self._sending:  # a merge that a call began has the worktree to itself
                pass

    async def unless_stopped(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Wait for what comes before the turn, such as its program's start."""
        working = asyncio.create_task(work)
        stopping, watching = (
            self._spawn(self._stopping.wait()),
            self._spawn(self._watch(steers=False)),
        )
        try:
            await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (working, stopping, watching):
                task.cancel()
            await asyncio.gather(working, stopping, watching, return_exceptions=True)
        if working.cancelled() or not working.exception():
            self.raise_if_stopped()
        return working.result()

    def stop(self, why: Exception) -> None:
        super().stop(why)
        self._stopping.set()

    async def check(self, provider: str | None = None, model: str | None = None) -> None:
        """Stop the turn if the session is not to go on, or not with a `model` that has no price."""
        if not self.operations.is_wanted():
            self.stop(Halted(Reason.TIMEOUT, "the turn took too long"))
        try:
            check = check_before_call(self.session, provider, model)
            await self._in_context(in_task(check))
        except SessionClosed:
            self.stop(RetryLater(0))  # which keeps its mail, and uses up no retry
        except CallboardError as error:
            self.stop(error)

    async def note_request_ended(self) -> None:
        """A request that called no tool is the last, and its answer is kept whatever it cost."""
        if self._has_new_tool_call:
            self._has_new_tool_call = False
            await self.check()

    async def say(self, text: str) -> None:
        """To its job's stream."""
        await self._in_context(in_task(self.session.emit(text)))

    def announce(self, tool: str, arguments: Any) -> None:
        """Tell its job's stream of a tool call."""
        self._context.copy().run(self.session.note_tool, tool, bounded(arguments))

    async def note_tool_call(self) -> None:
        self._has_new_tool_call = True
        self.sends.note_call()
        await self.check()

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """One of the board's tools."""
        await self.note_tool_call()
        try:
            self.raise_if_stopped()
            if name == "peer_send" and (why_not := await self._why_not_send(arguments)):
                return failure(Reason.CONFLICT, why_not)
            result = await self.run_tool(name, arguments)
        except (CallboardError, RetryLater) as error:
            self.stop(error)
            return failure("halted", f"{error} End your turn.")
        self.sends.note_result(arguments, result)
        if self._steering.locked():  # that mail is on its way into this turn
            result.pop("steer_waiting", None)
        return result

    async def _why_not_send(self, arguments: dict[str, Any]) -> str:
        if self.before_send is None or arguments.get("to") == OPERATOR:
            return ""
        async with self._sending:
            if self._is_over:
                return "Your turn has ended."
            why_not = await self.before_send(str(arguments.get("message", "")))
        self.raise_if_stopped()
        return why_not

    async def run_tool(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        run: Callable[[], ToolResult] = partial(self.run_board_tool, name, arguments, MCP_SIZES)
        if name == "exec_actions":
            # A model may repeat a call whose result it never got, whatever its prompt says.
            if late := next((each for each in self._late_results if each[0] == arguments), None):
                self._late_results.remove(late)
                return dict(late[1])
            run = partial(self.operations.keeping_late_result, arguments, run, self._has_stopped)
        return await self._in_context(on_thread(run))

    async def load_late_results(self, mail: list[Message]) -> list[list[Any]]:
        self._late_results = await in_task(self.operations.late_results(mail))
        return self._late_results

    def _has_stopped(self) -> bool:
        return self._is_over or self.why_stopped is not None

    async def ask_permission(self, use: ToolUse, timeout: float | None) -> Permission:
        question = ask_operator(self.session, use, uuid4().hex[:8], timeout)
        asking = self._spawn(in_task(question))
        try:
            await asyncio.wait([asking])
            is_cut_off = not asking.cancelled() and isinstance(
                asking.exception(), Halted | SessionClosed
            )
            if is_cut_off and self._driver and not self._is_over:
                # An answer that came before the interrupt would reach the model as a refusal.
                await asyncio.wait([self._spawn(asyncio.Event().wait())])
        finally:
            asking.cancel()
        if asking.cancelled() or asking.exception():
            return Permission(False, "The turn ended before the operator had answered.")
        return asking.result()

    async def ask_before_it_runs(self, use: ToolUse, timeout: float | None) -> Permission:
        """Unlike the program's own question, it raises if it is cut off."""
        return await in_task(ask_operator(self.session, use, uuid4().hex[:8], timeout))

    def steer_soon(self, text: str, then: Callable[[], Awaitable[None]]) -> None:
        self._spawn(self._steer(text, then))

    async def _steer(self, text: str, then: Callable[[], Awaitable[None]]) -> None:
        """`then` is called if the text got into the turn."""
        async with self._steering:
            with suppress(CallboardError):  # `run` hears of it too
                if self._driver and await self._driver.steer(text):
                    await then()

    async def _watch(self, *, steers: bool) -> None:
        offered: set[str] = set()
        try:
            while not self.why_stopped:
                if mail := await in_task(self.operations.next_change(offered)):
                    offered.update(message.id for message in mail)
                    if steers:
                        self._offer(mail)
                else:
                    await self.check()
        except CallboardError as error:
            self.stop(error)

    def _offer(self, mail: list[Message]) -> None:
        """Mail that comes too late for this turn stays in the mailbox, for the next."""

        async def take() -> None:
            self.sends.note_mail(mail)
            self._answered += mail
            await in_task(self.operations.take(mail))

        self.steer_soon(self.steering_prompt(mail), take)

    def _in_context(self, coroutine: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        return asyncio.create_task(coroutine, context=self._context.copy())

    def _spawn(self, coroutine: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        """A task that ends with the turn."""
        task = self._in_context(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
