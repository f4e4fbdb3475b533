"""An edit as a person reads it in a question."""

import difflib


def unified_diff(path: str, old: str | None, new: str | None) -> str:
    """`None` stands for no file."""
    old_name, new_name = ("/dev/null" if text is None else path for text in (old, new))
    before, after = ((text or "").splitlines() for text in (old, new))
    lines = difflib.unified_diff(before, after, old_name, new_name, lineterm="")
    return "".join(f"{line}\n" for line in lines)
