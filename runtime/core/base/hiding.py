"""Keeps the secrets that a program was given out of what it says.

Hide first, and cut or reflow the text afterwards: a secret that was cut is no longer recognised.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

_LEAST_CHARACTERS = 4  # a shorter value, such as "1", is part of too much ordinary text


class Secrets:
    """Values by name. Each is shown as `$NAME`."""

    def __init__(self, values: Iterable[tuple[str, str]] = ()) -> None:
        self._names = {form: name for name, value in values for form in _forms(value)}
        self.longest = max(map(len, self._names), default=0)

    def __or__(self, other: "Secrets") -> "Secrets":
        both = Secrets()
        both._names, both.longest = other._names | self._names, max(self.longest, other.longest)
        return both

    def hide(self, text: str, start: int = 0) -> str:
        """The text from `start` on. A secret that lies across `start` is hidden too."""
        pieces, done = [], start
        for begin, end, name in sorted(self._places(text), key=lambda at: (at[0], -at[1])):
            if end > done:
                pieces += [text[done:begin], f"${name}"]
                done = end
        return "".join([*pieces, text[done:]])

    def found_in(self, text: str) -> dict[str, str]:
        """The name of each, by how it is written there."""
        return {form: name for form, name in self._names.items() if form in text}

    def hide_within(self, value: Any) -> Any:
        """In every text of a JSON value."""
        if isinstance(value, dict):
            return {self.hide_within(key): self.hide_within(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide_within(each) for each in value]
        return self.hide(value) if isinstance(value, str) else value

    def _places(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Those that overlap as well, since hiding only one would leave a part of the other."""
        for form, name in self._names.items():
            begin = -1
            while (begin := text.find(form, begin + 1)) >= 0:
                yield begin, begin + len(form), name


def _forms(value: str) -> Iterator[str]:
    """How a program may print it: whole or line by line, and plain or escaped."""
    for part in (value, *map(str.strip, value.splitlines())):
        if len(part) >= _LEAST_CHARACTERS:
            raw = part.encode(errors="replace")
            yield from (part, repr(part)[1:-1], repr(raw)[2:-1])
            yield from (json.dumps(part)[1:-1], json.dumps(part, ensure_ascii=False)[1:-1])
            yield from (quote(raw), quote(raw, safe=""), quote_plus(raw))


class OutputTail:
    """The last `characters` of a program's output, without its secrets."""

    def __init__(self, secrets: Secrets, characters: int) -> None:
        self._secrets, self._characters = secrets, characters
        # Enough to see the whole of a secret that ends in what is shown. A character has 4 at most.
        self._most_bytes = 4 * (characters + secrets.longest)
        self._kept = b""

    def add(self, chunk: bytes) -> None:
        self._kept = (self._kept + chunk)[-self._most_bytes :]

    def text(self) -> str:
        kept = self._kept.decode(errors="replace")
        return self._secrets.hide(kept, max(0, len(kept) - self._characters)).strip()
