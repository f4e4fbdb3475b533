"""Claude Code's sessions, with their subagents and their team's inboxes."""

import html
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve

from callboard.actors.plain_json import Json
from callboard.models.program_files import Fields

from . import claude_inbox
from .claude_agents import LEAD, Agent
from .claude_index import Called, Heard, Index, Item, Mailed, Reported, Said, Used
from .entries import Entry, Inferred, Member, Message, Remark, Skipped, Spent, ToolUsed
from .input_file import InputFile
from .program_files import USER, digest, merged
from .quick_lines import first_object

_OPENING_TYPES = (
    "queue-operation",
    "permission-mode",
    "mode",
    "attachment",
    "api-request-route",
    "progress",
)
_PEER_MAIL = re.compile(r'<(?:teammate|agent)-message (?:teammate_id|from)="([^"<]+)"[^<>]*>')
_PEER_MAIL_END = re.compile(r"</(?:teammate|agent)-message>")
_COMMAND = ("<command-name>", "<command-message>")
_LOCAL = ("<local-command-", "<bash-input>", "<bash-stdout>", "[Request interrupted by user")
_TAG = re.compile(r"</?(?:local-command|bash)-\w+>")
# The program rewrites these on their way, so only their first word tells the copies of one.
_REWRITTEN = ("shutdown_", "plan_approval_")


def sniff(file: InputFile) -> bool:
    return any(map(is_own_line, file.head))


def is_own_line(line: Json) -> bool:
    return (
        ("sessionId" in line and line.get("type") in _OPENING_TYPES)
        or (
            line.get("type") in ("user", "assistant")
            and isinstance(line.get("message"), dict)
            and ("sessionId" in line or "uuid" in line)
        )
        or (line.get("type") == "summary" and "leafUuid" in line)
        or line.get("type") == "file-history-snapshot"
    )


def read(file: InputFile) -> Iterator[Entry]:
    return read_together([file])


def read_together(files: Sequence[InputFile]) -> Iterator[Entry]:
    """Sessions and inboxes, with nothing that several of them have counted twice."""
    inboxes = [f for f in files if not first_object(f) and claude_inbox.sniff(f.sibling(f.path))]
    index = Index(file for file in files if file not in inboxes)
    reader = _Reader(index)
    for agent in index.agents:
        if agent.parent and not agent.has_lines and not agent.is_teammate:
            # Only a reply that calls a tool is echoed.
            which = "last model calls" if agent.has_echoes else "model calls"
            yield Skipped(f"subagents' {which}, since their files are missing")
    yield from (Skipped(what, count) for what, count in index.skipped.items())
    streams = [
        (next((item.at for item in items if item.at), 0), reader.session(items.drain()))
        for items in index.files
    ]
    yield from merged([*streams, *((0, reader.inbox(file)) for file in inboxes)])


