"""Keeps users' text from driving a terminal."""

import re

# Controls, line separators, text-direction marks and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def safe(text: object) -> str:
    """One line that cannot drive a terminal: each control is shown as its escape, such as `\\n`."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))
