"""OpenHands' events: a saved trajectory, or an evaluation's `output.jsonl` with a run on each line.

Before 1.0 an event has an `action` or an `observation`. The SDK's events have a `kind`.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from attrs import evolve

from callboard.actors.errors import LogError
from callboard.actors.model_call import ModelCall
from callboard.actors.plain_json import Json
from callboard.models.usage import count_of, remainder

from . import chat_fields as chat
from .chat_fields import first_of, name_in, object_of, objects_in
from .chat_tools import result_text
from .entries import (
    Conversation,
    Entry,
    Member,
    Message,
    Skipped,
    Spent,
    ToolAnswered,
    ToolAsked,
    time_of,
)
from .input_file import InputFile
from .program_files import USER
from .totals import uncounted, with_total

_AGENT = "agent"
_NO_MODEL_CALL = ("system", "change_agent_state", "recall", "null", "condensation")
_SDK_KINDS = ("MessageEvent", "ActionEvent", "ObservationEvent", "AgentErrorEvent")
_EVENT_FILE = re.compile(r"(?:event[-_])?([0-9]+)(?:[-_][\w-]+)?\.json")
_COUNTS = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens")
_NO_MESSAGE = Skipped("events that are no message")


def sniff(file: InputFile) -> bool:
    return any(_is_event(value) or any(map(_is_event, _history(value))) for value in file.head)


def _is_event(value: Json) -> bool:
    is_early = ("action" in value and "args" in value) or (
        "observation" in value and "extras" in value
    )
    return "source" in value and (is_early or value.get("kind") in _SDK_KINDS)


def _history(run: Json) -> list[Json]:
    """The first releases paired each action with its observation."""
    given = first_of(run, "history", "trajectory", "events")
    items = given if isinstance(given, list) else []
    return objects_in(list(chain(*(each if isinstance(each, list) else [each] for each in items))))


def read(file: InputFile) -> Iterator[Entry]:
    if _EVENT_FILE.fullmatch(file.path.name) and _is_event(object_of(file.document)):
        yield from _saved_conversation(file)
        return
    if any(map(_is_event, file.head)):
        yield from _Run({}).entries(event for _, event in file.objects())
        return
    for number, run in file.objects():
        yield Conversation(str(number))
        yield from _Run(object_of(run.get("metrics"))).entries(_history(run))


def _saved_conversation(file: InputFile) -> Iterator[Entry]:
    """It has a numbered file for each event, and the SDK keeps the tokens in the folder above."""
    folder = file.path.absolute().parent
    found = ((_EVENT_FILE.fullmatch(path.name), path) for path in folder.iterdir())
    paths = sorted((int(name[1]), path) for name, path in found if name)
    state = file.sibling(folder.parent / "base_state.json")
    stats = object_of(state.include().document).get("stats") if state.path.is_file() else None
    return _Run(_joined(stats)).entries(_events_in(file.sibling(path) for _, path in paths))


def _events_in(files: Iterable[InputFile]) -> Iterator[Json]:
    for file in files:
        try:
            event = object_of(file.document)
        except LogError as error:
            file.include().warn("left out", f"it was left out. {error}")
            continue
        if "source" in event:
            file.include()
            yield event


def _joined(stats: object) -> Json:
    """As one run's `metrics`. The SDK keeps them for each model in use, such as a condenser."""
    by_use = object_of(first_of(object_of(stats), "usage_to_metrics", "service_to_metrics"))
    parts = objects_in(list(by_use.values()))
    totals = [object_of(part.get("accumulated_token_usage")) for part in parts]
    counts = {key: sum(count_of(each.get(key)) for each in totals) for key in _COUNTS}
    return {
        "accumulated_cost": sum(chat.amount_of(p.get("accumulated_cost")) or 0 for p in parts),
        "accumulated_token_usage": counts | {"model": totals[0].get("model") if totals else None},
        "token_usages": [each for part in parts for each in objects_in(part.get("token_usages"))],
    }


def _total(metrics: Json, at: float | None = None) -> Spent | None:
    usage = object_of(metrics.get("accumulated_token_usage"))
    about = {"model": usage.get("model"), "cost": metrics.get("accumulated_cost") or None}
    return chat.call_of(_AGENT, usage, about, at)


