"""The turns in a Codex transcript. A subagent has a file of its own."""

from collections.abc import Iterable, Iterator

from attrs import frozen

from callboard.models.program_files import Line


@frozen(kw_only=True)
class TurnStatus:
    id: str | None = None
    running: bool = False
    interrupted: bool = False
    failed: bool = False


def turns(lines: Iterable[Line]) -> Iterator[TurnStatus]:
    """Each turn as it starts, and again as it ends."""
    for line in lines:
        kind = line.get("payload", "type") if line.get("type") == "event_msg" else None
        if kind in ("task_started", "task_complete", "turn_aborted"):
            yield TurnStatus(
                id=line.text("payload", "turn_id"),
                running=kind == "task_started",
                interrupted=kind == "turn_aborted",
                failed=bool(line.get("payload", "error")),
            )
