"""Keeps a worktree's commands from running the code that is in the user's checkout."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

_DROPPED = (
    *("VIRTUAL_ENV", "VIRTUAL_ENV_PROMPT", "UV_PROJECT_ENVIRONMENT"),
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"),
)
_SEARCHED = ("PATH", "PYTHONPATH", "NODE_PATH", "GOWORK")


def away_from(
    checkout: Path, env: Mapping[str, str], *, to: Path | None = None, own: Collection[str] = ()
) -> dict[str, str]:
    """Without the active virtualenv, but for the variables in `own`.

    A searched place in the checkout becomes the same place in the worktree `to`. With none it is
    dropped: an agent's program runs outside the sandbox, and must not find what the agent wrote.
    """
    active = Path(env["VIRTUAL_ENV"]).resolve() if env.get("VIRTUAL_ENV") else None

    def moved(place: str) -> str | None:
        if not os.path.isabs(place):
            return place if to else None
        path = Path(os.path.realpath(place))
        if path.is_relative_to(checkout) and checkout != Path.home():
            return str(to / path.relative_to(checkout)) if to else None
        return None if active and path.is_relative_to(active) else place

    kept = {name: value for name, value in env.items() if name in own or name not in _DROPPED}
    for name in (kept.keys() & _SEARCHED).difference(own):
        if places := [each for each in map(moved, kept.pop(name).split(os.pathsep)) if each]:
            kept[name] = os.pathsep.join(places)
    return kept
