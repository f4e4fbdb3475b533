"""Who is who in Claude Code's files: each session's own agent, its subagents and its team."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from attrs import define

from callboard.models.program_files import Fields, claude_subagent_files

from .input_file import InputFile
from .program_files import USER, Names, digest, first_line, text_of

ASSISTANT, LEAD = "assistant", "team-lead"
SPAWN_TOOLS = ("Agent", "Task")
_SIDE_CALLS = "model-calls"  # the `agentId` of a session's own calls, such as a compaction
_ID_CHARACTERS = 8


@define(eq=False)
class Agent:
    number: int
    name: str = ""  # until every file has been read, only a name that it was given
    kind: str = ASSISTANT
    parent: "Agent | None" = None  # a session's own agent has none
    session: str = ""
    same_as: "Agent | None" = None  # of the session that it resumed or was forked from
    is_teammate: bool = False
    has_lines: bool = False
    has_echoes: bool = False  # its parent's file has calls of its
    has_spawn: bool = False  # the call that started it is in these files

    @property
    def main(self) -> "Agent":
        return self.parent.main if self.parent else self

    @property
    def original(self) -> "Agent":
        agent = self
        while agent.same_as:
            agent = agent.same_as
        return agent


class Agents:
    def __init__(self) -> None:
        self.numbered: list[Agent] = []
        self.failed: set[str] = set()  # calls that start a subagent or send mail, by id
        self.spawns: dict[str | None, Agent] = {}  # by the tool call's id
        self.subagents: dict[str | None, Agent] = {}  # by `agentId`
        self.inline: dict[str | None, Agent] = {}  # by a line's `uuid`
        self._sessions: dict[str | None, Agent] = {}
        self._prompts: dict[bytes, list[Agent]] = {}

    def __iter__(self) -> Iterator[Agent]:
        spawned = (agent for id, agent in self.spawns.items() if id not in self.failed)
        return iter(dict.fromkeys([*self._sessions.values(), *spawned, *self.subagents.values()]))

    def of_line(self, file: InputFile, line: Fields) -> Agent:
        agent = self._of_sidechain(file, line) if line.get("isSidechain") else None
        agent = agent or self._of_session(line)
        agent.has_lines = True
        if line.get("teamName") and not agent.parent:
            agent.name, agent.is_teammate = line.text("agentName") or LEAD, True
        return agent

    def of_echo(self, line: Fields) -> Agent:
        id = line.text("data", "agentId")
        call = line.text("parentToolUseID")
        agent = self.subagents.get(id or call) or self.spawns.get(call)
        agent = agent or self._new(kind="subagent", parent=self._of_session(line))
        self.subagents.setdefault(id or call, agent)
        return agent

    def note_shared_past(self, agent: Agent, other: Agent) -> None:
        """Sessions that have a line or a file in common are one conversation."""
        if not (agent.parent or other.parent) and agent.original is not other.original:
            agent.original.same_as = other.original

    def note_spawn(self, parent: Agent, call: Fields) -> None:
        if call.text("id") not in self.spawns:
            child = self._new(kind=call.text("input", "subagent_type") or "subagent", parent=parent)
            child.name, child.has_spawn = call.text("input", "name") or "", True
            self.spawns[call.text("id")] = child
            self._prompts.setdefault(digest(call.text("input", "prompt")), []).append(child)

    def note_result(self, id: str, block: Fields, result: Fields) -> None:
        child = self.spawns.get(id)
        if block.get("is_error") or result.get("success") is False:
            self.failed.add(id)
        if child and (agent_id := result.text("agentId")):
            self.spawns[id] = self.subagents.setdefault(agent_id, child)  # it may be resumed
        if child and result.get("status") == "teammate_spawned":
            child.name, child.is_teammate = result.text("name") or child.name, True

    def name(self) -> None:
        """Each of several sessions has its own name, since each has its own context."""
        self.failed -= {id for id, a in self.spawns.items() if a.has_lines or a.has_echoes}
        agents = list(self)
        for agent in agents:
            if agent.is_teammate and not agent.main.name:
                agent.main.name, agent.main.is_teammate = LEAD, True
        unnamed = {agent.original for agent in agents if not (agent.parent or agent.name)}
        names = Names([USER, ASSISTANT, *(agent.name for agent in agents)])
        for agent in agents:
            first = agent.original
            if agent.parent and not agent.name:
                agent.name = names.new(agent.kind)
            elif not agent.name:
                own = f"{ASSISTANT}-{first.session[:_ID_CHARACTERS]}"
                first.name = first.name or (ASSISTANT if len(unnamed) == 1 else names.new(own))
                agent.name = first.name

    def _new(self, kind: str, parent: Agent | None) -> Agent:
        self.numbered.append(agent := Agent(len(self.numbered), kind=kind, parent=parent))
        return agent

    def _of_session(self, line: Fields) -> Agent:
        if (id := line.text("sessionId")) not in self._sessions:
            self._sessions[id] = self._new(ASSISTANT, None)
            self._sessions[id].session = id or ""
        return self._sessions[id]

    def _of_sidechain(self, file: InputFile, line: Fields) -> Agent | None:
        id, uuid = line.text("agentId"), line.text("uuid")
        if id is None:  # older releases wrote a subagent's lines among its parent's
            found = self.inline.get(line.text("parentUuid")) or self._prompted(line)
            if found and uuid:
                self.inline.setdefault(uuid, found)
            return self.inline.get(uuid)
        if id != _SIDE_CALLS and not (id in self.subagents and self.subagents[id].has_lines):
            path = file.path.with_suffix(".meta.json")
            meta = Fields(file.sibling(path).include().document if path.is_file() else None)
            found = self.subagents.get(id) or self.spawns.get(meta.text("toolUseId") or "")
            if not (found := found or self._prompted(line)):
                found = self._new(meta.text("agentType") or "subagent", self._of_session(line))
                found.name, found.is_teammate = meta.text("name") or "", bool(meta.get("teamName"))
            self.subagents[id] = found
        return self.subagents.get(id)

    def _prompted(self, line: Fields) -> Agent | None:
        """The subagent whose prompt this line is."""
        text = text_of(line.get("message", "content"))
        prompt = re.sub(r"\A<teammate-message[^>]*>\n|\n</teammate-message>\Z", "", text)
        return next((a for a in self._prompts.get(digest(prompt), ()) if not a.has_lines), None)


def with_subagents(files: Iterable[InputFile]) -> Iterator[InputFile]:
    """Each file once, and a session before its subagents."""
    given = {file.path: file for file in files}
    found: dict[Path, InputFile] = {}
    beside: dict[Path, dict[str | None, list[Path]]] = {}  # by folder and session
    for file in sorted(given.values(), key=_is_subagents):
        paths = [file.path]
        if not _is_subagents(file):
            if (folder := file.path.parent) not in beside:
                beside[folder] = _subagents_beside(file)
            paths += claude_subagent_files(file.path) + beside[folder].get(file.path.stem, [])
        for path in paths:
            each = given.get(path) or file.sibling(path)
            found.setdefault(each.real_path, each.include())
    return iter(found.values())


def _is_subagents(file: InputFile) -> bool:
    return file.path.name.startswith("agent-")


def _subagents_beside(session: InputFile) -> dict[str | None, list[Path]]:
    """Some older releases put them in the sessions' own folder."""
    found: dict[str | None, list[Path]] = {}
    for path in sorted(session.path.parent.glob("agent-*.jsonl")):
        found.setdefault(first_line(session.sibling(path)).text("sessionId"), []).append(path)
    return found
