"""Claude Code's sessions, with their subagents and their team's inboxes."""

import html
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import evolve

from callboard.actors.tool_call import ToolCall
from callboard.models.program_calls import echoed
from callboard.models.program_files import Fields

from . import claude_inbox
from .claude_index import LEAD, SPAWN_TOOLS, WANTED, Agent, Index, call_key, tool_calls
from .entries import (
    Entry,
    Inferred,
    Member,
    Message,
    Remark,
    Skipped,
    Spent,
    ToolUsed,
    unreadable_counts,
)
from .input_file import InputFile
from .program_files import USER, digest, lines_with, merged, text_of

_OPENING_TYPES = ("queue-operation", "permission-mode", "mode", "attachment", "api-request-route")
_PEER_MAIL = re.compile(r'<(?:teammate|agent)-message (?:teammate_id|from)="([^"<]+)"[^<>]*>')
_PEER_MAIL_END = re.compile(r"</(?:teammate|agent)-message>")
# A slash command that calls a model opens with <command-message> instead.
_LOCAL = ("<command-name>", "<local-command-", "<bash-", "[Request interrupted by user")
# The program rewrites these on their way, so only their first word tells the copies of one.
_REWRITTEN = ("shutdown_", "plan_approval_")


def sniff(file: InputFile) -> bool:
    return any(
        ("sessionId" in line and line.get("type") in _OPENING_TYPES)
        or (
            line.get("type") in ("user", "assistant")
            and isinstance(line.get("message"), dict)
            and ("sessionId" in line or "uuid" in line)
        )
        or (line.get("type") == "summary" and "leafUuid" in line)
        or line.get("type") == "file-history-snapshot"
        for line in file.head
    )


def read(file: InputFile) -> Iterator[Entry]:
    return read_together([file])


def read_together(files: Sequence[InputFile]) -> Iterator[Entry]:
    """Sessions and inboxes, with nothing that several of them have counted twice."""
    inboxes = [file for file in files if claude_inbox.sniff(file.sibling(file.path))]
    index = Index(file for file in files if file not in inboxes)
    reader = _Reader(index)
    for agent in index.agents:
        if agent.parent and not agent.has_lines and not agent.is_teammate:
            # Only a reply that calls a tool is echoed.
            which = "last model calls" if agent.has_echoes else "model calls"
            yield Skipped(f"subagents' {which}, since their files are missing")
    streams = [(start, reader.session(file)) for start, file in index.files]
    yield from merged([*streams, *((0, reader.inbox(file)) for file in inboxes)])


