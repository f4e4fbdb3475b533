"""Drives any program that speaks the Agent Client Protocol on its standard input and output."""

import asyncio
import json
import re
import warnings
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import Any, ClassVar, TypeVar, cast

import acp
from acp import RequestError, schema
from acp.connection import StreamEvent
from attrs import evolve
from pydantic import ValidationError

from callboard.actors.errors import RetryLater

from ..allow import Request
from ..codex.approvals import make_folders
from ..codex.config import Setup
from ..driver import (
    MCP_SERVER,
    TOKEN_VARIABLE,
    Listener,
    Permission,
    ProgramCrashed,
    ProgramUnavailable,
    Settings,
    ToolUse,
    TurnFailed,
)
from ..process import Process
from ..scratch import Scratch
from . import codex_adapter
from .environment import environment
from .tools import result_of, tool_request, tool_use
from .usage import UsageMeter

_T = TypeVar("_T")

_START_SECONDS = 60
_CANCEL_SECONDS = 10
_RATE_LIMIT_SECONDS = 60
_AUTH_REQUIRED = RequestError.auth_required().code
# ACP has no error code for a rate limit.
_RATE_LIMIT = re.compile(
    r"\b(429|529)\b|(rate|usage).?limit|too many requests|overloaded|resource.exhausted", re.I
)