class _Reader:
    def __init__(self, index: Index) -> None:
        self._index, self._agents = index, index.agents
        self._team = list(dict.fromkeys(a.name for a in index.agents if a.is_teammate))
        self._prompted: set[Agent] = set()
        self._copies: dict[str, Counter[bytes]] = {
            place: Counter() for place in ("sender", "recipient", "inbox")
        }
        self._has_user = False

    def inbox(self, file: InputFile) -> Iterator[Entry]:
        for entry in claude_inbox.read(file):
            yield from self._once("inbox", entry) if isinstance(entry, Message) else [entry]

    def session(self, items: Iterable[Item]) -> Iterator[Entry]:
        for item in items:
            agent = self._agents.numbered[item.agent]
            if isinstance(item, Called):
                if call := self._index.calls.pop(item.key):
                    yield Spent(speaker=agent.name, call=call, at=item.at)
            elif isinstance(item, Used):
                yield ToolUsed(speaker=agent.name, tool=item.tool, at=item.at)
            elif isinstance(item, Said):
                yield from self._said(agent, item)
            elif isinstance(item, Heard):
                yield from self._heard(agent, item)
            elif isinstance(item, Mailed):
                yield from self._mailed(agent, Fields(item.call), item.at)
            elif isinstance(item, Reported):
                yield from _report(self._agents.spawns.get(item.id), item.text, item.at)

    def _with_user(self, entry: Entry) -> list[Entry]:
        had_user, self._has_user = self._has_user, True
        return [entry] if had_user else [Member(name=USER, is_model=False), entry]

    def _said(self, agent: Agent, said: Said) -> list[Entry]:
        if agent.parent and (agent.is_teammate or said.key in self._index.with_tools):
            return [Skipped("subagents' remarks that went to nobody")]
        data = {"type": "notice"} if said.is_notice else None
        to = agent.parent.name if agent.parent else USER
        message = Message(sender=agent.name, to=(to,), body=said.text, data=data, at=said.at)
        return [message] if agent.parent else self._with_user(message)

    def _mailed(self, agent: Agent, call: Fields, at: float | None) -> Iterator[Entry]:
        if call.text("id") in self._agents.failed:
            yield Skipped("sends that failed")
        elif call.get("name") == "SendMessage":
            yield from self._sent(agent, call.part("input"), at)
        elif child := self._agents.spawns.get(call.text("id")):
            prompt = call.text("input", "prompt") or ""
            yield from self._once("sender", _mail(agent.name, [child.name], prompt, at))

    def _sent(self, agent: Agent, given: Fields, at: float | None) -> Iterator[Entry]:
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
        yield from self._once("sender", _mail(agent.name, recipients, text, at))

    def _heard(self, agent: Agent, heard: Heard) -> Iterator[Entry]:
        text, origin, at = heard.text, heard.origin, heard.at
        is_first = agent not in self._prompted
        self._prompted.add(agent)
        if heard.is_summary and agent.parent:
            yield Skipped("subagents' compaction summaries")
        elif heard.is_summary:
            data = {"type": "compaction_summary"}
            summary = Message(sender=USER, to=(agent.name,), body=text, data=data, at=at)
            yield from self._with_user(summary)
        elif origin != "human" and (mail := list(_peer_mail(text))):
            for sender, body in mail:
                message = _mail(self._name_of(sender, agent), [agent.name], body, at)
                yield from self._once("recipient", message)
        elif origin == "task-notification" or text.startswith("<task-notification>"):
            child = self._agents.subagents.get(_tagged("task-id", text))
            yield from _report(child, _tagged("result", text), at)
        elif heard.is_meta:
            yield Skipped("notices from the program")
        elif not agent.parent or origin == "human" or text.startswith(_LOCAL):
            yield from self._with_user(self._typed(agent, heard))
        elif not (is_first and agent.has_spawn):
            yield from self._once("recipient", _mail(agent.parent.name, [agent.name], text, at))

    def _typed(self, agent: Agent, heard: Heard) -> Entry:
        """What called no model is no send."""
        text, is_local = heard.text, heard.text.startswith(_LOCAL)
        if is_local:
            text = _TAG.sub(" ", text).strip()
        elif text.startswith(_COMMAND):
            is_local = heard.key not in self._index.answered
            text = (
                f"{_tagged('command-name', text)} {_tagged('command-args', text)}".strip() or text
            )
        if is_local or heard.is_mid_turn:
            kind = "command" if is_local else "prompt"
            return Remark(speaker=USER, kind=kind, text=text, at=heard.at)
        return Message(sender=USER, to=(agent.name,), body=text, at=heard.at)

    def _name_of(self, address: str, speaker: Agent) -> str:
        if address == "main":
            return speaker.main.name
        found = self._agents.subagents.get(address)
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


def _mail(sender: str, to: list[str], body: str, at: float | None) -> Message:
    data = claude_inbox.protocol_data(body)
    return Message(sender=sender, to=tuple(to), body=body, data=data, at=at)


def _key(sender: str, to: str, body: str) -> bytes:
    kind = Fields(claude_inbox.protocol_data(body)).text("type") or ""
    rewritten = next((prefix for prefix in _REWRITTEN if kind.startswith(prefix)), None)
    return digest(sender.casefold(), to.casefold(), rewritten or html.unescape(body).strip())


def _report(child: Agent | None, text: str | None, at: float | None) -> Iterator[Entry]:
    """A subagent's report is taken from its parent's file only if its own is missing."""
    if child and child.parent and text and not child.has_lines:
        yield Message(sender=child.name, to=(child.parent.name,), body=text, at=at)


def _peer_mail(text: str) -> Iterator[tuple[str, str]]:
    for part in _PEER_MAIL_END.split(text)[:-1]:
        if opening := _PEER_MAIL.search(part):
            yield opening[1], part[opening.end() :].strip()


def _tagged(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0]
