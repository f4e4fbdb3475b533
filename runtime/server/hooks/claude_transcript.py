"""The model calls in a Claude Code transcript."""

from collections.abc import Iterable

from attrs import evolve

from callboard.models.program_files import claude_usage

from .transcript import Line, ModelCall


def model_calls(lines: Iterable[Line]) -> list[ModelCall]:
    calls: dict[str, ModelCall] = {}
    for line in lines:
        usage = claude_usage(line.part("message"))
        id, tokens = usage.id, usage.tokens
        if line.get("type") != "assistant" or not id or not tokens:
            continue
        first = calls.get(id)
        calls[id] = ModelCall(
            id=id,
            model=usage.model,
            tokens=max(tokens, first.tokens if first else 0),
            at=line.at,
            start=first.start if first else line.start,
            complete=line.get("message", "stop_reason") is not None,
        )
    found = list(calls.values())
    return [evolve(call, complete=True) for call in found[:-1]] + found[-1:]
