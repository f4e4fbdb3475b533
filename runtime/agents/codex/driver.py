"""Drives Codex through `codex app-server`. A conversation is a thread, and so is each subagent."""

import asyncio
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from acp import RequestError
from attrs import Factory, define, evolve

from callboard.actors.errors import CallboardError, RetryLater
from callboard.actors.model_call import ModelCall

from ..allow import Request
from ..driver import Listener, Permission, ProgramCrashed, Settings, ToolUse, TurnFailed
from ..scratch import Scratch
from .approvals import command_request, make_folders, permissions_request, tool_request
from .config import Setup, check_installation, prepare
from .errors import turn_error
from .server import AppServer
from .tools import has_failed, result_of, tool_use
from .usage import UsageReader, files_of

_USAGE_POLL_SECONDS = 0.05
_RESPONSE_ITEMS = ("reasoning", "agentMessage")  # one left open is of a response that was cut off
_GONE = ("no rollout found", "invalid session id", "not found", "is archived", "is empty")


@define
class _Progress:
    """Of a turn, which lasts until the subagents have ended too, so that none works unwatched."""

    ended: bool = False  # in the conversation's own thread
    interrupted: bool = False
    text: str = ""
    error: CallboardError | None = None
    steers: dict[str, asyncio.Future[bool]] = Factory(dict)  # not yet given to the model

    def end(self) -> None:
        self.ended = True
        while self.steers:
            self.steers.popitem()[1].set_result(False)


