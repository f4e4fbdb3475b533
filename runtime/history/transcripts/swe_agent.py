"""The trajectories of SWE-agent and of mini-swe-agent."""

import re
from collections.abc import Iterator

from callboard.actors.plain_json import Json

from . import chat_fields as chat
from .chat_fields import first_of, name_in, object_of, objects_in, parsed
from .chat_tools import asked, result_text
from .entries import Conversation, Entry, Member, Message, ToolAnswered, ToolAsked, time_of
from .input_file import InputFile
from .program_files import USER
from .totals import uncounted, with_total

_AGENT = "agent"
_COMMAND = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)
_EXIT_CODE = re.compile(r"<returncode>(-?\d+)</returncode>")


def sniff(file: InputFile) -> bool:
    return any(_is_mini(run) or _is_full(run) for run in file.head)


def _is_mini(run: Json) -> bool:
    return name_in(run, "trajectory_format").startswith("mini-swe-agent") and "messages" in run


def _is_full(run: Json) -> bool:
    steps = objects_in(run.get("trajectory"))
    has_steps = any({"action", "observation"} <= step.keys() for step in steps)
    return has_steps or ("trajectory" in run and "model_stats" in object_of(run.get("info")))


def read(file: InputFile) -> Iterator[Entry]:
    for number, run in file.objects():
        yield Conversation(str(number))
        yield Member(name=USER, is_model=False)
        info = object_of(run.get("info"))
        stats, model = object_of(info.get("model_stats")), _model_of(run)
        usage = {"input": stats.get("tokens_sent"), "output": stats.get("tokens_received")}
        # `total_cost` is of a whole batch of runs, and 0 means that the model had no price.
        about = {"model": model, "cost": stats.get("instance_cost") or None}
        steps = _mini_steps(run, model) if _is_mini(run) else _steps(run, model)
        yield from with_total(steps, chat.call_of(_AGENT, usage, about))
        if submission := result_text(info.get("submission")):
            yield Message(sender=_AGENT, to=(USER,), body=submission)


def _model_of(run: Json) -> str:
    config = object_of(parsed(run.get("replay_config"))).get("agent")
    config = config or object_of(run.get("info")).get("config")
    return name_in(object_of(object_of(config).get("model")), "name", "model_name")


def _steps(run: Json, model: str) -> Iterator[Entry]:
    """`history` has the task, after any demonstration. `trajectory` has the rest more plainly."""
    said = (each for each in objects_in(run.get("history")) if not each.get("is_demo"))
    if task := next((each for each in said if each.get("role") == "user"), None):
        yield Message(sender=USER, to=(_AGENT,), body=result_text(task.get("content")))
    for step in objects_in(run.get("trajectory")):
        yield uncounted(_AGENT, model)
        if thought := result_text(first_of(step, "thought", "response")).strip():
            yield Message(sender=_AGENT, to=(USER,), body=thought)
        if words := result_text(step.get("action")).strip().split(maxsplit=1):
            yield ToolAsked(speaker=_AGENT, name=words[0], arguments="".join(words[1:]) or {})
            yield ToolAnswered(result=result_text(step.get("observation")))


def _mini_steps(run: Json, model: str) -> Iterator[Entry]:
    has_task = False
    for message in objects_in(run.get("messages")):
        extra, role = object_of(message.get("extra")), message.get("role")
        at = time_of(first_of(message | extra, "timestamp"))
        if role == "assistant" or message.get("object") == "response":
            yield from _mini_reply(message, extra, model, at)
        elif role == "user" and not has_task:
            has_task = True
            yield Message(
                sender=USER, to=(_AGENT,), body=result_text(message.get("content")), at=at
            )
        elif role not in ("system", "exit"):
            text = result_text(first_of(message, "content", "output"))
            code = found[1] if (found := _EXIT_CODE.match(text)) else name_in(extra, "returncode")
            id = name_in(message, "tool_call_id", "call_id")
            yield ToolAnswered(id=id, result=text, failed=code != "0" if code else None, at=at)


def _mini_reply(message: Json, extra: Json, model: str, at: float | None) -> Iterator[Entry]:
    response = object_of(extra.get("response")) or message
    about = {"model": name_in(response, "model") or model, "cost": extra.get("cost") or None}
    yield chat.call_of(_AGENT, response.get("usage"), about, at) or uncounted(_AGENT, model, at)
    output = objects_in(message.get("output"))
    texts = (chat.content_of(each.get("content")).text for each in (message, *output))
    if text := "\n".join(filter(None, texts)):
        yield Message(sender=_AGENT, to=(USER,), body=text, at=at)
    calls = objects_in(message.get("tool_calls")) or [each for each in output if "call_id" in each]
    yield from (asked(_AGENT, call, at) for call in calls)
    for command in () if calls else _COMMAND.findall(text)[:1]:
        yield ToolAsked(speaker=_AGENT, name="bash", arguments={"command": command}, at=at)
