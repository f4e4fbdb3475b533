"""One run of an agent's program: its token, its conversation, and all that it reports."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import blake2b
from typing import Any
from uuid import uuid4

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.errors import CallboardError, Halted, RetryLater
from callboard.actors.model_call import ModelCall
from callboard.actors.outcomes import FinalText, Pin
from callboard.actors.tool_call import ToolCall
from callboard.actors.view import BoardView
from callboard.core.operations import turn as operations
from callboard.core.operations.agent import audience_of, query, store_for, stored_for
from callboard.core.operations.model_requests import log_request, unknown_cost
from callboard.core.operations.tool_waits import until_mounted
from callboard.models.conversation_files import ConversationFiles
from callboard.models.loops import in_task
from callboard.models.prompts import prompt
from callboard.tools.results import ToolResult, as_text, failure
from callboard.tools.sight import Sight

from .account import Account
from .confinement import confinement_on
from .driver import (
    TOKEN_VARIABLE,
    Permission,
    ProgramCrashed,
    ProgramDriver,
    ProgramUnavailable,
    Settings,
    ToolUse,
    TurnFailed,
)
from .endpoint import Caller, endpoint
from .secret_variables import less_board_secrets
from .tool_notes import MOST_LOGGED_CHARACTERS, ToolNotes
from .turn import ProgramTurn

# Keys of the session's state.
_CONVERSATION = "callboard.conversation"  # or of its state in an account or a conversation
_CONVERSATIONS = "callboard.conversations"  # in worktrees: by branch, with the latest used last
_MOST_CONVERSATIONS = 200
_NO_TURN = "You have no mail in hand. End your turn."


class Program:
    """It is its driver's `Listener`."""

    def __init__(
        self,
        first_turn: ProgramTurn,
        driver: type[ProgramDriver],
        settings: Settings,
        permission_timeout: float | None,
        branch: str | None = None,
    ) -> None:
        self.session, self._branch = first_turn.session, branch
        self._first = first_turn.message  # all its mail has this one's account and conversation
        self._driver_class, self._settings = driver, settings
        self._secrets = settings.secrets  # all that the program says passes through these
        self._tools = ToolNotes(self._note, lambda: self._secrets)
        self._permission_timeout = permission_timeout
        self._driver: ProgramDriver | None = None
        self._token = ""
        self._turn: ProgramTurn | None = None
        self._latest = first_turn  # what it reports between turns belongs to this one
        self._knows_board = self._has_opened = False
        self._known_pins: set[str] = set()  # the ids of those that are surely in its context
        self._interrupting: asyncio.Task[None] | None = None
        self._model: tuple[str | None, str | None] = None, None  # and before it, its provider
        self._env = settings.env  # with what the program is not given
        self._files: ConversationFiles | None = None
        self._account: Account | None = None  # of its latest turn, unless that ended well
        self._was_cut_off = False  # its driver has reported a call of unknown cost in this turn
        # A conversation can be resumed only by the same program, in the same folder.
        self._place = {"program": driver.__name__, "cwd": str(settings.cwd)}

    async def start(self) -> None:
        await in_task(until_mounted(self.session))
        has_catalog, stored = await in_task(query(self.session, self._read_board))
        url, self._token = endpoint.admit(Caller(has_catalog, self._call_tool))
        whole, given = {**self._env, TOKEN_VARIABLE: self._token}, self._settings
        env = less_board_secrets(whole, self.session.live.log, given.secret_names)
        confinement = confinement_on(
            self.session.live,
            given.cwd,
            env,
            own=given.secret_names,
            worktree=given.confinement.worktree,
        )
        confinement = evolve(confinement, for_one_account=bool(self._first.account))
        self._settings = evolve(given, env=env, confinement=confinement)
        self._secrets = evolve(self._settings, env=whole).secrets
        self._driver = self._driver_class(self._settings, self)
        conversation = stored.pop("id", None)
        with self._secrets_hidden():
            await self._driver.start(url, conversation if stored == self._place else None)

    async def run(self, turn: ProgramTurn) -> FinalText:
        assert self._driver
        await self._settle(for_good=True)
        self._turn = self._latest = turn
        known_before = self._known_pins
        try:
            await turn.check(*self._model)
            turn.raise_if_stopped()
            mail = await turn.take_mail()
            job = await turn.briefing() if turn.briefing else None
            board = None if self._knows_board else _roster(await turn.run_tool("peer_list", {}))
            late = await turn.load_late_results(mail)
            text = await in_task(
                turn.opening_prompt(mail, self._known_pins, late_results=late, board=board, job=job)
            )
            self._knows_board, self._known_pins = True, set(turn.pins)
            if self._files:
                self._account = await in_task(
                    Account.open(self.session, self._files, turn.message.id, self._name())
                )
            async with self._logged_as_request():
                with self._secrets_hidden():
                    final = await turn.run(self._driver, text, self._secrets)
        except BaseException as error:
            if self._known_pins != known_before:
                # The prompt may not have reached it. What is left here makes the next list them.
                self._known_pins = known_before - set(turn.pins)
            if isinstance(error, Halted | RetryLater | TurnFailed):  # after any other it is stopped
                await self._settle(for_good=False)  # it may not have written everything yet
            raise
        finally:
            self._turn = None
            await self._tools.end_all()
        account, self._account = self._account, None
        if account:
            with suppress(CallboardError):
                await in_task(account.drop())
        return final

    async def stop(self, why: str) -> None:
        endpoint.revoke(self._token)
        if self._driver:
            await self._driver.close()
        await self._settle(for_good=True)
        await self._tools.end_all()
        await self._note("program", why)

    async def conversation_opened(self, id: str, *, resumed: bool) -> None:
        self._knows_board, self._known_pins = resumed, set()
        await self._note("program", f"{'resumed' if resumed else 'began'} conversation {id}")
        stored = {"id": id, **self._place}

        def add(earlier: Any, _: object) -> Any:
            others = [each for each in (earlier or {}).items() if each[0] != self._branch]
            return dict([*others, (self._branch, stored)][-_MOST_CONVERSATIONS:])

        with suppress(CallboardError):
            if self._branch:
                await in_task(operations.charge_with_state(self.session, _CONVERSATIONS, add))
            elif not resumed:
                await in_task(store_for(self.session, self._first, _CONVERSATION, stored))
            self._has_opened = True

    async def is_forgotten(self) -> bool:
        """The board has erased the customer's memory, which this program still has."""
        if not (self._has_opened and audience_of(self._first)):
            return False
        return not (await in_task(query(self.session, self._read_board)))[1]

    def model_chosen(self, provider: str | None, model: str | None) -> None:
        self._model = provider, model

    def files_found(self, files: ConversationFiles) -> None:
        self._files = files

    async def response_began(self, id: str, call: ModelCall) -> None:
        self._tools.response_began()
        if self._account:
            with suppress(CallboardError):
                await in_task(self._account.note_begun(id, call))

    async def used(
        self, call: ModelCall, *, cost: float | None = None, key: str | None = None
    ) -> None:
        charge = self._latest.charge_for(call, reported=cost, key=key)
        self._was_cut_off |= bool(call.uncounted)
        if charge.tokens or charge.cost or call.uncounted:
            with suppress(CallboardError):
                if self._account:
                    await in_task(self._account.charge(charge))
                else:
                    await in_task(operations.charge(self.session, charge))
        await self._tools.charged()
        if self._turn:
            await self._turn.note_request_ended()

    async def tool_called(self, use: ToolUse) -> None:
        await self._tools.started(use)
        if self._turn:
            self._turn.announce(use.name, self._secrets.hide_within(use.arguments))
            await self._turn.note_tool_call()
        elif self._driver:  # it has begun work of its own, which nothing would bound
            self._interrupting = asyncio.create_task(self._driver.interrupt())

    async def tool_ended(self, id: str, *, failed: bool, result: str) -> None:
        await self._tools.ended(id, failed, result)

    async def compacted(self) -> None:
        self._knows_board, self._known_pins = False, set()
        await self._note("compaction", "it summarised its conversation")
        with suppress(CallboardError):
            if (pins := await self._pins()) and self._turn:

                async def remember() -> None:
                    self._known_pins = {pin.id for pin in pins}

                self._turn.steer_soon(prompt([], {}, pins=pins, mid_turn=True), remember)

    async def ask_permission(self, use: ToolUse) -> Permission:
        permission, use = Permission(False, _NO_TURN), use.without(self._secrets)
        asked = f"{use.name}: {use.summary}"[:MOST_LOGGED_CHARACTERS]
        try:
            if self._turn:
                permission = await self._turn.ask_permission(use, self._permission_timeout)
        except asyncio.CancelledError:  # the program withdrew its request
            await self._note("permission", f"unanswered {asked} (The turn ended first.)")
            raise
        verdict = "granted" if permission.granted else "refused"
        why = f" ({permission.reason})" if permission.reason else ""
        await self._note("permission", f"{verdict} {asked}{why}")
        return permission

    async def _call_tool(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if (turn := self._turn) is None:
            return failure("halted", _NO_TURN)
        arguments = self._secrets.hide_within(arguments)
        summary = arguments.get("to") or json.dumps(arguments, ensure_ascii=False)
        id = await self._tools.started(
            ToolUse(name=name, summary=str(summary), arguments=arguments)
        )
        if name != "exec_actions":  # the tools that it runs announce themselves
            turn.announce(name, arguments)
        result = await turn.call_tool(name, arguments)
        await self._tools.ended(id, result.get("ok") is False, as_text(name, result))
        return result

    async def _settle(self, *, for_good: bool) -> None:
        if self._account:
            with suppress(CallboardError):  # its board has closed, and the next will settle it
                await in_task(self._account.settle(for_good=for_good))
            if for_good:
                self._account = None

    @asynccontextmanager
    async def _logged_as_request(self) -> AsyncIterator[None]:
        """A call that is under way at a kill or a crash is in neither its reports nor its files."""
        cause = self._latest.message.id
        request = cmd.BeginRequest(self.session.alias, uuid4().hex, self._model[1], cause)
        self._was_cut_off, engine = False, self.session.engine
        try:
            await in_task(log_request(engine, request))
            yield
        except ProgramCrashed:
            if not self._was_cut_off:
                with suppress(CallboardError):
                    await in_task(operations.charge(self.session, unknown_cost(request)))
            raise
        finally:
            with suppress(CallboardError):
                await in_task(log_request(engine, cmd.DropRequest(request.alias, request.key)))

    @contextmanager
    def _secrets_hidden(self) -> Iterator[None]:
        """Keeps its token and `env` out of its errors, since those are logged."""
        try:
            yield
        except (ProgramCrashed, ProgramUnavailable, TurnFailed) as error:
            error.args = (self._secrets.hide(str(error)),)
            raise

    def _read_board(self, view: BoardView) -> tuple[bool, dict[str, str]]:
        key = _CONVERSATIONS if self._branch else _CONVERSATION
        stored = stored_for(self.session, self._first, key) or {}
        own = stored.get(self._branch, {}) if self._branch else stored
        return view.config.catalog is not None, own

    def _name(self) -> str | None:
        """What tells it from the other programs of its session."""
        audience = audience_of(self._first)
        return blake2b(audience.encode(), digest_size=8).hexdigest() if audience else self._branch

    async def _pins(self) -> list[Pin]:
        alias, account = self.session.alias, self._first.account
        return await in_task(query(self.session, lambda view: Sight(view, alias, account).pins()))

    async def _note(self, kind: str, text: str, tool: ToolCall | None = None) -> None:
        text = self._secrets.hide(text)
        with suppress(CallboardError):  # its board has closed
            await in_task(operations.note(self.session, kind, text, self._latest.message.id, tool))


def _roster(peer_list: ToolResult) -> ToolResult:
    """Who is on the board, which saves the model a request to find out."""
    wanted = ("you", "other_groups", "note", "peers", "next_offset")
    return {key: peer_list[key] for key in wanted if key in peer_list}
