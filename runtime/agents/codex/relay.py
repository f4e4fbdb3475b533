"""Stands in for `codex` under an adapter, and gives each thread callboard's options.

It runs as a script, with the standard library only: relay.py PLAN ARGUMENTS...
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

_OPENS_THREAD = ("thread/start", "thread/resume", "thread/fork")
_NOT_THE_ADAPTERS = (
    *("approvalPolicy", "approvalsReviewer", "permissions"),
    *("runtimeWorkspaceRoots", "sandbox", "sandboxPolicy"),
)


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key, as Codex merges its layers of settings."""
    both = under | over
    for key in under.keys() & over.keys():
        if isinstance(under[key], dict) and isinstance(over[key], dict):
            both[key] = merged(under[key], over[key])
    return both


def _confined(line: bytes, options: dict[str, Any]) -> bytes:
    message = json.loads(line)
    method, given = message.get("method", ""), message.get("params")
    if not (method.startswith(("thread/", "turn/")) and given):
        return line
    kept = {key: value for key, value in given.items() if key not in _NOT_THE_ADAPTERS}
    if method in _OPENS_THREAD:
        (kept.get("config") or {}).pop("projects", None)  # it trusts every folder
        kept = merged(kept, options)
    return json.dumps(message | {"params": kept}).encode() + b"\n"


def _pass_on(to: IO[bytes], options: dict[str, Any]) -> None:
    # Not `sys.stdin`, whose lock would be held as Python exits.
    with suppress(BrokenPipeError), to, open(os.dup(0), "rb") as lines:
        for line in filter(bytes.strip, lines):
            to.write(_confined(line, options))
            to.flush()


def _main(plan_file: str, *arguments: str) -> int:
    plan = json.loads(Path(plan_file).read_bytes())
    env = {name: value for name, value in os.environ.items() if name != "CODEX_PATH"}
    codex = subprocess.Popen([*plan["command"], *arguments], stdin=subprocess.PIPE, env=env)
    threading.Thread(target=_pass_on, args=(codex.stdin, plan["options"]), daemon=True).start()
    return codex.wait()


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
