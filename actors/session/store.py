"""A session's state: JSON texts by key, each with a version that tells of a conflict."""

from collections.abc import Iterable

from attrs import Factory, define

from ..jobs import StateChange
from .edits import edit_between, edited

MOST_BYTES = 16_000_000  # of one session's keys and values together
MOST_KEYS = 100_000


@define
class Store:
    texts: dict[str, str] = Factory(dict)
    versions: dict[str, int] = Factory(dict)
    last_version: int = 0
    size: int = 0
    archived_in: int = 0  # it has no texts: the row that this record archived has them

    def conflicts_with(self, change: StateChange) -> bool:
        return change.read not in (None, self.versions.get(change.key, 0))

    def apply(self, changes: Iterable[StateChange]) -> None:
        self.last_version += 1
        for change in changes:
            key, old = change.key, self.texts.get(change.key)
            if change.text is None:
                self.texts.pop(key, None)
                self.versions.pop(key, None)
            else:
                self.texts[key], self.versions[key] = edited(old or "", change), self.last_version
            self.size += _size(key, self.texts.get(key)) - _size(key, old)

    def overwrite(self, key: str, text: str) -> None:
        """Its version stays."""
        self.size += _size(key, text) - _size(key, self.texts[key])
        self.texts[key] = text

    def change_to(self, key: str, text: str | None, read: int | None) -> StateChange:
        """An edit that makes this the key's text. Nothing may change that before it is applied."""
        old = self.texts.get(key)
        if text is None or old is None:
            return StateChange(key, text, read=read)
        return edit_between(key, old, text, read)

    def excess(self, texts: dict[str, str | None]) -> str | None:
        """Why these new values would not fit, if they would not."""
        size = self.size + sum(_size(k, t) - _size(k, self.texts.get(k)) for k, t in texts.items())
        keys = len(self.texts) + sum((t is not None) - (k in self.texts) for k, t in texts.items())
        if size > MOST_BYTES:
            return f"{size} bytes, and may have {MOST_BYTES}"
        return f"{keys} keys, and may have {MOST_KEYS}" if keys > MOST_KEYS else None


def _size(key: str, text: str | None) -> int:
    return 0 if text is None else len(key.encode()) + len(text.encode())
