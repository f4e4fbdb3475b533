"""A job's stream as plain text: what holds once all resets are applied."""

from collections.abc import Iterable
from functools import reduce

from callboard.core.operations.feeds import TEXT, Entry, standing_after


def standing_text(entries: Iterable[Entry]) -> list[Entry]:
    standing = reduce(standing_after, entries, list[Entry]())
    return [entry for entry in standing if entry.piece.kind == TEXT]


def joined(entries: Iterable[Entry]) -> str:
    return "".join(entry.piece.text for entry in entries)


def text_by_alias(entries: Iterable[Entry]) -> dict[str, str]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.alias, []).append(entry)
    return {alias: joined(own) for alias, own in groups.items()}
