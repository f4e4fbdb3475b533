"""A first pass over Claude Code's files: who is who, and what each model call used in the end."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from attrs import define

from callboard.actors.model_call import ModelCall
from callboard.models.program_calls import CallReader, call_id, echoed
from callboard.models.program_files import Fields, claude_subagent_files

from .input_file import InputFile
from .program_files import USER, Names, digest, first_line, lines_with, text_of

ASSISTANT, LEAD = "assistant", "team-lead"
SPAWN_TOOLS = ("Agent", "Task")
WANTED = re.compile(r'"type": ?"(?:user|assistant|queued_command|model_call)"')
_SIDE_CALLS = "model-calls"  # the `agentId` of a session's own calls, such as a compaction


@define(eq=False)
class Agent:
    name: str = ""  # until the whole pass is over, only a name that it was given
    kind: str = ASSISTANT
    parent: "Agent | None" = None  # a session's own agent has none
    is_teammate: bool = False
    has_lines: bool = False
    has_echoes: bool = False  # its parent's file has calls of its
    has_spawn: bool = False  # the call that started it is in these files

    @property
    def main(self) -> "Agent":
        return self.parent.main if self.parent else self


def call_key(line: Fields) -> bytes:
    return digest(call_id(line) or line.value)


def tool_calls(line: Fields) -> list[Fields]:
    return [each for each in line.parts("message", "content") if each.get("type") == "tool_use"]


class Index:
    def __init__(self, files: Iterable[InputFile]) -> None:
        self.files: list[tuple[float, InputFile]] = []  # each with the time of its first line
        self.calls: dict[bytes, ModelCall] = {}  # by `call_key`
        self.with_tools: set[bytes] = set()  # the calls that did not end a turn
        self.failed: set[str | None] = set()  # tool calls, by id
        self.spawns: dict[str | None, Agent] = {}  # by the tool call's id
        self.subagents: dict[str | None, Agent] = {}  # by `agentId`
        self._sessions = defaultdict[str | None, Agent](Agent)
        self._inline: dict[str | None, Agent] = {}  # by a line's `uuid`
        self._prompts: dict[bytes, list[Agent]] = {}
        for file in _with_subagents(files):
            self._scan(file)
        self._name()

    @property
    def agents(self) -> list[Agent]:
        spawned = (agent for id, agent in self.spawns.items() if id not in self.failed)
        return list(dict.fromkeys([*self._sessions.values(), *spawned, *self.subagents.values()]))

    def agent_of(self, line: Fields) -> Agent:
        if echoed(line):
            found = self.subagents.get(line.text("data", "agentId"))
            if found := found or self.spawns.get(line.text("parentToolUseID")):
                return found
        if line.get("isSidechain"):
            found = self.subagents.get(line.text("agentId")) or self._inline.get(line.text("uuid"))
            if found:
                return found
        return self._sessions[line.text("sessionId")]

    def _scan(self, file: InputFile) -> None:
        start, reader = None, CallReader()
        for line in lines_with(file, WANTED, quiet=True):
            kind = line.get("type")
            if echoed(line) and (call := reader.read(line)):
                self.agent_of(line).has_echoes = True
                self._count(line, call)
            if kind not in ("user", "assistant", "attachment"):
                continue
            start = start or line.at
            if line.get("isSidechain"):
                self._find_subagent(file, line)
            agent = self.agent_of(line)
            agent.has_lines = True
            if line.get("teamName") and not agent.parent:
                agent.name, agent.is_teammate = line.text("agentName") or LEAD, True
            if call := reader.read(line):
                self._count(line, call)
            if kind == "assistant":
                self._note_tool_calls(agent, line)
            elif kind == "user":
                self._note_results(line)
        self.files.append((start or 0, file))

    def _count(self, line: Fields, call: ModelCall) -> None:
        # A fork's copy of a line may have its counts zeroed.
        key = call_key(line)
        if call.tokens > (self.calls[key].tokens if key in self.calls else 0):
            self.calls[key] = call

    def _note_tool_calls(self, agent: Agent, line: Fields) -> None:
        for call in tool_calls(line):
            self.with_tools.add(call_key(line))
            if call.get("name") in SPAWN_TOOLS and call.text("id") not in self.spawns:
                self.spawns[call.text("id")] = child = Agent(
                    name=call.text("input", "name") or "",
                    kind=call.text("input", "subagent_type") or "subagent",
                    parent=agent,
                    has_spawn=True,
                )
                self._prompts.setdefault(digest(call.text("input", "prompt")), []).append(child)

    def _note_results(self, line: Fields) -> None:
        result = line.part("toolUseResult")
        for block in line.parts("message", "content"):
            id = block.text("tool_use_id")
            child = self.spawns.get(id)
            failed = block.get("is_error") or result.get("success") is False
            if id and failed and not (child and child.has_lines):
                self.failed.add(id)
            if child and (agent_id := result.text("agentId")):
                self.spawns[id] = self.subagents.setdefault(agent_id, child)  # it may be resumed
            if child and result.get("status") == "teammate_spawned":
                child.name, child.is_teammate = result.text("name") or child.name, True

    def _find_subagent(self, file: InputFile, line: Fields) -> None:
        id = line.text("agentId")
        if id is None:  # older releases wrote a subagent's lines among its parent's
            found = self._inline.get(line.text("parentUuid")) or self._prompted(line)
            if found and line.text("uuid"):
                self._inline.setdefault(line.text("uuid"), found)
        elif id != _SIDE_CALLS and id not in self.subagents:
            path = file.path.with_suffix(".meta.json")
            meta = Fields(file.sibling(path).include().document if path.is_file() else None)
            self.subagents[id] = (
                self.spawns.get(meta.text("toolUseId") or "")
                or self._prompted(line)
                or Agent(
                    name=meta.text("name") or "",
                    kind=meta.text("agentType") or "subagent",
                    parent=self.agent_of(line),
                    is_teammate=bool(meta.get("teamName")),
                )
            )

    def _prompted(self, line: Fields) -> Agent | None:
        """The subagent whose prompt this line is."""
        text = text_of(line.part("message", "content"))
        prompt = re.sub(r"\A<teammate-message[^>]*>\n|\n</teammate-message>\Z", "", text)
        return next((a for a in self._prompts.get(digest(prompt), ()) if not a.has_lines), None)

    def _name(self) -> None:
        self.failed -= {id for id, a in self.spawns.items() if a.has_lines or a.has_echoes}
        agents = self.agents
        for agent in agents:
            if agent.is_teammate and not agent.main.name:
                agent.main.name, agent.main.is_teammate = LEAD, True
        names = Names([USER, ASSISTANT, *(agent.name for agent in agents)])
        for agent in agents:
            agent.name = agent.name or (names.new(agent.kind) if agent.parent else ASSISTANT)


def _with_subagents(files: Iterable[InputFile]) -> Iterator[InputFile]:
    """Each file once, and a session before its subagents."""
    found: dict[Path, InputFile] = {}
    sessions_of: dict[Path, str | None] = {}
    for file in sorted(files, key=lambda file: file.path.name.startswith("agent-")):
        for path in (file.path, *_subagent_paths(file, sessions_of)):
            found.setdefault(path.resolve(), file.sibling(path).include())
    return iter(found.values())


def _subagent_paths(session: InputFile, sessions_of: dict[Path, str | None]) -> Iterator[Path]:
    yield from claude_subagent_files(session.path)
    if session.path.name.startswith("agent-"):
        return
    # Some older releases put them beside the session.
    for path in sorted(session.path.parent.glob("agent-*.jsonl")):
        if path not in sessions_of:
            sessions_of[path] = first_line(session.sibling(path)).text("sessionId")
        if sessions_of[path] == session.path.stem:
            yield path
