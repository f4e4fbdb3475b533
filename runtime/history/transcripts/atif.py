"""The Agent Trajectory Interchange Format, which Harbor and other benchmarks write."""

from collections.abc import Iterator
from pathlib import Path

from callboard.actors.plain_json import Json

from . import chat_fields as chat
from .chat_fields import first_of, name_in, object_of, objects_in
from .chat_tools import asked, result_text
from .entries import (
    Conversation,
    Entry,
    Member,
    Message,
    Remark,
    Skipped,
    Spent,
    ToolAnswered,
    time_of,
    unreadable_counts,
)
from .input_file import InputFile
from .program_files import USER, Names
from .totals import uncounted, with_total


def sniff(file: InputFile) -> bool:
    return any(map(_is_trajectory, file.head))


def _is_trajectory(value: Json) -> bool:
    return name_in(value, "schema_version").startswith("ATIF") and "steps" in value


def read(file: InputFile) -> Iterator[Entry]:
    for number, run in file.objects():
        yield Conversation(str(number))
        yield Member(name=USER, is_model=False)
        name = name_in(run, "agent") or "agent"
        entries = _Reader(file, name).entries(run, name, USER)
        # The total of a run that goes on from an earlier file includes that file's calls.
        goes_on = any(step.get("is_copied_context") for step in objects_in(run.get("steps")))
        totals = {
            k.removeprefix("total_"): v for k, v in object_of(run.get("final_metrics")).items()
        }
        yield from with_total(entries, None if goes_on else _spent(name, totals, _model_of(run)))


class _Reader:
    """A run, with its subagents' runs."""

    def __init__(self, file: InputFile, name: str) -> None:
        self._file, self._names = file, Names([USER, name])
        self._read = {file.real_path}

    def entries(self, run: Json, name: str, parent: str) -> Iterator[Entry]:
        inner = dict(enumerate(objects_in(run.get("subagent_trajectories"))))
        reply: Json = {}  # the latest step, if it is part of a reply whose tokens are recorded
        for step in objects_in(run.get("steps")):
            if step.get("is_copied_context"):
                yield Skipped("steps that were copied from another run")
                continue
            at = time_of(step.get("timestamp"))
            if reply and _goes_on(reply, step):
                reply = step = step | {"llm_call_count": 0}
            else:
                reply = step if step.get("metrics") else {}
            yield from _step(step, name, parent, _model_of(run), at)
            for result in objects_in(object_of(step.get("observation")).get("results")):
                for ref in objects_in(result.get("subagent_trajectory_ref")):
                    yield from self._subagent(self._referred_to(ref, inner), name)
                if step.get("tool_calls"):
                    yield _answer(result, step, at)
                elif result.get("content"):
                    yield Skipped("observations that answer no tool call")
        for child in inner.values():
            yield from self._subagent(child, name)

    def _subagent(self, run: Json, parent: str) -> Iterator[Entry]:
        if run:
            yield from self.entries(
                run, self._names.new(name_in(run, "agent") or "subagent"), parent
            )
        else:
            yield Skipped("subagents' runs, since their files are missing")

    def _referred_to(self, ref: Json, inner: dict[int, Json]) -> Json:
        for place, run in inner.items():
            if name_in(run, "trajectory_id") == name_in(ref, "trajectory_id"):
                return inner.pop(place)
        # Only a file beside this one is read, whatever folder the reference names.
        file = self._file.sibling(
            self._file.path.parent / Path(name_in(ref, "trajectory_path")).name
        )
        if not file.path.is_file() or file.real_path in self._read:
            return {}
        self._read.add(file.real_path)
        return run if _is_trajectory(run := object_of(file.include().document)) else {}


def _model_of(run: Json) -> str:
    return name_in(object_of(run.get("agent")), "model_name")


def _goes_on(before: Json, step: Json) -> bool:
    """Harbor may write a step for each block of one reply, and give only the first its tokens."""
    if step.get("source") != "agent" or step.get("metrics") or step.get("llm_call_count"):
        return False
    return _is_only_a_tool_call(step) or not first_of(before, "tool_calls", "observation")


def _is_only_a_tool_call(step: Json) -> bool:
    """Its text is Harbor's, and not the model's."""
    return any(
        step.get("message") == f"Executed {call.get('function_name')} {call.get('tool_call_id')}"
        for call in objects_in(step.get("tool_calls"))
    )


def _step(step: Json, name: str, parent: str, model: str, at: float | None) -> Iterator[Entry]:
    source, text = step.get("source"), chat.content_of(step.get("message")).text
    if source == "system":
        yield Skipped(chat.SYSTEM_PROMPTS)
        return
    if source == "user":
        yield Message(sender=parent, to=(name,), body=text, at=at)
        return
    model, metrics = name_in(step, "model_name") or model, object_of(step.get("metrics"))
    yield from unreadable_counts(metrics)
    if spent := _spent(name, metrics, model, at):
        yield spent
    elif step.get("llm_call_count") != 0:
        yield uncounted(name, model, at)
    calls = objects_in(step.get("tool_calls"))
    text = "" if _is_only_a_tool_call(step) else text
    if text and calls and parent != USER:
        yield Remark(speaker=name, kind="text", text=text, at=at)
    elif text:
        yield Message(sender=name, to=(parent,), body=text, at=at)
    yield from (asked(name, call, at) for call in calls)


def _spent(name: str, metrics: Json, model: str, at: float | None = None) -> Spent | None:
    usage = {
        key: metrics.get(key) for key in ("prompt_tokens", "completion_tokens", "cached_tokens")
    }
    extra = object_of(metrics.get("extra"))
    usage["cache_write_tokens"] = first_of(
        extra, "cache_creation_input_tokens", "total_cache_creation_input_tokens"
    )
    usage["cache_creation"] = object_of(extra.get("cache_creation"))
    return chat.call_of(name, usage, {"model": model, "cost": metrics.get("cost_usd") or None}, at)


def _answer(result: Json, step: Json, at: float | None) -> ToolAnswered:
    extra = object_of(step.get("extra")) | object_of(result.get("extra"))
    failed = first_of(extra, "is_error", "tool_result_is_error")
    return ToolAnswered(
        id=name_in(result, "source_call_id"),
        result=result_text(result.get("content")),
        failed=failed if isinstance(failed, bool) else None,
        at=at,
    )
