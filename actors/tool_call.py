"""The record of one call to a tool, whoever made it and however it was reported."""

import json
import math
from hashlib import sha256
from typing import Any

from attrs import field, frozen

MOST_ARGUMENT_CHARACTERS = 4_000
_LONGEST_TEXT = 1_000  # among the arguments
_LONGEST_ERROR = 300
_LONGEST_SUMMARY = 200
_DEEPEST = 12
_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@frozen
class ToolCall:
    """Make one with `ToolCall.of`, which bounds its size."""

    name: str
    arguments: Any = field(default=None, hash=False)  # plain JSON
    id: str = ""
    failed: bool | None = None  # None if that was not recorded
    error: str = ""  # the start of a failure's text
    result_size: int | None = None  # in characters
    result_digest: str = ""  # equal for equal results

    @classmethod
    def of(
        cls,
        name: str,
        arguments: Any = None,
        *,
        id: str = "",
        failed: bool | None = None,
        result: str | None = None,
    ) -> "ToolCall":
        """Long arguments are cut and end in a digest, so they are equal only if they were before.

        Of the result's text, only its size and digest are kept, and its start if the call failed.
        """
        name, id = _cut(name, _LONGEST_SUMMARY), _cut(id, _LONGEST_SUMMARY)
        if result is None:
            return cls(name, _bounded(arguments), id, failed)
        error = _whole(result[:_LONGEST_ERROR]) if failed else ""
        return cls(name, _bounded(arguments), id, failed, error, len(result), _digest(result))

    @property
    def summary(self) -> str:
        """One line: its name, and its only argument or all of them."""
        shown = self.arguments
        if isinstance(shown, dict) and len(shown) == 1:
            (shown,) = shown.values()
        if shown is None or shown == {}:
            return self.name
        text = f"{self.name}: {shown if isinstance(shown, str) else _compact(shown)}"
        return " ".join(text[:_LONGEST_SUMMARY].split())


def _bounded(arguments: Any) -> Any:
    plain = _plain(arguments, _DEEPEST)
    text = _compact(plain)
    return plain if len(text) <= MOST_ARGUMENT_CHARACTERS else _cut(text, _LONGEST_TEXT)


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return _cut(value, _LONGEST_TEXT)
    if isinstance(value, dict | list | tuple) and not depth:
        return "…"
    if isinstance(value, dict):
        return {_whole(str(key)): _plain(each, depth - 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each, depth - 1) for each in value]
    if value is None or isinstance(value, int) or (type(value) is float and math.isfinite(value)):
        return value
    return _cut(str(value), _LONGEST_TEXT)


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return _whole(text)
    ending = f"… ({len(text):,} characters, {_digest(text)})"
    return _whole(text[: most - len(ending)]) + ending


def _whole(text: str) -> str:
    """Programs that cut text short leave half of a surrogate pair."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
