"""The one pass over Claude Code's files, which keeps the little of each line that is needed.

What a line means may depend on a later one, or on another file: a call's last count, a
subagent's name, whether a send failed. `claude_code.py` makes entries once all is known.

There may be a million lines, so the usual ones are read here as bare dicts.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from callboard.actors.plain_json import Json
from callboard.actors.tool_call import ToolCall
from callboard.models.program_calls import call_id
from callboard.models.program_files import Fields

from .claude_agents import SPAWN_TOOLS, Agent, Agents, with_subagents
from .claude_usage import Calls
from .input_file import InputFile
from .program_files import digest, text_of
from .quick_lines import quick_values
from .spool import TOOL_BYTES, Spool

_MAIL_TOOLS = (*SPAWN_TOOLS, "SendMessage")
_NO_MESSAGES = "lines that are no messages"
_REPEATS = "lines that a resumed or forked session repeats"
# How lines begin, as the program writes them. In a text, the quotes would be escaped.
_START = 1200
_USERS_BLOCKS = b'"message":{"role":"user","content":[{'
_RESULTS = (b'"tool_use_id":', b'"type":"tool_result"')
_PROGRESS = b'"type":"progress","data":{"type":"'
_NO_ECHOES = (b"bash_", b"hook_", b"mcp_")


class Called(NamedTuple):
    at: float | None
    agent: int
    key: str


class Said(NamedTuple):
    at: float | None
    agent: int
    key: str  # of its call
    text: str
    is_notice: bool  # the program itself wrote it, as it does for an API error


class Heard(NamedTuple):
    at: float | None
    agent: int
    key: int
    text: str
    origin: str | None
    is_meta: bool
    is_summary: bool
    is_mid_turn: bool


class Mailed(NamedTuple):
    """A call that starts a subagent or sends mail."""

    at: float | None
    agent: int
    call: Json


class Reported(NamedTuple):
    """The result of a call that started a subagent."""

    at: float | None
    agent: int
    id: str
    text: str


class Used(NamedTuple):
    at: float | None
    agent: int
    tool: ToolCall


Item = Called | Said | Heard | Mailed | Reported | Used


class Index:
    def __init__(self, files: Iterable[InputFile]) -> None:
        self.files: list[Spool[Item]] = []
        self.agents = Agents()
        self.skipped = Counter[str]()
        self.calls = Calls(self.skipped)
        self.with_tools: set[str] = set()  # the calls that did not end a turn
        self.answered: set[int] = set()  # what was heard just before a model call, by key
        self.first_seen: dict[str | int, Agent] = {}  # calls, texts and tool calls, by key
        for file in with_subagents(files):
            self.files.append(_Scan(self, file).items())
        self.calls.settle()
        self.agents.name()


class _Scan:
    def __init__(self, index: Index, file: InputFile) -> None:
        self._index, self._file, self._agents = index, file, index.agents
        self._seen = index.first_seen
        self._items = Spool[Item](file.scratch)
        self._writer: tuple[Any, ...] = ()  # what tells whose the latest line was
        self._agent: Agent | None = None
        self._main: Agent | None = None
        self._model: str | None = None  # of the latest call that the program made for itself
        self._open: dict[Agent, dict[str, Json]] = {}  # tool calls with no result yet, by id
        self._mailed: set[str] = set()  # the same, of those that start a subagent or send mail
        self._heard: dict[Agent, int] = {}
        self._others = 0

    def items(self) -> Spool[Item]:
        for line in quick_values(self._file, self._is_unwanted):
            kind = line.get("type") if type(line) is dict else None
            if kind == "assistant":
                self._reply(self._agent_of(line), line, is_echo=False)
            elif kind == "user":
                self._user(self._agent_of(line), line)
            elif kind == "progress":
                self._progress(Fields(line))
            elif kind == "attachment":
                self._attachment(self._agent_of(line), Fields(line))
            elif kind == "result" and "modelUsage" in line:
                raise self._file.error(
                    "this is what `claude -p` printed, which has only part of each call's tokens: "
                    "give the session's own file, in ~/.claude/projects"
                )
            else:
                self._others += 1
        for agent in list(self._open):
            self._end_tools(agent)
        self._index.skipped[_NO_MESSAGES] += self._others
        self._items.flush()
        return self._items

    def _is_unwanted(self, raw: bytes) -> bool:
        """Most of a session's bytes are tools' results and progress."""
        if (place := raw.find(_PROGRESS, 0, _START)) >= 0:
            is_noise = raw.startswith(_NO_ECHOES, place + len(_PROGRESS))
            self._others += is_noise
            return is_noise
        if self._file.with_tools or (place := raw.find(_USERS_BLOCKS, 0, _START)) < 0:
            return False
        return (
            raw.startswith(_RESULTS, place + len(_USERS_BLOCKS))
            and raw.find(b'"assistant"', 0, place) < 0
            and not self._agents.inline  # where each line names the one before it
            and not (self._mailed and any(ascii(id)[1:-1].encode() in raw for id in self._mailed))
        )

    def _agent_of(self, line: Json) -> Agent:
        get = line.get
        writer = get("isSidechain"), get("agentId"), get("sessionId"), get("teamName")
        if self._agent and writer == self._writer and (writer[1] or not writer[0]):
            return self._agent
        agent = self._agents.of_line(self._file, Fields(line))
        if not agent.parent:
            self._main = self._main or agent
            self._agents.note_shared_past(agent, self._main)
        self._writer, self._agent = writer, agent
        return agent

    def _is_new(self, key: str | int, agent: Agent) -> bool:
        if (first := self._seen.get(key)) is None:
            self._seen[key] = agent
        elif first is not agent:
            self._agents.note_shared_past(agent, first)
        return first is None

    def _is_repeat(self, key: int, agent: Agent, line: Json, at: float | None) -> bool:
        # A redacted file may have one placeholder for every id and time.
        if not at or not line.get("uuid") or self._is_new(key, agent):
            return False
        self._index.skipped[_REPEATS] += 1
        return True

    def _reply(self, agent: Agent, line: Json, *, is_echo: bool) -> None:
        if type(response := line.get("message")) is not dict:
            return
        key, at = response.get("id"), _time_of(line)
        if type(key) is not str or not key:
            key = call_id(Fields(line)) or digest(line).hex()
        self._call(agent, key, response, at)
        content = response.get("content")
        blocks = [each for each in content if type(each) is dict] if type(content) is list else ()
        is_text = type(content) is str or any("text" in block for block in blocks)
        if is_text and not is_echo and (text := text_of(content)).strip():
            self._say(agent, line, Said(at, agent.number, key, text, _is_notice(response)))
        for block in blocks:
            if block.get("type") == "tool_use":
                self._index.with_tools.add(key)
                self._tool_use(agent, block, at, is_echo=is_echo)

    def _say(self, agent: Agent, line: Json, said: Said) -> None:
        if not self._is_repeat(hash((said.key, said.text)), agent, line, said.at):
            self._items.add(said, len(said.text))

    def _call(self, agent: Agent, key: str, response: Json, at: float | None) -> None:
        self._index.calls.note(key, response)
        if self._is_new(key, agent):
            if agent in self._open:
                self._end_tools(agent)
            if agent in self._heard and not _is_notice(response):
                self._index.answered.add(self._heard.pop(agent))
            self._items.add(Called(at, agent.number, key))

    def _tool_use(self, agent: Agent, block: Json, at: float | None, *, is_echo: bool) -> None:
        id, name = str(block.get("id")), block.get("name")
        if name in _MAIL_TOOLS:
            if name != "SendMessage":
                self._agents.note_spawn(agent, Fields(block))
            self._mailed.add(id)
            if not is_echo and (not at or self._is_new(f"mail {id}", agent)):
                self._items.add(Mailed(at, agent.number, block), TOOL_BYTES)
        if self._file.with_tools and (not at or self._is_new(id, agent)):
            self._open.setdefault(agent, {})[id] = block

    def _end_tools(self, agent: Agent) -> None:
        for id, call in self._open.pop(agent).items():
            tool = ToolCall.of(str(call.get("name") or "unnamed"), call.get("input"), id=id)
            self._items.add(Used(None, agent.number, tool), TOOL_BYTES)

    def _results(self, agent: Agent, line: Json, content: Any) -> bool:
        """Whether the line has any."""
        found = False
        for block in content if type(content) is list else ():
            if type(block) is not dict or block.get("type") != "tool_result":
                continue
            found, id = True, str(block.get("tool_use_id"))
            if id in self._mailed:
                self._mail_result(agent, id, Fields(block), Fields(line))
            if call := self._open.get(agent, {}).pop(id, None):
                tool = ToolCall.of(
                    str(call.get("name") or "unnamed"),
                    call.get("input"),
                    id=id,
                    failed=bool(block.get("is_error")),
                    result=_result_text(block.get("content")),
                )
                self._items.add(Used(_time_of(line), agent.number, tool), TOOL_BYTES)
        return found

    def _mail_result(self, agent: Agent, id: str, block: Fields, line: Fields) -> None:
        self._mailed.remove(id)
        result = line.part("toolUseResult")
        self._agents.note_result(id, block, result)
        is_report = not block.get("is_error") and result.get("status") in (None, "completed")
        if is_report and id in self._agents.spawns and self._is_new(f"report {id}", agent):
            text = text_of(result.get("content")) or text_of(block.get("content"))
            self._items.add(Reported(line.at, agent.number, id, text), len(text))

    def _user(self, agent: Agent, line: Json) -> None:
        content = message.get("content") if type(message := line.get("message")) is dict else None
        has_results = self._results(agent, line, content)
        is_wanted = not has_results or (self._file.with_tools and not agent.parent)
        if is_wanted and (text := text_of(content)).strip():
            self._hear(agent, Fields(line), Fields(line), text, is_mid_turn=has_results)

    def _hear(
        self, agent: Agent, line: Fields, note: Fields, text: str, *, is_mid_turn: bool
    ) -> None:
        key, at = hash((line.text("uuid"), line.text("timestamp"), text)), line.at
        if self._is_repeat(key, agent, line.value, at):
            return
        is_meta, is_summary = bool(note.get("isMeta")), bool(line.get("isCompactSummary"))
        if not is_meta:
            self._heard[agent] = key
        origin = note.text("origin", "kind")
        heard = Heard(at, agent.number, key, text, origin, is_meta, is_summary, is_mid_turn)
        self._items.add(heard, len(text))

    def _progress(self, line: Fields) -> None:
        echo = line.get("data", "message")
        kind = echo.get("type") if type(echo) is dict else None
        if kind == "assistant":
            agent = self._agents.of_echo(line)
            agent.has_echoes = True
            self._reply(agent, {"timestamp": line.get("timestamp")} | echo, is_echo=True)
        elif kind == "user":
            self._results(self._agents.of_echo(line), echo, Fields(echo).get("message", "content"))
        else:
            self._others += 1

    def _attachment(self, agent: Agent, line: Fields) -> None:
        note = line.part("attachment")
        if note.get("type") == "model_call":
            self._model = note.text("sent", "model") or self._model
            if isinstance(came := note.get("came"), dict):
                key = call_id(line) or digest(line.value).hex()
                self._call(agent, key, came | {"model": came.get("model") or self._model}, line.at)
        elif note.get("type") == "queued_command" and (text := text_of(note.get("prompt"))).strip():
            self._hear(agent, line, note, text, is_mid_turn=True)
        else:
            self._others += 1


def _is_notice(response: Json) -> bool:
    return response.get("model") == "<synthetic>"


def _time_of(line: Json) -> float | None:
    try:
        return datetime.fromisoformat(line["timestamp"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return None


def _result_text(content: Any) -> str:
    """An image stands for itself by its digest, so that two screenshots are not one result."""
    if not isinstance(content, list):
        return text_of(content)
    blocks = (block for block in content if isinstance(block, dict))
    return "\n".join(text_of([b]) if "text" in b else f"[{digest(b).hex()}]" for b in blocks)
