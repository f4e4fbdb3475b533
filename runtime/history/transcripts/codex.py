"""Codex's rollouts. A thread has one file, and so has each of its subagents."""

import re
from collections.abc import Iterator, Sequence

from callboard.actors.model_call import ModelCall
from callboard.models.program_calls import CallReader, call_id
from callboard.models.program_files import Fields
from callboard.models.usage import remainder

from .codex_threads import Thread, name_of_path, threads_of
from .codex_tools import ToolReader
from .entries import (
    Entry,
    Member,
    Message,
    Skipped,
    Spent,
    ToolAnswered,
    ToolAsked,
    unreadable_counts,
)
from .input_file import InputFile
from .program_files import USER, digest, lines_with, merged, text_of
from .tool_pairs import paired

_WANTED = re.compile(
    r'"type": ?"(?:session_meta|turn_context|token_|task_|user_message|agent_message|message"'
    r"|UserMessage|AgentMessage|SubAgentActivity|CollabAgentToolCall|collab_agent_spawn_end"
    r"|thread_settings_applied|\w+_call(?:_output)?\b|CommandExecution|FileChange|McpToolCall"
    r"|exec_command_end|patch_apply_end)"
)
_ROLES = {
    "user_message": "user",
    "UserMessage": "user",
    "agent_message": "assistant",
    "AgentMessage": "assistant",
}
_CONTEXT = ("<environment_context>", "<user_instructions>")
_CIPHERTEXT = "gAAAA"
_COPYING_GAP = 1.0  # seconds; a fork writes its copy of the parent's lines with no such pause


def sniff(file: InputFile) -> bool:
    kinds = ("session_meta", "response_item", "event_msg", "turn_context", "token_usage_record")
    return any(
        (line.get("type") in kinds and "payload" in line) or line.get("record_type") == "state"
        for line in file.head
    )


def read(file: InputFile) -> Iterator[Entry]:
    return read_together([file])


def read_together(files: Sequence[InputFile]) -> Iterator[Entry]:
    threads = threads_of(files)
    if any(thread.parent == USER for thread in threads):
        yield Member(name=USER, is_model=False)
    yield from merged(
        (thread.start, paired(_Reader(thread, threads).entries())) for thread in threads
    )


