"""What a client tells its hook, as JSON on standard input. Both programs use the same keys."""

import json
import select
import sys
from pathlib import Path

from attrs import frozen

_INPUT_SECONDS = 1  # a client writes at once, but a script may leave the pipe open and empty


@frozen(kw_only=True)
class HookInput:
    event: str | None = None
    source: str | None = None  # of a SessionStart
    session: str | None = None
    transcript: Path | None = None
    subagent: str | None = None
    subagent_transcript: Path | None = None


def read_hook_input() -> HookInput:
    """Empty for a hook that is run by hand, or by a client that says nothing."""
    if not sys.stdin or sys.stdin.isatty():
        return HookInput()
    if not select.select([sys.stdin], [], [], _INPUT_SECONDS)[0]:
        return HookInput()
    try:
        given = json.loads(sys.stdin.buffer.read())
    except ValueError:
        return HookInput()
    pairs = given.items() if isinstance(given, dict) else ()
    texts = {key: value for key, value in pairs if value and isinstance(value, str)}
    paths = {key: Path(text) for key, text in texts.items() if key.endswith("_path")}
    return HookInput(
        event=texts.get("hook_event_name"),
        source=texts.get("source"),
        session=texts.get("session_id"),
        transcript=paths.get("transcript_path"),
        subagent=texts.get("agent_id"),
        subagent_transcript=paths.get("agent_transcript_path"),
    )
