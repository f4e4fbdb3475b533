"""The driver of Claude Code."""

import asyncio
import time
import uuid
import warnings
from contextlib import suppress
from typing import ClassVar

from attrs import Factory, define, evolve

from callboard.actors.errors import RetryLater

from ..driver import (
    MCP_SERVER,
    Listener,
    ProgramCrashed,
    ProgramUnavailable,
    Settings,
    TurnFailed,
)
from ..process import Process
from .command import SIGN_IN, Launch, check_program, files_of
from .connection import Connection, Frame, RequestRefused
from .gate import Gate
from .permissions import BOARD_TOOLS
from .places import Places
from .sandbox import why_unavailable
from .tools import result_of, tool_use
from .usage import UsageReporter

_START_SECONDS = 120
_USAGE_SECONDS = 3
_RATE_LIMITED = (429, 529)
_FIRST_RETRY_SECONDS, _MOST_RETRY_SECONDS = 2, 60
_HOOK_SECONDS = 24 * 24 * 3600  # it may wait for the operator. Its timers hold no more.


@define
class _Progress:
    """Of a turn, which lasts until Claude Code is done with the prompt and with each steer."""

    inputs: dict[str, asyncio.Future[bool]] = Factory(dict)  # whether the model took each
    texts: list[str] = Factory(list)
    error: Exception | None = None
    interrupted: bool = False
    ended: asyncio.Event = Factory(asyncio.Event)