class _Reader:
    def __init__(self, thread: Thread, threads: list[Thread]) -> None:
        self._thread, self._threads = thread, threads
        self._reader = CallReader()
        self._total: ModelCall | None = None
        self._recorded: set[str | None] = set()
        self._missing: set[str] = set()
        self._tools = ToolReader(thread.name)
        # Codex writes a call's tokens after its messages and tool calls, or after their results.
        self._unpaid: list[Message | ToolAsked | ToolAnswered] = []

    def entries(self) -> Iterator[Entry]:
        copied = others = 0
        for line, is_copy in self._lines():
            call = self._call(line)
            if not is_copy:
                yield from unreadable_counts(
                    line.get("payload", "usage") or line.get("payload", "info")
                )
            if is_copy:
                copied += 1
            elif call and call.tokens:
                at = self._unpaid[0].at if self._unpaid else line.at
                yield Spent(speaker=self._thread.name, call=call, at=at)
                yield from self._flush()
            elif message := self._message(line):
                if message.sender == self._thread.name:
                    self._unpaid.append(message)
                else:
                    yield from (*self._flush(), message)
            elif tool := self._tools.read(line):
                if self._unpaid or isinstance(tool, ToolAsked):
                    self._unpaid.append(tool)
                else:
                    yield tool
            else:
                others += 1
                self._note_subagents(line.part("payload"))
        yield from self._flush()
        skipped = {
            "lines that are no messages": others,
            "lines that a forked thread repeats": copied,
            "subagents' model calls, since their files are missing": len(self._missing),
        }
        yield from (Skipped(what, count) for what, count in skipped.items() if count)

    def _flush(self) -> Sequence[Entry]:
        messages, self._unpaid = self._unpaid, []
        return messages

    def _lines(self) -> Iterator[tuple[Fields, bool]]:
        """Each line, and whether it is a copy of one of the parent's."""
        meta, id = self._thread.meta, self._thread.id
        first_own = meta.count("subagent_history_start_ordinal")
        is_copy, latest = bool(meta.get("forked_from_id")), None
        for number, line in enumerate(lines_with(self._thread.file, _WANTED)):
            if first_own:
                is_copy = (line.count("ordinal") or number) < first_own
            elif number == 1 and line.get("type") == "session_meta":
                is_copy = line.get("payload", "id") != id
            elif is_copy and (turn := line.text("payload", "turn_id")) and _is_timed(turn, id):
                is_copy = turn < id
            elif is_copy and line.at:
                is_copy = line.at - (latest or line.at) < _COPYING_GAP
            latest = line.at if is_copy and line.at else latest
            yield line, is_copy

    def _call(self, line: Fields) -> ModelCall | None:
        if call := self._reader.read(line):
            id = call_id(line)
            is_other = line.get("payload", "thread_id") not in (None, self._thread.id)
            if (is_other and self._thread.meta.value) or (id and id in self._recorded):
                return None
            self._recorded.add(id)
            return call
        # Older releases have only a running total, which they often repeat.
        info = line.part("payload", "info")
        if self._recorded or not info.get("total_token_usage"):
            return None
        before, total = self._total, self._reader.codex_call(info.part("total_token_usage"))
        last, self._total = self._reader.codex_call(info.part("last_token_usage")), total
        if before is None:
            return last if self._thread.meta.get("forked_from_id") else total
        sides = total.whole_input, total.output
        if sides == (before.whole_input, before.output):
            return None
        began_again = total == last or total.whole_input < before.whole_input  # as on a resume
        return total if began_again else remainder(total, before)

    def _message(self, line: Fields) -> Message | None:
        item = line.part("payload", "item") if line.get("payload", "item") else line.part("payload")
        if line.get("type") == "response_item":
            return self._mail(item, line.at) if item.get("type") == "agent_message" else None
        if line.get("type") == "message":  # the first releases wrote bare items, and no events
            role, text = line.text("role"), text_of(line.get("content"))
            role = None if text.startswith(_CONTEXT) else role
        else:
            role = _ROLES.get(item.text("type") or "")
            text = item.text("message") or text_of(item.get("content"))
        name, parent = self._thread.name, self._thread.parent
        if role == "user":
            return Message(sender=parent, to=(name,), body=text, at=line.at)
        if role == "assistant" and (parent == USER or item.get("phase") != "commentary"):
            return Message(sender=name, to=(parent,), body=text, at=line.at)
        return None

    def _mail(self, item: Fields, at: float | None) -> Message | None:
        """Mail between agents is in its recipient's file. A report is in its sender's too."""
        path, text = item.text("author") or "", text_of(item.get("content"))
        author = next(
            (t for t in self._threads if t.root == self._thread.root and t.path == path), None
        )
        if not path or (author and text.startswith("Message Type: FINAL_ANSWER")):
            return None
        body = text.partition("Payload:\n")[2] if text.startswith("Message Type:") else text
        for block in item.parts("content"):
            hidden = block.text("encrypted_content") or ""
            is_cipher = hidden.startswith(_CIPHERTEXT)
            body += f"(encrypted: {digest(hidden).hex()})" if is_cipher else hidden
        sender = author.name if author else name_of_path(path)
        return Message(sender=sender, to=(self._thread.name,), body=body, at=at)

    def _note_subagents(self, event: Fields) -> None:
        ids = [event.text("new_thread_id"), event.text("item", "agent_thread_id")]
        for id in (*ids, *(each.text() for each in event.parts("item", "receiver_thread_ids"))):
            if id and all(thread.id != id for thread in self._threads):
                self._missing.add(id)


def _is_timed(*ids: str) -> bool:
    """Version 7 UUIDs sort by the time at which they were made."""
    return all(id[13:15] == "-7" for id in ids)
