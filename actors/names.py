"""Aliases and group names: their form, and what to suggest for a wrong one."""

import difflib
import re
import reprlib
from collections.abc import Iterable

from .errors import BadArgument
from .messages import CALLBOARD, OPERATOR

_NAME = re.compile(r"[a-z0-9_-]{1,64}")
_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_-"
_MOST_LISTED = 12
_MOST_COMPARED = 64


def alias_of(text: object) -> str:
    """Any alias that can send or receive, so the reserved ones too."""
    return name_of(text, "an alias")


def session_alias_of(text: object) -> str:
    """An alias that a session may take."""
    alias = alias_of(text)
    if alias in (CALLBOARD, OPERATOR):
        raise BadArgument(f"the alias {alias!r} is reserved: choose another")
    return alias


def group_of(text: object) -> str:
    """A group's name, without its `#`."""
    return name_of(text, "a group name", "#")


def pin_name_of(text: object) -> str:
    """Unlike other names it may have dots, since it is often a file's."""
    name = text.strip().lower() if isinstance(text, str) else ""
    if not _NAME.fullmatch(name.replace(".", "_")):
        raise BadArgument(f"{reprlib.repr(text)} is not a pin's name: use 1 to 64 of a-z 0-9 _ - .")
    return name


def name_of(text: object, kind: str, prefix: str = "") -> str:
    name = text.strip().lower().removeprefix(prefix) if isinstance(text, str) else ""
    if not _NAME.fullmatch(name):
        raise BadArgument(f"{reprlib.repr(text)} is not {kind}: use 1 to 64 of a-z 0-9 _ -")
    return name


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """Comparing is slow, so among many names it looks only at those one slip of typing away."""
    candidates = list(known)
    if len(candidates) > _MOST_COMPARED:
        candidates = sorted(_slips(name[:65]).intersection(candidates))[:_MOST_COMPARED]
    return difflib.get_close_matches(name, candidates, n=3)


def _slips(name: str) -> set[str]:
    """With one character left out, added, changed, or swapped with the next."""
    slips: set[str] = set()
    for at in range(len(name) + 1):
        head, tail = name[:at], name[at:]
        slips.update((head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]))
        slips.update(head + typed + rest for typed in _CHARACTERS for rest in (tail, tail[1:]))
    return slips


def listed(names: Iterable[str]) -> str:
    """Names for a sentence, cut short so that a refusal stays cheap for a model to read."""
    every = list(names)
    shown = ", ".join(every[:_MOST_LISTED]) or "none"
    more = len(every) - _MOST_LISTED
    return f"{shown} and {more} more" if more > 0 else shown