class ClaudeDriver:
    default_command: ClassVar[tuple[str, ...]] = ("claude",)
    _connection: Connection
    _prepared: Launch
    _gate: Gate

    def __init__(self, settings: Settings, listener: Listener) -> None:
        self._settings, self._listener = settings, listener
        self._usage = UsageReporter(listener)
        self._process: Process | None = None
        self._reading: asyncio.Task[None] | None = None
        self._usage_reads: set[asyncio.Task[None]] = set()
        self._turn: _Progress | None = None
        self._crash: ProgramCrashed | None = None
        self._places: Places | None = None
        self._closed = False
        self._conversation_is_gone = False
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._limit_resets_at = 0.0

    @classmethod
    async def check(cls, settings: Settings) -> str | None:
        await check_program(settings)
        if why := await asyncio.to_thread(why_unavailable, settings):
            warnings.warn(f"Claude Code will ask before each command, since {why}", stacklevel=1)
        return None

    async def start(self, mcp_url: str, conversation: str | None) -> None:
        try:
            places = self._places = Places.make(self._settings)
            self._prepared = await asyncio.to_thread(
                Launch.prepare, self._settings, places, mcp_url
            )
        except (OSError, AttributeError, TypeError) as error:
            raise ProgramUnavailable(
                f"cannot prepare Claude Code's settings ({error}). Run `claude doctor`."
            ) from None
        self._gate = Gate(self._prepared.policy, self._listener)
        if conversation:
            try:
                await self._launch(f"--resume={conversation}")
            except ProgramCrashed:
                if not self._conversation_is_gone:
                    raise
            else:
                await self._opened(conversation, resumed=True)
                return
        conversation = str(uuid.uuid4())
        await self._launch(f"--session-id={conversation}")
        await self._opened(conversation, resumed=False)

    async def run_turn(self, prompt: str) -> str | None:
        if self._turn:  # Its caller was cancelled, and it is still stopping.
            await self._turn.ended.wait()
        if self._crash:
            raise self._crash
        turn = self._turn = _Progress()
        self._send_input(turn, prompt)
        try:
            await turn.ended.wait()
        except asyncio.CancelledError:
            await self.interrupt()
            raise
        if turn.error:
            raise turn.error
        return None if turn.interrupted else "\n\n".join(turn.texts)

    async def steer(self, text: str) -> bool:
        """It returns when the model takes the text, which is after the running tool has ended."""
        if self._turn is None or self._turn.interrupted:
            return False
        return await asyncio.shield(self._send_input(self._turn, text))

    async def interrupt(self) -> None:
        if self._turn:
            self._turn.interrupted = True
            self._connection.notify("interrupt", cancel_queued=True)

    async def close(self) -> None:
        self._closed = True
        await self.interrupt()
        await self._stop()
        if self._places:
            await asyncio.to_thread(self._places.remove)

    async def _opened(self, conversation: str, *, resumed: bool) -> None:
        self._listener.files_found(files_of(self._settings, conversation))
        await self._listener.conversation_opened(conversation, resumed=resumed)

    async def _stop(self) -> None:
        if self._process and self._reading:
            await self._process.stop()
            await asyncio.wait([self._reading, *self._usage_reads])

    async def _launch(self, conversation_flag: str) -> None:
        self._crash = None
        self._process = await self._prepared.start_process(conversation_flag)
        self._connection = Connection(self._process, self._answer)
        self._reading = asyncio.create_task(self._read(self._process))
        try:
            if self._closed:
                raise ProgramCrashed("Claude Code was stopped while it started")
            await asyncio.wait_for(self._initialize(), _START_SECONDS)
        except BaseException as error:
            await self._stop()
            if isinstance(error, RequestRefused):
                raise ProgramUnavailable(f"{error}. Run `claude update`.") from None
            if isinstance(error, TimeoutError):
                raise ProgramCrashed(f"Claude Code did not start in {_START_SECONDS} s") from None
            raise

    async def _initialize(self) -> None:
        await self._connection.request(
            "initialize",
            appendSystemPrompt=self._prepared.instructions,
            systemPromptSnapshot=False,  # or a resumed conversation keeps its old instructions
            hooks={
                "PreToolUse": [{"hookCallbackIds": ["before_tool"], "timeout": _HOOK_SECONDS}],
                "PostToolBatch": [{"hookCallbackIds": ["before_request"]}],
            },
        )
        await self._await_board_tools()
        self._usage.start_from(await self._totals())
        in_force = await self._connection.request("get_settings")
        if not in_force["effective"].get("sandbox", {}).get("enabled"):  # by managed settings
            self._gate.do_without_sandbox()
        # Claude Code knows the prices of its own models, and of no others.
        if (
            model := (in_force.get("applied") or {}).get("model")
        ) and "claude" not in model.lower():
            self._listener.model_chosen(None, model)

    async def _await_board_tools(self) -> None:
        while True:
            servers = (await self._connection.request("mcp_status"))["mcpServers"]
            board: Frame = next((each for each in servers if each["name"] == MCP_SERVER), {})
            status = board.get("status", "left out by its settings")
            if status != "pending":
                break
            await asyncio.sleep(0.05)
        if status != "connected":
            why = board.get("error", status)
            raise ProgramCrashed(f"Claude Code could not connect to the board's tools: {why}")

    def _send_input(self, turn: _Progress, text: str) -> asyncio.Future[bool]:
        id = str(uuid.uuid4())
        turn.inputs[id] = asyncio.get_running_loop().create_future()
        message = {"role": "user", "content": text}
        # With `client_composed`, a peer's "/clear" or "@file" stays text.
        frame = {"type": "user", "uuid": id, "message": message, "client_composed": True}
        self._connection.send(frame)
        return turn.inputs[id]

    async def _read(self, process: Process) -> None:
        try:
            async for frame in self._connection.frames():
                await self._handle(frame)
            crash = await process.crash()
        except Exception as error:
            await process.stop()
            crash = ProgramCrashed(f"cannot understand Claude Code's output: {error!r}")
        self._crash = crash
        self._connection.end(str(crash))
        if self._turn and not self._turn.interrupted:
            self._turn.error = crash
        await self._end_turn()

    async def _handle(self, frame: Frame) -> None:
        match frame:
            case {"type": "command_lifecycle", "command_uuid": id, "state": state}:
                await self._input_moved(id, state)
            case {"type": "stream_event", "event": {"type": "message_start", "message": message}}:
                await self._usage.response_began(message)
            case {"type": "stream_event", "event": {"type": "message_delta", "delta": delta}}:
                if not delta.get("stop_reason"):
                    await self._usage.report_broken_off()
                self._usage.response_ended()
                self._retry_seconds = _FIRST_RETRY_SECONDS
                self._read_usage_soon()
            case {"type": "assistant", "message": {"content": blocks}}:
                for call in (block for block in blocks if block["type"] == "tool_use"):
                    if not call["name"].startswith(f"{BOARD_TOOLS}__"):
                        use = tool_use(call["name"], call["input"])
                        await self._listener.tool_called(evolve(use, id=call.get("id", "")))
            case {"type": "user", "message": {"content": list(blocks)}}:
                for each in (block for block in blocks if block.get("type") == "tool_result"):
                    failed, text = bool(each.get("is_error")), result_of(each)
                    await self._listener.tool_ended(each["tool_use_id"], failed=failed, result=text)
            case {"type": "system", "subtype": "init"} if self._turn is None:
                # A hook of the user's has woken it. No budget would cover this turn.
                self._connection.notify("interrupt")
            case {"type": "system", "subtype": "task_notification"}:
                self._read_usage_soon()
            case {"type": "system", "subtype": "compact_boundary"}:
                self._read_usage_soon()
                await self._listener.compacted()
            case {"type": "system", "subtype": "api_retry"}:
                await self._request_failed(frame)
            case {"type": "tool_progress", "subagent_retry": dict(retry)}:
                await self._request_failed(retry)
            case {"type": "rate_limit_event", "rate_limit_info": limit}:
                is_reached = limit.get("status") == "rejected"
                self._limit_resets_at = (limit.get("resetsAt") or 0) if is_reached else 0
            case {"type": "result"}:
                await self._take_result(frame)

    async def _input_moved(self, id: str, state: str) -> None:
        turn = self._turn
        if turn is None or id not in turn.inputs or state == "queued":
            return
        if not turn.inputs[id].done():
            turn.inputs[id].set_result(state == "started")
        if state != "started":
            del turn.inputs[id]
            if not turn.inputs:
                await self._end_turn()

    async def _end_turn(self) -> None:
        turn, self._turn = self._turn, None
        self._gate.forget()
        await self._usage.report_unfinished()
        if turn:
            for taken in turn.inputs.values():
                if not taken.done():
                    taken.set_result(False)
            turn.ended.set()

    async def _take_result(self, result: Frame) -> None:
        await self._usage.report(result.get("modelUsage") or {})
        text = result.get("result") or "; ".join(result.get("errors", ()))
        if not result.get("is_error"):
            if self._turn and text:
                self._turn.texts.append(text)
        elif self._turn is None:
            self._conversation_is_gone = "No conversation found" in text
        elif result.get("api_error_status") in _RATE_LIMITED:
            await self._fail(self._retry_later(self._limit_resets_at - time.time()))
        elif not str(result.get("terminal_reason")).startswith("aborted"):
            await self._fail(_failure(result.get("api_error_status"), text))
        elif not self._turn.interrupted:
            await self._fail(TurnFailed("Claude Code stopped the turn itself. Check its hooks."))

    async def _request_failed(self, retry: Frame) -> None:
        """Claude Code would go on trying for minutes, with the turn held open."""
        status = retry.get("error_status")
        kind = retry.get("error") or retry.get("error_category")
        if status in _RATE_LIMITED or kind in ("rate_limit", "overloaded"):
            await self._fail(self._retry_later(retry["retry_delay_ms"] / 1000))
        elif status == 401 and retry["attempt"] > 1:  # The first retry renews an expired sign-in.
            await self._fail(_failure(status, "the provider refused its credentials."))

    def _retry_later(self, at_least: float) -> RetryLater:
        seconds = self._retry_seconds
        self._retry_seconds = min(2 * seconds, _MOST_RETRY_SECONDS)
        return RetryLater(max(seconds, at_least))

    async def _fail(self, error: Exception) -> None:
        if self._turn and not self._turn.interrupted:
            self._turn.error = error
            await self.interrupt()

    async def _answer(self, request: Frame) -> Frame:
        match request["subtype"]:
            case "can_use_tool":
                self._read_usage_soon()
                return await self._gate.can_use_tool(request)
            case "hook_callback" if request["callback_id"] == "before_tool":
                self._read_usage_soon()
                return await self._gate.before_tool(request["input"])
            case "hook_callback":
                # The next model request waits for this, so a budget can stop the turn before it.
                await asyncio.wait([self._read_usage_soon()])
                return {}
            case "elicitation":
                return {"action": "decline"}
        raise ValueError(f"callboard does not answer {request['subtype']}")

    def _read_usage_soon(self) -> asyncio.Task[None]:
        task = asyncio.create_task(self._read_usage())
        self._usage_reads.add(task)
        task.add_done_callback(self._usage_reads.discard)
        return task

    async def _read_usage(self) -> None:
        # What a failed read misses is in the next totals, at the latest in the turn's result.
        with suppress(ProgramCrashed, TimeoutError):
            await self._usage.report(await asyncio.wait_for(self._totals(), _USAGE_SECONDS))

    async def _totals(self) -> dict[str, Frame]:
        usage = await self._connection.request("get_usage", skip_behaviors=True, detached=True)
        return dict(usage["session"]["model_usage"])


def _failure(status: int | None, text: str) -> TurnFailed:
    fixes: dict[int | None, str] = {
        401: SIGN_IN,
        404: "Set `model` to one that your account has, such as sonnet.",
    }
    return TurnFailed(f"Claude Code: {text} {fixes.get(status, '')}".strip())
