"""A message as a framework's model is shown it, unless `prepare` gives a prompt."""

import re
from typing import Any

from attrs import evolve

from callboard.actors.messages import Message

_LONGEST_ENCODED = 4096  # characters, which is more than a key or a token has
_ENCODED = re.compile(
    r"(data:[^,]{0,100};base64,)?(?:[\w+/-]{60,}+\r?\n)*+[\w+/-]*+={0,2}\s*", re.ASCII
)


def as_shown(message: Message) -> Message:
    """It is never `redelivered`: a turn that runs again has all its earlier steps after its prompt,
    so to the model nothing was cut short.
    """
    notes = tuple(map(as_shown, message.notes))
    return evolve(message, data=_without_files(message.data), notes=notes, redelivered=False)


def _without_files(data: Any) -> Any:
    """A model can make nothing of base64, and would pay for it in every later call."""
    if isinstance(data, dict):
        return {key: _without_files(each) for key, each in data.items()}
    if isinstance(data, list):
        return [_without_files(each) for each in data]
    if (
        isinstance(data, str)
        and len(data) > _LONGEST_ENCODED
        and (found := _ENCODED.fullmatch(data))
    ):
        return f"{found[1] or ''}[{len(data)} characters of encoded data, which you are not shown]"
    return data
