"""A project's committed files, which are all that a new worktree has."""

import tomllib
from pathlib import Path
from typing import Any

from attrs import frozen


@frozen
class Recipe:
    name: str  # such as "Python (uv, pytest)"
    program: str  # what must be on PATH
    setup: str
    test: str | None


@frozen
class Project:
    """A file that is not committed, or cannot be read, counts as empty."""

    folder: Path
    files: frozenset[str]

    def folders(self) -> list[str]:
        return sorted({file.partition("/")[0] for file in self.files if "/" in file})

    def part(self, name: str) -> "Project":
        inside = (file for file in self.files if file.startswith(f"{name}/"))
        return Project(self.folder / name, frozenset(file.partition("/")[2] for file in inside))

    def text(self, file: str) -> str:
        if file not in self.files:
            return ""
        try:
            return (self.folder / file).read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            return ""

    def toml(self, file: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(file))
        except tomllib.TOMLDecodeError:
            return {}


def table(data: object, *keys: str) -> dict[str, Any]:
    """The mapping under `keys`, or an empty one."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}
