"""A tool call made again, when nothing could have changed its result."""

import json
import re
from functools import lru_cache

from attrs import define

from callboard.actors.tool_call import ToolCall

from .mail import Recent

_MOST_REMEMBERED = 200  # calls of one agent
_MOST_AGENTS = 1000
_TRIES_IN_DOUBT = 5  # of a call whose results are not known to be the same
_POLLING_SECONDS = 300  # after this long, the world may have changed by itself

# A log does not say what a tool does, so that is told from the words of its name.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_EFFECTS = {  # the first that has one of its words, or else `runs`
    "waits": "wait sleep poll output stdin inbox",
    "acts": """click press scroll type key send ask append add next step move increment create post
        push pop insert delete remove agent task spawn transfer computer""",
    "notes": "todo think plan",
    "runs": "write edit set update replace run exec execute",
    "looks": "read get list ls search find grep glob view fetch lookup cat show describe",
}
_LOOKING = re.compile(
    r"(ls|cat|head|tail|wc|pwd|grep|rg|sed -n|git (status|diff|log|show))\b[^;&|>`$\n]*\Z"
)
_WAITING = re.compile(r"\b(sleep|wait|watch)\b")
_encode = json.JSONEncoder(sort_keys=True).encode


@define
class _Made:
    failed: bool | None
    digest: str
    size: int
    at: float
    changes: tuple[int, int]  # by people, and in its place, up to and with it
    times: int  # in a row, with nothing changed between


class ToolRepeats:
    def __init__(self) -> None:
        # By alias: the calls since it last changed or learnt something.
        self._made: Recent[str, Recent[tuple[str | None, int], _Made]] = Recent()
        self._changes: Recent[str | None, int] = Recent()  # by place
        self._changes_by_people = 0

    def forget(self, alias: str) -> None:
        """It got mail, or lost a part of its context."""
        self._made.pop(alias, None)

    def person_acted(self) -> None:
        self._changes_by_people += 1

    def is_repeat(
        self, alias: str, job: str | None, tool: ToolCall, at: float, place: str | None
    ) -> bool:
        """Whether it failed again, or gave the same result again. Call it once for each call.

        Agents in one `place` may share their files.
        """
        effect = _effect_of(tool)
        if (made := self._made.get(alias)) is None:
            self._made.put(alias, made := Recent(), _MOST_AGENTS)
        key = job, _signature(tool)
        earlier = None if tool.arguments is None else made.get(key)
        if earlier and not _ends_alike(earlier, tool):
            earlier = None
        changes, times = self._changes.get(place, 0), 1
        is_soon = earlier and at - earlier.at <= _POLLING_SECONDS
        if earlier and is_soon and earlier.changes == (self._changes_by_people, changes):
            times += earlier.times
        if effect not in ("looks", "notes"):
            made.clear()
            # Its own repeat changes nothing, or two agents that loop would excuse each other.
            self._changes.put(place, changes := changes + (earlier is None))
        stamp, size = (self._changes_by_people, changes), tool.result_size or 0
        made.put(
            key, _Made(tool.failed, tool.result_digest, size, at, stamp, times), _MOST_REMEMBERED
        )
        if earlier is None or times == 1:
            return False
        if tool.failed:
            return True
        if effect in ("acts", "waits") or (effect == "runs" and tool.result_size == 0):
            return False  # it is made for what it does, and not for its result
        if tool.result_digest and tool.result_digest == earlier.digest:
            return True
        return times > _TRIES_IN_DOUBT and (effect == "runs" or not tool.result_digest)


def _ends_alike(earlier: _Made, tool: ToolCall) -> bool:
    if earlier.failed or tool.failed:
        return bool(earlier.failed and tool.failed)
    if earlier.digest == tool.result_digest:
        return True
    # Where failures are not recorded, it may be the same failure with another timing in its text.
    return tool.failed is None and abs(earlier.size - (tool.result_size or 0)) <= 1


def _signature(tool: ToolCall) -> int:
    arguments = tool.arguments
    if isinstance(arguments, dict) and "command" in arguments:  # a model words this anew each time
        arguments = {key: value for key, value in arguments.items() if key != "description"}
    return hash((tool.name, _encode(arguments)))


def _effect_of(tool: ToolCall) -> str:
    effect, arguments = _effect_by_name(tool.name), tool.arguments
    if effect != "runs" or not isinstance(arguments, dict):
        return effect
    command = arguments.get("command") or arguments.get("cmd")
    if isinstance(command, list) and command:  # such as ["bash", "-lc", "ls"]
        command = (
            command[-1] if command[0] in ("bash", "sh", "zsh") else " ".join(map(str, command))
        )
    if not isinstance(command, str):
        return effect
    if command == "view" or _LOOKING.match(command):
        return "looks"
    return "waits" if _WAITING.search(command) else effect


@lru_cache(maxsize=1024)
def _effect_by_name(name: str) -> str:
    words = {word.lower() for word in _WORD.findall(name.rpartition("__")[2])}
    return next((effect for effect, each in _EFFECTS.items() if words & set(each.split())), "runs")
