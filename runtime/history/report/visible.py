"""An agent's command or code, as the operator must see it."""

import re

_UNUSUAL = re.compile(r"[^\n\t -~]")


def visible(text: str) -> str:
    """An invisible or reordering character could make one text look like another."""
    return _UNUSUAL.sub(lambda c: c[0] if c[0].isprintable() else ascii(c[0])[1:-1], text)