class AcpDriver:
    default_command: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: Settings, listener: Listener) -> None:
        self._settings, self._listener = settings, listener
        self._name = settings.command[0] if settings.command else "an ACP agent"
        self._process: Process | None = None
        self._connection: acp.core.ClientSideConnection | None = None
        self._closed = False
        self._codex: Setup | None = None  # if the agent is codex-acp
        self._temporary: Scratch | None = None
        self._board_server = MCP_SERVER
        self._sign_in_methods: list[str] = []
        self._session = ""
        self._model_option: schema.SessionConfigOptionSelect | None = None
        self._model_chosen = settings.model is None
        self._instructed = False
        self._meter = UsageMeter(listener)
        self._in_turn = self._interrupted = False
        self._additions: list[str] = []  # for the running turn's next prompt
        self._prompt: _Prompt | None = None

    @classmethod
    async def check(cls, settings: Settings) -> str | None:
        driver = cls(settings, cast(Listener, None))  # with no prompt, there is nothing to report
        try:
            await driver._initialize()
            await driver._open([])  # which an agent refuses when it is signed out
        except ProgramCrashed as error:
            raise ProgramUnavailable(
                f"{error}. Check that `command` starts it as an ACP agent."
            ) from None
        finally:
            await driver.close()
        if driver._codex and driver._codex.why_no_sandbox:
            warnings.warn(driver._codex.why_no_sandbox, stacklevel=1)
        return "an ACP agent may report no usage, and reports tokens only as a turn ends"

    async def start(self, mcp_url: str, conversation: str | None) -> None:
        capabilities = await self._initialize()
        if self._settings.confinement.for_one_account and not self._codex:
            raise TurnFailed(
                f"{self._name} cannot take a job with an account, since callboard cannot keep it "
                "from other accounts' files: leave out account, or run claude, codex or codex-acp"
            )
        bearer = f"Bearer {self._settings.env[TOKEN_VARIABLE]}"
        header = schema.HttpHeader(name="Authorization", value=bearer)
        servers = [
            schema.HttpMcpServer(
                type="http", name=self._board_server, url=mcp_url, headers=[header]
            )
        ]
        resumed = bool(conversation and await self._resume(conversation, capabilities, servers))
        if not resumed:
            await self._open(servers)
        await self._listener.conversation_opened(self._session, resumed=resumed)
        with suppress(TurnFailed):  # each turn tries again, and fails with the reason
            await self._choose_model()
            self._meter.report_model()

    async def run_turn(self, prompt: str) -> str | None:
        self._in_turn, self._interrupted, self._additions = True, False, [prompt]
        try:
            await self._choose_model()
            while not self._interrupted:
                texts, self._additions = self._additions, []
                reason, text = await self._send_prompt(texts)
                if self._additions or (self._interrupted and reason == "cancelled"):
                    continue
                if reason == "end_turn" or (text and reason != "cancelled"):
                    return text
                raise TurnFailed(f"{self._name} ended its turn with no answer: {reason}")
        except RequestError as error:
            if not self._interrupted:
                raise self._failure(error) from None
        finally:
            self._in_turn = False
        return None

    async def steer(self, text: str) -> bool:
        """ACP cannot add to a prompt, so the running one is cancelled and another follows it."""
        if not self._in_turn or self._interrupted:
            return False
        self._additions.append(text)
        self._cancel_prompt()
        return True

    async def interrupt(self) -> None:
        self._interrupted = True
        self._cancel_prompt()

    async def close(self) -> None:
        self._closed = True
        await self._disconnect()
        if self._temporary:
            await asyncio.to_thread(self._temporary.remove)

    async def _disconnect(self) -> None:
        if self._process:
            await self._process.stop()
        if self._connection:
            await self._connection.close()

    @property
    def _agent(self) -> acp.core.ClientSideConnection:
        assert self._connection
        return self._connection

    async def _initialize(self) -> schema.AgentCapabilities:
        settings = self._settings
        if not settings.command:
            raise ProgramUnavailable("an ACP agent needs a `command`, such as [codex-acp]")
        reply = await self._connect(environment(settings))
        # Only its answer tells what it is, whatever the command is called.
        if reply.agent_info and reply.agent_info.name == codex_adapter.NAME:
            await self._disconnect()
            self._temporary = await asyncio.to_thread(Scratch)
            self._codex, env = await codex_adapter.confine(settings, self._temporary.path)
            self._settings = evolve(settings, confinement=self._codex.settings.confinement)
            self._board_server = self._codex.board_server
            reply = await self._connect(env)
        return self._capabilities(reply)

    async def _connect(self, env: Mapping[str, str]) -> schema.InitializeResponse:
        settings = self._settings
        self._process = await Process.start(settings.command, env, settings.cwd, settings.secrets)
        if self._closed:
            raise await self._process.crash()
        self._connection = acp.connect_to_agent(
            cast(acp.Client, self),
            self._process.stdin,
            self._process.stdout,
            use_unstable_protocol=True,
            observers=[self._keep_usage],
        )
        ours = schema.ClientCapabilities(
            session=schema.ClientSessionCapabilities(compaction=schema.CompactionCapabilities())
        )
        try:
            return await self._request(self._agent.initialize(acp.PROTOCOL_VERSION, ours))
        except RequestError as error:
            raise self._failure(error, ProgramCrashed) from None

    def _capabilities(self, reply: schema.InitializeResponse) -> schema.AgentCapabilities:
        if reply.protocol_version != acp.PROTOCOL_VERSION:
            raise ProgramUnavailable(
                f"{self._name} speaks version {reply.protocol_version} of ACP. "
                f"Install a release of it that speaks version {acp.PROTOCOL_VERSION}."
            )
        self._sign_in_methods = [method.name for method in reply.auth_methods or ()]
        theirs = reply.agent_capabilities
        if not (theirs and theirs.mcp_capabilities and theirs.mcp_capabilities.http):
            raise ProgramUnavailable(
                f"{self._name} cannot use an MCP server over HTTP, which is how it would get the "
                "board's tools. Update it, or start it yourself with `callboard mcp` as a server."
            )
        return theirs

    async def _open(self, servers: list[Any]) -> None:
        try:
            reply = await self._request(
                self._agent.new_session(cwd=str(self._settings.cwd.absolute()), mcp_servers=servers)
            )
        except RequestError as error:
            raise self._failure(error, ProgramCrashed) from None
        self._session, self._meter.total = reply.session_id, 0
        self._read_options(reply.config_options)

    async def _resume(
        self, conversation: str, capabilities: schema.AgentCapabilities, servers: list[Any]
    ) -> bool:
        where: dict[str, Any] = {"cwd": str(self._settings.cwd.absolute()), "mcp_servers": servers}
        request: Awaitable[schema.ResumeSessionResponse | schema.LoadSessionResponse]
        if capabilities.session_capabilities and capabilities.session_capabilities.resume:
            request = self._agent.resume_session(session_id=conversation, **where)
        elif capabilities.load_session:
            request = self._agent.load_session(session_id=conversation, **where)
        else:
            return False
        self._session = conversation
        try:
            self._read_options((await self._request(request)).config_options)
        except RequestError as error:
            if error.code == _AUTH_REQUIRED:
                raise self._failure(error) from None
            return False  # agents do not agree on the error for a conversation that is gone
        return True

    def _read_options(self, options: list[Any] | None) -> None:
        for option in options or ():
            if isinstance(option, schema.SessionConfigOptionSelect) and (
                option.category == "model" or option.id == "model"
            ):
                self._model_option, self._meter.model = option, option.current_value
                return

    async def _choose_model(self) -> None:
        model, option = self._settings.model, self._model_option
        if self._model_chosen or model is None or model == self._meter.model:
            return
        if option is None:
            raise TurnFailed(
                f"{self._name} offers no choice of model over ACP. "
                "Remove `model`, and choose it in `command` or `env`."
            )
        try:
            reply = await self._request(
                self._agent.set_config_option(
                    config_id=option.id, session_id=self._session, value=model
                )
            )
        except RequestError as error:
            offered = [
                choice.value
                for each in option.options
                for choice in getattr(each, "options", [each])  # a group, or one choice
            ]
            raise TurnFailed(
                f"{self._name} refused the model {model!r} ({error}). "
                f"It offers: {', '.join(offered)}."
            ) from None
        self._model_chosen, self._meter.model = True, model
        self._read_options(reply.config_options)

    async def _send_prompt(self, texts: list[str]) -> tuple[str, str]:
        """Why it ended, and its final text."""
        if not self._instructed and self._settings.instructions:
            texts = [self._settings.instructions, *texts]
        self._instructed = True
        self._meter.begin_prompt()
        self._prompt = prompt = _Prompt()
        cancelling = asyncio.create_task(self._send_cancels(prompt))
        try:
            blocks: list[Any] = [schema.TextContentBlock(type="text", text="\n\n".join(texts))]
            request = self._agent.prompt(session_id=self._session, prompt=blocks)
            reply = await self._request(request, seconds=None)
        except (RequestError, ProgramCrashed) as error:
            if self._interrupted or (prompt.cancelled.done() and _is_cancellation(error)):
                await self._meter.end_prompt(None)
                return "cancelled", ""
            self._instructed = False  # the agent may not have kept the prompt
            raise
        finally:
            self._cancel_prompt()  # which withdraws its open questions
            self._prompt = None
            cancelling.cancel()
        await self._meter.end_prompt(prompt.usage)
        self._meter.report_model()  # it may have changed, or turned out to report its cost
        text = "".join(prompt.text)
        if prompt.failed:
            raise RequestError(0, text.strip() or "its turn failed")
        return reply.stop_reason, text

    def _keep_usage(self, event: StreamEvent) -> None:
        """Agents put their tokens in a prompt's reply, where the library's model drops them."""
        match event.message:
            case {"result": {"stopReason": _, "usage": usage}} if self._prompt:
                with suppress(ValidationError):
                    self._prompt.usage = schema.Usage.model_validate(usage)

    def _cancel_prompt(self) -> None:
        if self._prompt and not self._prompt.cancelled.done():
            self._prompt.cancelled.set_result(None)

    async def _send_cancels(self, prompt: "_Prompt") -> None:
        """It is repeated, since an agent that has not begun on the prompt may ignore it."""
        await asyncio.wait([prompt.cancelled])
        ignored = 0
        with suppress(ConnectionError):
            while ignored < _CANCEL_SECONDS:
                await self._agent.cancel(session_id=self._session)
                await asyncio.sleep(1)
                ignored += self._interrupted
        assert self._process
        await self._process.stop()

    async def _request(self, request: Awaitable[_T], seconds: float | None = _START_SECONDS) -> _T:
        assert self._process
        try:
            async with asyncio.timeout(seconds):
                return await request
        except ConnectionError:
            raise await self._process.crash() from None
        except (TimeoutError, ValidationError) as error:
            late = isinstance(error, TimeoutError)
            fault = f"no answer in {seconds} s" if late else "an answer that is not ACP"
            raise ProgramCrashed(f"after {fault}, {await self._process.crash()}") from None

    def _failure(self, error: RequestError, otherwise: type[Exception] = TurnFailed) -> Exception:
        if error.code == _AUTH_REQUIRED:
            methods = ", ".join(self._sign_in_methods)
            return ProgramUnavailable(
                f"{self._name} is signed out. Sign in with its own command, or set its API key in "
                "the agent's `env`: it inherits no variable that looks like a secret."
                + (f" It accepts: {methods}." if methods else "")
            )
        text = f"{error} {json.dumps(error.data)}" if error.data else str(error)
        if otherwise is TurnFailed and (error.code == 429 or _RATE_LIMIT.search(text)):
            return RetryLater(_RATE_LIMIT_SECONDS)
        return otherwise(f"{self._name}: {self._settings.secrets.hide(text)[:500]}")

    # The agent calls the next three.

    async def auth_status_update(self, **_: Any) -> None:
        """Without this, the library logs an error. A refused request is what shows a sign-out."""

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if session_id != self._session:
            return
        prompt = self._prompt
        match update:
            case schema.UsageUpdate(cost=schema.Cost() as cost):
                await self._meter.add_cost(cost)
            case schema.ConfigOptionUpdate():
                self._read_options(update.config_options)
            case _ if prompt is None:
                pass  # history, which a loaded conversation replays
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if prompt:
                prompt.add_text(update.message_id, text)
            case schema.ToolCallStart() | schema.ToolCallProgress() if prompt:
                await self._report(prompt, prompt.merge(update))
            case schema.SessionInfoUpdate(
                field_meta={"codex": {"threadStatus": {"type": status}}}
            ) if prompt:
                # Codex's adapter gives a provider's error as the text of a turn that ends well.
                prompt.failed = status == "systemError" or (prompt.failed and status != "active")
            case schema.SessionUpdateCompactionUpdate(status="completed"):
                self._instructed = False
                await self._listener.compacted()

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        # An "always" option would change the agent's own settings, and is never chosen.
        once = {option.kind: option.option_id for option in reversed(options)}
        chosen = None
        if (prompt := self._prompt) and not prompt.cancelled.done():
            permission = await self._decide(prompt, prompt.merge(tool_call))
            if permission:
                chosen = once.get("allow_once" if permission.granted else "reject_once")
        return schema.RequestPermissionResponse(
            outcome=schema.DeniedOutcome(outcome="cancelled")
            if chosen is None
            else schema.AllowedOutcome(outcome="selected", option_id=chosen)
        )

    async def _decide(self, prompt: "_Prompt", call: schema.ToolCallUpdate) -> Permission | None:
        """`None` if the prompt is cancelled first."""
        request = self._request_for(call)
        use = request.use
        if self._is_board_tool(use):
            return Permission(True)
        if not (permission := request.decided or await self._ask(prompt, use)):
            return None
        if permission.granted and self._codex:
            make_folders(request)
        if not permission.granted and prompt is self._prompt:
            # ACP's answer has no room for a reason, and some agents end the turn on a refusal.
            await self.steer(f"{use.name} ({use.summary}) was refused. {permission.reason}".strip())
        return permission

    def _request_for(self, call: schema.ToolCallUpdate) -> Request:
        request = tool_request(call, self._settings)
        if not self._codex:
            return request
        if refusal := codex_adapter.refusal_of_edit(call):
            return evolve(request, decided=refusal)
        return codex_adapter.codex_request(call, self._codex) or request

    async def _ask(self, prompt: "_Prompt", use: ToolUse) -> Permission | None:
        asking = asyncio.create_task(self._listener.ask_permission(use))
        try:
            ends: list[asyncio.Future[Any]] = [asking, prompt.cancelled]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            asking.cancel()
        return asking.result() if asking.done() else None

    def _is_board_tool(self, use: ToolUse) -> bool:
        return use.name.startswith(f"mcp__{self._board_server}__")

    async def _report(self, prompt: "_Prompt", call: schema.ToolCallUpdate) -> None:
        """Once for each call, and not before its arguments are known or it has begun."""
        known = call.raw_input or call.status not in (None, "pending")
        if known and call.tool_call_id not in prompt.reported:
            prompt.reported.add(call.tool_call_id)
            use = tool_use(call, self._settings.cwd)
            if not self._is_board_tool(use):
                await self._listener.tool_called(evolve(use, id=call.tool_call_id))
        if call.status in ("completed", "failed"):
            failed, result = call.status == "failed", result_of(call)
            await self._listener.tool_ended(call.tool_call_id, failed=failed, result=result)