class _Reader:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._team = list(dict.fromkeys(a.name for a in index.agents if a.is_teammate))
        self._seen: set[bytes] = set()
        self._prompted: set[Agent] = set()
        self._copies: dict[str, Counter[bytes]] = {
            place: Counter() for place in ("sender", "recipient", "inbox")
        }
        self._has_user = False
        self._open: dict[str | None, tuple[Agent, Fields]] = {}  # tool calls, by id

    def inbox(self, file: InputFile) -> Iterator[Entry]:
        for entry in claude_inbox.read(file):
            yield from self._once("inbox", entry) if isinstance(entry, Message) else [entry]

    def session(self, file: InputFile) -> Iterator[Entry]:
        skipped = Counter[str]()
        for line in lines_with(file, WANTED):
            for entry in self._line(line):
                if isinstance(entry, Skipped):
                    skipped[entry.what] += entry.count
                    continue
                if isinstance(entry, Message) and not self._has_user:
                    self._has_user = USER in (entry.sender, *entry.to)
                    if self._has_user:
                        yield Member(name=USER, is_model=False)
                yield entry
        yield from (Skipped(what, count) for what, count in skipped.items())

    def _line(self, line: Fields) -> Iterator[Entry]:
        kind = line.get("attachment", "type") or line.get("type")
        if (kind in ("assistant", "model_call") or echoed(line)) and (
            call := self._index.calls.pop(call_key(line), None)
        ):
            yield Spent(speaker=self._index.agent_of(line).name, call=call, at=line.at)
        if kind == "progress" and line.get("data", "message", "message"):
            yield from self._tools(self._index.agent_of(line), line.part("data", "message"))
        elif kind in ("user", "assistant"):
            yield from self._tools(self._index.agent_of(line), line)
        if kind not in ("user", "assistant", "queued_command", "model_call"):
            yield Skipped("lines that are no messages")
            return
        agent = self._index.agent_of(line)
        is_queued = kind == "queued_command"
        text = text_of(
            line.part(*(("attachment", "prompt") if is_queued else ("message", "content")))
        )
        key = digest(line.get("uuid"), line.get("timestamp"), kind, text)
        # A redacted file may have one placeholder for every id and time.
        if key in self._seen and line.get("uuid") and line.at:
            yield Skipped("lines that a resumed or forked session repeats")
            return
        self._seen.add(key)
        yield from unreadable_counts(
            line.get("message", "usage") or line.get("attachment", "came", "usage")
        )
        if kind == "assistant":
            yield from self._said(agent, line, text)
        elif text.strip():
            yield from self._heard(agent, line, text)
        elif kind == "user":
            yield from self._results(line)

    def _tools(self, agent: Agent, line: Fields) -> Iterator[Entry]:
        for block in line.parts("message", "content"):
            if (
                block.get("type") == "tool_use"
                and (key := digest(block.get("id"))) not in self._seen
            ):
                self._seen.add(key)
                self._open[block.text("id")] = agent, block
            elif (id := block.text("tool_use_id")) and id in self._open:
                caller, call = self._open.pop(id)
                tool = ToolCall.of(
                    call.text("name") or "tool",
                    call.get("input"),
                    id=id,
                    failed=bool(block.get("is_error")),
                    result=text_of(block.part("content")),
                )
                yield ToolUsed(speaker=caller.name, tool=tool, at=line.at)

    def _said(self, agent: Agent, line: Fields, text: str) -> Iterator[Entry]:
        # The program itself wrote it, as it does for an API error.
        data = {"type": "notice"} if line.get("message", "model") == "<synthetic>" else None
        if text.strip() and not agent.parent:
            yield Message(sender=agent.name, to=(USER,), body=text, data=data, at=line.at)
        elif text.strip() and agent.parent:
            if agent.is_teammate or call_key(line) in self._index.with_tools:
                yield Skipped("subagents' remarks that went to nobody")
            else:
                to = (agent.parent.name,)
                yield Message(sender=agent.name, to=to, body=text, data=data, at=line.at)
        for call in tool_calls(line):
            name, id = call.get("name"), call.text("id")
            if name in (*SPAWN_TOOLS, "SendMessage") and id in self._index.failed:
                yield Skipped("sends that failed")
            elif name in SPAWN_TOOLS and (child := self._index.spawns.get(id)):
                prompt = call.text("input", "prompt") or ""
                yield from self._once("sender", _mail(agent.name, [child.name], prompt, line))
            elif name == "SendMessage":
                yield from self._sent(agent, call.part("input"), line)

    def _sent(self, agent: Agent, given: Fields, line: Fields) -> Iterator[Entry]:
        to = given.text("to") or given.text("recipient") or LEAD
        body = given.get("message") or given.get("content") or ""
        if (given.text("type") or "").startswith(_REWRITTEN) and not given.get("message"):
            body = given.value
        if to == "*" or given.get("type") == "broadcast":
            yield Inferred("a broadcast's recipients, who are the team's known members")
            recipients = [name for name in self._team if name != agent.name]
        else:
            recipients = [self._name_of(to, agent)]
        text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
        yield from self._once("sender", _mail(agent.name, recipients, text, line))

    def _heard(self, agent: Agent, line: Fields, text: str) -> Iterator[Entry]:
        note = line.part("attachment") if line.get("attachment") else line
        origin = note.get("origin", "kind")
        is_first = agent not in self._prompted
        self._prompted.add(agent)
        if line.get("isCompactSummary") and agent.parent:
            yield Skipped("subagents' compaction summaries")
        elif line.get("isCompactSummary"):
            data = {"type": "compaction_summary"}
            yield Message(sender=USER, to=(agent.name,), body=text, data=data, at=line.at)
        elif origin != "human" and (mail := list(_peer_mail(text))):
            for sender, body in mail:
                message = _mail(self._name_of(sender, agent), [agent.name], body, line)
                yield from self._once("recipient", message)
        elif origin == "task-notification" or text.startswith("<task-notification>"):
            child = self._index.subagents.get(_tagged("task-id", text))
            yield from _report(child, _tagged("result", text), line)
        elif note.get("isMeta"):
            yield Skipped("notices from the program")
        elif text.startswith(_LOCAL):
            yield Member(name=USER, is_model=False)
            yield Remark(speaker=USER, kind="command", text=text, at=line.at)
        elif line.get("attachment") and (not agent.parent or origin == "human"):
            yield Member(name=USER, is_model=False)
            yield Remark(speaker=USER, kind="prompt", text=text, at=line.at)
        elif not agent.parent or origin == "human":
            yield Message(sender=USER, to=(agent.name,), body=text, at=line.at)
        elif not (is_first and agent.has_spawn):
            yield from self._once("recipient", _mail(agent.parent.name, [agent.name], text, line))

    def _results(self, line: Fields) -> Iterator[Entry]:
        for block in line.parts("message", "content"):
            result = line.part("toolUseResult")
            child = self._index.spawns.get(block.text("tool_use_id") or "")
            if block.get("is_error") or result.get("status") not in (None, "completed"):
                child = None
            text = text_of(result.part("content")) or text_of(block.part("content"))
            yield from _report(child, text, line)

    def _name_of(self, address: str, speaker: Agent) -> str:
        if address == "main":
            return speaker.main.name
        found = self._index.subagents.get(address)
        return found.name if found else address.lstrip("@").partition("@")[0] or address

    def _once(self, place: str, message: Message) -> Iterator[Entry]:
        """Mail may be in its sender's session, in its recipient's and in an inbox."""
        new = []
        for to in message.to:
            key = _key(message.sender, to, message.body)
            if self._copies[place][key] == max(each[key] for each in self._copies.values()):
                new.append(to)
            self._copies[place][key] += 1
        yield evolve(message, to=tuple(new)) if new else Skipped("second copies of messages")


def _mail(sender: str, to: list[str], body: str, line: Fields) -> Message:
    data = claude_inbox.protocol_data(body)
    return Message(sender=sender, to=tuple(to), body=body, data=data, at=line.at)


def _key(sender: str, to: str, body: str) -> bytes:
    kind = Fields(claude_inbox.protocol_data(body)).text("type") or ""
    rewritten = next((prefix for prefix in _REWRITTEN if kind.startswith(prefix)), None)
    return digest(sender.casefold(), to.casefold(), rewritten or html.unescape(body).strip())


def _report(child: Agent | None, text: str | None, line: Fields) -> Iterator[Entry]:
    """A subagent's report is taken from its parent's file only if its own is missing."""
    if child and child.parent and text and not child.has_lines:
        yield Message(sender=child.name, to=(child.parent.name,), body=text, at=line.at)


def _peer_mail(text: str) -> Iterator[tuple[str, str]]:
    for part in _PEER_MAIL_END.split(text)[:-1]:
        if opening := _PEER_MAIL.search(part):
            yield opening[1], part[opening.end() :].strip()


def _tagged(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0]
