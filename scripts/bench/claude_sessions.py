"""Generated Claude Code sessions, in the proportions of real ones.

A model call comes with about 12 KB and five lines: its blocks, a tool's result twice over, and
`progress` lines. Half of the subagents have files, and the rest are only in `progress` lines.
"""

import json
import random
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from attrs import define

_SOURCE = "".join(
    f'{n:6}→\tif err := store.Save(ctx, "order-{n * 7919 % 10007}"); err != nil {{ return err }}\n'
    for n in range(4000)
)
_TOOLS = ("Read", "Read", "Bash", "Bash", "Bash", "Edit", "Edit", "Grep", "Write")
_Json = dict[str, Any]


@define
class Written:
    bytes: int = 0
    lines: int = 0
    files: int = 0
    calls: int = 0
    tokens: int = 0


def write_sessions(folder: Path, size: int) -> Written:
    """Into a project's folder, until it has `size` bytes. Sessions overlap in time."""
    written, chance = Written(), random.Random(0)
    while written.bytes < size:
        session = _Session(folder, chance, written, 1.8e9 + 600 * written.files)
        session.run(min(chance.randrange(100_000, 2_500_000), size - written.bytes))
    return written


class _Session:
    def __init__(self, folder: Path, chance: random.Random, written: Written, at: float) -> None:
        self._folder, self._chance, self._written, self._at = folder, chance, written, at
        self._id = self._latest = self._uuid()
        self._files: dict[str, list[bytes]] = {}
        self._contexts: dict[str, int] = {}

    def run(self, size: int) -> None:
        end = self._written.bytes + size
        while self._written.bytes < end:
            self._line("", {"type": "file-history-snapshot", "snapshot": {"trackedFiles": {}}})
            self._turn("", self._text(200), self._chance.randrange(1, 20))
        for agent, lines in self._files.items():
            name = f"{self._id}/subagents/agent-{agent}" if agent else self._id
            (path := self._folder / f"{name}.jsonl").parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"".join(lines))
            self._written.files += 1

    def _turn(self, agent: str, prompt: str, tools: int, echoed_for: str = "") -> None:
        def say(line: _Json) -> None:
            if not echoed_for:
                self._line(agent, line)
                return
            inner = line | {"uuid": self._uuid(), "timestamp": self._time()}
            data = {"message": inner, "type": "agent_progress", "prompt": prompt, "agentId": agent}
            self._line("", {"type": "progress", "data": data, "parentToolUseID": echoed_for})

        say({"type": "user", "message": {"role": "user", "content": prompt}})
        for _ in range(tools):
            id, name = f"toolu_{self._uuid()}", self._chance.choice(_TOOLS)
            given = {"file_path": f"/src/{self._chance.randrange(500)}.go", "text": self._text(400)}
            if not agent and self._chance.random() < 0.015:
                name, given = "Task", {"subagent_type": "Explore", "prompt": id + self._text(600)}
            blocks = [
                {"type": "thinking", "thinking": self._text(400), "signature": "E" * 600},
                {"type": "text", "text": self._text(120)},
            ]
            blocks = [block for block in blocks if self._chance.random() < 0.45]
            blocks.append({"type": "tool_use", "id": id, "name": name, "input": given})
            for line in self._reply(agent, blocks):
                say(line)
            say(self._result(agent, id, name, given))
        if not echoed_for:
            say(self._reply(agent, [{"type": "text", "text": self._text(700)}])[0])

    def _result(self, agent: str, id: str, name: str, given: _Json) -> _Json:
        text = self._text(4000 if name == "Read" else 1200)
        details: _Json = {"originalFile": self._text(9000)} if name == "Edit" else {"stdout": text}
        if name == "Task":
            child = f"a{self._uuid()[:7]}"
            self._turn(child, given["prompt"], 20, id if self._chance.random() < 0.5 else "")
            details = {"status": "completed", "agentId": child}
        for _ in range(0 if agent else self._chance.randrange(3)):
            data = {"type": "bash_progress", "output": text[:200], "fullOutput": text[:600]}
            self._line("", {"type": "progress", "data": data, "parentToolUseID": id})
        block = {"type": "tool_result", "tool_use_id": id, "content": text}
        block |= {"is_error": True} if name == "Bash" and self._chance.random() < 0.1 else {}
        message = {"role": "user", "content": [block]}
        return {"type": "user", "message": message, "toolUseResult": details}

    def _reply(self, agent: str, blocks: list[Any]) -> list[_Json]:
        read, added = self._contexts.get(agent, 15_000), self._chance.randrange(100, 2000)
        self._contexts[agent] = read + added if read < 150_000 else 15_000
        if self._chance.random() < 0.02:
            read, added = 0, read + added
        output = self._chance.randrange(20, 600)
        usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": added,
            "cache_read_input_tokens": read,
            "cache_creation": {"ephemeral_5m_input_tokens": added, "ephemeral_1h_input_tokens": 0},
            "service_tier": "standard",
        }
        self._written.calls += 1
        self._written.tokens += 3 + added + read + output
        id, lines = self._uuid(), []
        for block in blocks:
            message = {
                "model": "claude-haiku-4-5" if agent else "claude-opus-4-5",
                "id": f"msg_{id}",
                "type": "message",
                "role": "assistant",
                "content": [block],
                "stop_reason": None,
                "usage": usage | {"output_tokens": output if block is blocks[-1] else 1},
            }
            lines.append({"message": message, "requestId": f"req_{id}", "type": "assistant"})
        return lines

    def _line(self, agent: str, fields: _Json) -> None:
        line = {
            "parentUuid": self._latest,
            "isSidechain": bool(agent),
            "userType": "external",
            "cwd": "/home/ann/shop",
            "sessionId": self._id,
            "version": "2.1.34",
            "gitBranch": "main",
            **({"agentId": agent} if agent else {}),
            **fields,
            "uuid": (id := self._uuid()),
            "timestamp": self._time(),
        }
        raw = json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
        self._files.setdefault(agent, []).append(raw)
        self._latest = id
        self._written.bytes += len(raw)
        self._written.lines += 1

    def _text(self, mean: int) -> str:
        start = self._chance.randrange(100_000)
        return _SOURCE[start : start + 10 + int(self._chance.expovariate(1 / mean))]

    def _time(self) -> str:
        self._at += self._chance.random() * 5
        moment = datetime.fromtimestamp(self._at, UTC)
        return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def _uuid(self) -> str:
        return str(uuid.UUID(int=self._chance.getrandbits(128), version=4))