class _Prompt:
    """What the agent has sent in answer to one prompt."""

    def __init__(self) -> None:
        self.cancelled: asyncio.Future[None] = asyncio.Future()
        self.text: list[str] = []  # of its latest message since its latest tool call
        self.failed = False
        self.usage: schema.Usage | None = None
        self.reported: set[str] = set()
        self._message: str | None = None
        self._calls: dict[str, schema.ToolCallUpdate] = {}

    def add_text(self, message: str | None, text: str) -> None:
        if message != self._message:
            self._message, self.text = message, []
        self.text.append(text)

    def merge(self, update: schema.ToolCall | schema.ToolCallUpdate) -> schema.ToolCallUpdate:
        """The whole call, since an update has only what changed."""
        id = update.tool_call_id
        if id not in self._calls:
            self._calls[id], self.text = schema.ToolCallUpdate(tool_call_id=id), []
        for name in (
            "title",
            "name",
            "kind",
            "status",
            "locations",
            "content",
            "raw_input",
            "raw_output",
        ):
            if (value := getattr(update, name)) is not None:
                setattr(self._calls[id], name, value)
        self._calls[id].field_meta = (self._calls[id].field_meta or {}) | (update.field_meta or {})
        return self._calls[id]


def _is_cancellation(error: Exception) -> bool:
    return isinstance(error, RequestError) and error.code == RequestError.request_cancelled().code
