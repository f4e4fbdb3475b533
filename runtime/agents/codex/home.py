"""The user's Codex home, and a view of it in which no rule approves a command.

Codex has no setting that leaves its rules out. The view links to all else, so the sign-in and the
conversations are the user's own. It is kept, since Codex stores the paths of its transcripts.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

_VIEW = "callboard"
_NOT_LINKED = re.compile(rf"{_VIEW}|rules|tmp|.*\.sqlite.*")  # the databases have a variable
_WITH_KEYS = ("auth.json", ".credentials.json", ".env", "config.toml")
_ONLY_STRICTER = """\
def stricter_rule(pattern, decision="allow", **rest):
    if decision != "allow":
        prefix_rule(pattern=pattern, decision=decision, **rest)

"""


def secrets_in_home(home: Path) -> list[Path]:
    """Never empty. The snapshots hold the variables of the user's other sessions."""
    (snapshots := home / "shell_snapshots").mkdir(exist_ok=True)
    files = (snapshots, *(home / name for name in _WITH_KEYS))
    return [path.resolve() for path in files if path.exists()]


def empty_folder(home: Path) -> Path:
    (folder := home / _VIEW / "empty").mkdir(parents=True, exist_ok=True)
    return folder


def rule_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("rules/*.rules"))


def view_without_approvals(home: Path) -> Path:
    """The rules that forbid a command, or ask about it, still hold there."""
    view = home / _VIEW
    (view / "rules").mkdir(parents=True, exist_ok=True)
    (home / "sessions").mkdir(exist_ok=True)
    for name in {*os.listdir(home), "auth.json", "auth.lock"}:
        if not _NOT_LINKED.fullmatch(name):
            with suppress(FileExistsError):
                (view / name).symlink_to(Path("..", name))
    rules = "\n".join(file.read_text("utf-8") for file in rule_files(home))
    draft = view / f".{uuid4().hex}"  # another agent may be reading the rules
    draft.write_text(_ONLY_STRICTER + re.sub(r"\bprefix_rule\b", "stricter_rule", rules), "utf-8")
    draft.replace(view / "rules" / "stricter.rules")
    return view
