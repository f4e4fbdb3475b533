"""The model calls and the turns in a Codex transcript. A subagent has a file of its own."""

from collections.abc import Iterable, Iterator

from attrs import frozen

from callboard.models.program_files import codex_usage

from .transcript import Line, ModelCall


@frozen(kw_only=True)
class Turn:
    id: str | None = None
    running: bool = False
    interrupted: bool = False
    failed: bool = False


def model_calls(lines: Iterable[Line]) -> list[ModelCall]:
    calls: dict[str, ModelCall] = {}
    for line in lines:
        if (usage := codex_usage(line)) and usage.id:
            calls[usage.id] = ModelCall(
                id=usage.id, model=usage.model, tokens=usage.tokens, at=line.at, start=line.start
            )
    return list(calls.values())


def turns(lines: Iterable[Line]) -> Iterator[Turn]:
    """Each turn as it starts, and again as it ends."""
    for line in lines:
        kind = line.get("payload", "type") if line.get("type") == "event_msg" else None
        if kind in ("task_started", "task_complete", "turn_aborted"):
            yield Turn(
                id=line.text("payload", "turn_id"),
                running=kind == "task_started",
                interrupted=kind == "turn_aborted",
                failed=bool(line.get("payload", "error")),
            )