class CodexDriver:
    default_command: ClassVar[tuple[str, ...]] = ("codex",)

    def __init__(self, settings: Settings, listener: Listener) -> None:
        self._settings, self._listener = settings, listener
        self._started_at = datetime.now(UTC)
        self._server: AppServer | None = None
        self._setup: Setup | None = None
        self._temporary: Scratch | None = None
        self._thread = self._model = self._board_server = ""
        self._turn: _Progress | None = None
        self._notifications: asyncio.Queue[tuple[str, Any]] = asyncio.Queue()
        # Each of these is by thread.
        self._running: dict[str, str] = {}  # the id of its turn
        self._usage: dict[str, UsageReader] = {}
        self._open_items: dict[str, dict[str, Any]] = {}
        self._approvals: dict[asyncio.Task[Any], str] = {}

    @classmethod
    async def check(cls, settings: Settings) -> str | None:
        return await check_installation(settings)

    async def start(self, mcp_url: str, conversation: str | None) -> None:
        self._temporary = await asyncio.to_thread(Scratch)
        try:
            server = await self._start_server(self._settings)
            self._setup = setup = await prepare(server, self._settings, self._temporary.path)
            if setup.settings.env != self._settings.env:
                await server.close()
                server = await self._start_server(setup.settings)
            options = setup.thread_options(mcp_url)
            resumed = await self._resume(conversation, options) if conversation else None
            # With no `cwd`: given one, Codex marks it as trusted in the user's config.toml.
            opened = resumed or await server.request("thread/start", **options)
        except RequestError as error:
            await self.close()
            raise ProgramCrashed(f"Codex could not open a conversation: {error}") from None
        self._board_server = setup.board_server
        self._thread, self._model = opened["thread"]["id"], opened["model"]
        self._listener.model_chosen(opened.get("modelProvider"), opened["model"])
        self._follow_usage(opened["thread"])
        if path := opened["thread"]["path"]:
            self._listener.files_found(files_of(self._thread, Path(path)))
        await self._listener.conversation_opened(self._thread, resumed=bool(resumed))

    async def run_turn(self, prompt: str) -> str | None:
        self._turn = turn = _Progress()
        try:
            await self._request("turn/start", threadId=self._thread, input=_input(prompt))
            while not turn.ended or self._running:
                await self._follow(turn)
            if turn.interrupted:
                for thread in self._usage:  # its commands would otherwise go on running
                    await self._try("thread/backgroundTerminals/clean", threadId=thread)
        except RequestError as error:
            raise TurnFailed(f"Codex refused the turn: {error}") from None
        finally:
            self._turn = None
            turn.end()
            self._withdraw_approvals()
            await self._report_usage()
        if turn.error:
            raise turn.error
        return None if turn.interrupted else turn.text

    async def steer(self, text: str) -> bool:
        """Returns when the model is given the text: Codex holds it until its next request."""
        turn = self._turn
        while turn and not turn.ended and self._thread not in self._running:
            await asyncio.sleep(_USAGE_POLL_SECONDS)  # the turn is still starting
        if not turn or turn.ended or turn.interrupted:
            return False
        id = str(uuid.uuid4())
        given = turn.steers[id] = asyncio.get_running_loop().create_future()
        accepted = await self._try(
            "turn/steer",
            threadId=self._thread,
            expectedTurnId=self._running[self._thread],
            clientUserMessageId=id,
            input=_input(text),
        )
        return accepted and await asyncio.shield(given)

    async def interrupt(self) -> None:
        if self._turn and not self._turn.interrupted:
            self._turn.interrupted = True
            await asyncio.gather(*map(self._interrupt_thread, list(self._running)))

    async def close(self) -> None:
        self._withdraw_approvals()
        if self._server:
            await self._server.close()
            await self._report_usage()
        if self._temporary:
            await asyncio.to_thread(self._temporary.remove)

    async def _start_server(self, settings: Settings) -> AppServer:
        self._server = await AppServer.start(settings, self._receive)
        await self._server.initialize()
        return self._server

    async def _request(self, method: str, **parameters: Any) -> Any:
        assert self._server
        return await self._server.request(method, **parameters)

    async def _try(self, method: str, **parameters: Any) -> bool:
        """For a request that is pointless once the turn has ended. `run_turn` reports a crash."""
        with suppress(RequestError, ProgramCrashed):
            await self._request(method, **parameters)
            return True
        return False

    async def _resume(self, thread: str, options: dict[str, Any]) -> Any:
        options = options | {"cwd": str(self._settings.cwd)}
        try:
            return await self._request(
                "thread/resume", threadId=thread, excludeTurns=True, **options
            )
        except RequestError as error:
            # Any other failure may pass, and must not cost the agent its conversation.
            if "MCP" in str(error) or not any(words in str(error) for words in _GONE):
                raise
            return None

    async def _interrupt_thread(self, thread: str) -> None:
        if turn := self._running.get(thread):
            await self._try("turn/interrupt", threadId=thread, turnId=turn)

    def _follow_usage(self, thread: dict[str, Any]) -> None:
        if path := thread["path"]:
            self._usage[thread["id"]] = UsageReader(thread["id"], Path(path), self._started_at)

    async def _report_usage(self) -> None:
        for reader in list(self._usage.values()):
            for id, call in reader.read():
                await self._listener.used(call, key=id)

    async def _receive(self, method: str, parameters: Any, is_notification: bool) -> Any:
        if not is_notification:
            return await self._answer(method, parameters)
        if method in ("item/started", "item/completed"):
            items, item = (
                self._open_items.setdefault(parameters["threadId"], {}),
                parameters["item"],
            )
            items[item["id"]] = item
            if method == "item/completed":
                del items[item["id"]]
        elif method not in ("turn/started", "turn/completed", "error"):
            return None
        if self._turn:
            self._notifications.put_nowait((method, parameters))
        elif method == "turn/started":  # nobody asked for it, and no budget would stop it
            thread, turn = parameters["threadId"], parameters["turn"]["id"]
            await self._try("turn/interrupt", threadId=thread, turnId=turn)
        return None

    async def _follow(self, turn: _Progress) -> None:
        """Report new usage, and handle the next notification if one comes soon."""
        assert self._server
        try:
            async with asyncio.timeout(_USAGE_POLL_SECONDS):
                method, parameters = await self._notifications.get()
        except TimeoutError:
            if self._server.reading.done():
                raise await self._server.crash() from None
            return await self._report_usage()
        await self._report_usage()
        thread = parameters["threadId"]
        if method == "turn/started":
            await self._turn_started(turn, thread, parameters["turn"]["id"])
        elif method == "turn/completed":
            await self._turn_completed(turn, thread, parameters["turn"])
        elif method == "item/started":
            await self._item_started(turn, parameters["item"])
        elif method == "item/completed":
            await self._item_completed(turn, thread, parameters["item"])
        elif method == "error" and thread == self._thread and parameters["willRetry"]:
            # Codex would wait the limit out, and keep the agent busy meanwhile.
            error = turn_error(parameters["error"], self._model, self._settings.secrets)
            if isinstance(error, RetryLater):
                turn.error = error
                await self.interrupt()
        return None

    async def _turn_started(self, turn: _Progress, thread: str, id: str) -> None:
        self._running[thread] = id
        if turn.interrupted:
            await self._interrupt_thread(thread)
        if thread not in self._usage:
            try:
                self._follow_usage((await self._request("thread/read", threadId=thread))["thread"])
            except RequestError as error:
                turn.error = TurnFailed(f"cannot read the usage of Codex's subagent: {error}")
                await self.interrupt()

    async def _turn_completed(self, turn: _Progress, thread: str, result: dict[str, Any]) -> None:
        if self._running.get(thread, result["id"]) != result["id"]:
            return
        self._running.pop(thread, None)
        unfinished = self._open_items.pop(thread, {}).values()
        if any(item["type"] in _RESPONSE_ITEMS for item in unfinished):
            await self._listener.used(ModelCall(model=self._model, uncounted=1))
        self._withdraw_approvals(thread)
        if thread == self._thread:
            turn.end()
            if result["status"] == "failed":
                turn.error = turn_error(result["error"] or {}, self._model, self._settings.secrets)
            if result["status"] != "completed":
                await self.interrupt()

    async def _item_started(self, turn: _Progress, item: dict[str, Any]) -> None:
        if item["type"] == "userMessage" and item.get("clientId") in turn.steers:
            turn.steers.pop(item["clientId"]).set_result(not turn.interrupted)
        elif item.get("server") != self._board_server and (
            use := tool_use(item, self._settings.cwd)
        ):
            await self._listener.tool_called(evolve(use, id=item["id"]))

    async def _item_completed(self, turn: _Progress, thread: str, item: dict[str, Any]) -> None:
        if tool_use(item, self._settings.cwd):
            await self._listener.tool_ended(
                item["id"], failed=has_failed(item), result=result_of(item)
            )
        elif thread != self._thread:
            return
        elif item["type"] == "agentMessage":
            turn.text = item["text"]
        elif item["type"] == "contextCompaction":
            await self._listener.compacted()

    async def _answer(self, method: str, request: dict[str, Any]) -> Any:
        assert self._setup
        setup = self._setup
        items = self._open_items.get(request.get("threadId", ""), {})
        match method:
            case "item/commandExecution/requestApproval":
                granted = await self._approve(command_request(request, setup), request)
                return {"decision": "accept" if granted else "decline"}
            case "item/fileChange/requestApproval":
                change = items.get(request["itemId"], {"type": "fileChange", "changes": []})
                granted = await self._approve(tool_request(change, setup), request)
                return {"decision": "accept" if granted else "decline"}
            case "mcpServer/elicitation/request":
                call = _call_to_approve(request, list(items.values()))
                if call and await self._approve(tool_request(call, setup), request):
                    return {"action": "accept", "content": {}}
                return {"action": "decline"}
            case "item/permissions/requestApproval":
                wanted = request["permissions"]
                granted = await self._approve(permissions_request(request, setup), request)
                return {"permissions": wanted if granted else {}, "scope": "turn"}
            case "item/tool/requestUserInput":
                answer = {"answers": ["Nobody reads this. Send your question on the board."]}
                return {"answers": {question["id"]: answer for question in request["questions"]}}
        raise RequestError.method_not_found(method)

    async def _approve(self, wanted: Request, request: dict[str, Any]) -> bool:
        use, thread = wanted.use, request["threadId"]
        permission = wanted.decided or await self._ask(use, thread)
        if permission.granted:
            make_folders(wanted)
        elif permission.reason:  # Codex's refusal has no place for it
            text = f"Permission for {use.name} was refused: {permission.reason}"
            await self._try(
                "turn/steer", threadId=thread, expectedTurnId=request["turnId"], input=_input(text)
            )
        return permission.granted

    async def _ask(self, use: ToolUse, thread: str) -> Permission:
        asking = asyncio.create_task(self._listener.ask_permission(use))
        self._approvals[asking] = thread
        asking.add_done_callback(self._approvals.pop)
        await asyncio.wait([asking])
        return Permission(False) if asking.cancelled() else asking.result()

    def _withdraw_approvals(self, thread: str | None = None) -> None:
        for asking, its_thread in self._approvals.items():
            if thread in (None, its_thread):
                asking.cancel()


def _input(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]


def _call_to_approve(request: dict[str, Any], items: list[dict[str, Any]]) -> Any:
    """The MCP call that an elicitation is about, or `None` for a server's own question."""
    details = request.get("_meta") or {}
    if details.get("codex_approval_kind") != "mcp_tool_call":
        return None
    calls = [item for item in items if item.get("server") == request["serverName"]]
    if len(calls) > 1:
        calls = [
            call
            for call in calls
            if f'"{call["tool"]}"' in request["message"]
            and (call["arguments"] or {}) == (details.get("tool_params") or {})
        ]
    return calls[0] if calls else None