class _Run:
    def __init__(self, metrics: Json) -> None:
        self._metrics = metrics
        usages = objects_in(metrics.get("token_usages"))
        self._usages = {name_in(usage, "response_id"): usage for usage in usages}
        self._responses: set[str] = set()
        self._so_far = Spent(speaker=_AGENT, call=ModelCall())

    def entries(self, events: Iterable[Json]) -> Iterator[Entry]:
        yield Member(name=USER, is_model=False)
        read = [entry for event in events for entry in self._event(event)]
        yield from with_total(read, _total(self._metrics) or self._so_far)

    def _event(self, event: Json) -> Iterable[Entry]:
        at = time_of(event.get("timestamp"))
        if "kind" in event:
            return self._sdk_event(event, at)
        if "action" in event:
            return self._action(event, at)
        if event.get("observation") in (*_NO_MODEL_CALL, "agent_state_changed"):
            return [_NO_MESSAGE]
        extras, text = object_of(event.get("extras")), result_text(event.get("content"))
        code = first_of(object_of(extras.get("metadata")) | extras, "exit_code")
        failed = (
            event.get("observation") == "error" or text.startswith("ERROR:") or _is_failure(code)
        )
        return [ToolAnswered(id=name_in(event, "cause"), result=text, failed=failed, at=at)]

    def _action(self, event: Json, at: float | None) -> Iterator[Entry]:
        action, given = name_in(event, "action"), dict(object_of(event.get("args")))
        text = result_text(given.get("content") or event.get("message"))
        if event.get("source") == "user" and action == "message":
            yield Message(sender=USER, to=(_AGENT,), body=text, at=at)
            return
        if event.get("source") != "agent" or action in _NO_MODEL_CALL:
            yield _NO_MESSAGE
            return
        about = object_of(event.get("tool_call_metadata"))
        yield from self._call(object_of(about.get("model_response")), event, at)
        if action == "finish":
            text = result_text(given.get("final_thought")) or text
        elif action != "message":
            text = result_text(given.pop("thought", None))
        if text:
            yield Message(sender=_AGENT, to=(USER,), body=text, at=at)
        if action not in ("message", "finish"):
            name, id = name_in(about, "function_name") or action, name_in(event, "id")
            # An action has every option of its class, whether or not the model gave it.
            arguments = {key: value for key, value in given.items() if value}
            yield ToolAsked(speaker=_AGENT, name=name, arguments=arguments, id=id, at=at)

    def _sdk_event(self, event: Json, at: float | None) -> Iterator[Entry]:
        kind, id = event["kind"], name_in(event, "tool_call_id")
        said = chat.content_of(object_of(event.get("llm_message")).get("content")).text
        if event.get("key") == "stats":  # a server's stream has the running total
            self._so_far = _total(_joined(event.get("value"))) or self._so_far
        elif kind not in _SDK_KINDS:
            yield _NO_MESSAGE
        elif kind == "MessageEvent" and event.get("source") != "agent":
            yield Message(sender=USER, to=(_AGENT,), body=said, at=at)
        elif kind in ("MessageEvent", "ActionEvent"):
            yield from self._call({"id": event.get("llm_response_id")}, event, at)
            action, name = object_of(event.get("action")), name_in(event, "tool_name")
            text = action.get("message") if name == "finish" else event.get("thought")
            if text := said or result_text(text):
                yield Message(sender=_AGENT, to=(USER,), body=text, at=at)
            if name:
                arguments = object_of(event.get("tool_call")).get("arguments", action)
                yield ToolAsked(speaker=_AGENT, name=name, arguments=arguments, id=id, at=at)
        else:
            seen = object_of(event.get("observation"))
            failed = bool(event.get("error") or seen.get("is_error")) or _is_failure(
                seen.get("exit_code")
            )
            text = result_text(event.get("error") or first_of(seen, "content", "output"))
            yield ToolAnswered(id=id, result=text, failed=failed, at=at)

    def _call(self, response: Json, event: Json, at: float | None) -> Iterator[Spent]:
        """One response may make several actions. Each may have the running total."""
        if (id := name_in(response, "id")) and id in self._responses:
            return
        self._responses.add(id)
        usage = object_of(response.get("usage") or (id and self._usages.get(id)))
        model = name_in(response, "model") or name_in(usage, "model")
        spent = chat.call_of(_AGENT, usage, {"model": model}, at) or uncounted(_AGENT, model, at)
        if now := _total(object_of(event.get("llm_metrics")), at):
            before, self._so_far = self._so_far, now
            if (added := remainder(now.call, before.call)).tokens:
                spent = evolve(spent, call=evolve(added, model=model or added.model))
            if now.cost is not None:
                spent = evolve(spent, cost=max(now.cost - (before.cost or 0.0), 0.0))
        yield spent


def _is_failure(exit_code: object) -> bool:
    return isinstance(exit_code, int) and exit_code > 0  # -1 means that it is still running
