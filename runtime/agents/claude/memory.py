"""The CLAUDE.md files, which Claude Code leaves unread when it loads no settings files."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from .places import Places

_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT = re.compile(r"(?<!\S)@([^\s,;)]*[^\s,;).:])")
_MOST_CHARACTERS = 200_000  # of one file


def read_memory(places: Places, is_hidden: Callable[[Path], bool]) -> str:
    """An agent may have written the project's, so their links and imports stay in the project."""
    texts: dict[Path, str] = {}

    def add(file: Path, within: Path) -> None:
        real = Path(os.path.realpath(file))
        if real in texts or not real.is_relative_to(within) or is_hidden(real):
            return
        if os.path.isfile(real) and os.access(real, os.R_OK):
            with real.open(encoding="utf-8", errors="replace") as opened:
                text = texts[real] = opened.read(_MOST_CHARACTERS)
            for name in _IMPORT.findall(_CODE.sub("", text)):
                add(real.parent / re.sub(r"^~(?=/)", lambda _: str(places.home), name), within)

    for file in (places.config / "CLAUDE.md", *_rules(places.config)):
        add(file, Path("/"))
    if places.checkout:
        for folder in reversed(places.checkout.parents):
            if os.path.exists(folder / "CLAUDE.md") and folder.stat().st_mode & 0o002 == 0:
                add(folder / "CLAUDE.md", folder)
        add(places.checkout / "CLAUDE.local.md", places.checkout)  # which git ignores
    for folder in reversed([places.cwd, *places.cwd.parents]):
        if folder.is_relative_to(places.top):
            for file in (*(folder / name for name in _NAMES), *_rules(folder / ".claude")):
                add(file, places.top)
    return "\n\n".join(
        [
            "A subfolder may have a CLAUDE.md of its own. Read it before you change files there.",
            *(f"Follow the instructions of {file}:\n\n{text}" for file, text in texts.items()),
        ]
    )


def _rules(folder: Path) -> Iterator[Path]:
    yield from sorted((folder / "rules").rglob("*.md"))
