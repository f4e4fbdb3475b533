"""A branch's diffstat, as the log has it: git's own, and then any remarks."""

import re

_TOTAL = re.compile(r"^ ?\d+ files? changed[^|\n]*$\n?", re.MULTILINE)


def split_total(diffstat: str) -> tuple[str, str]:
    """The line that sums it up, and the others."""
    if total := _TOTAL.search(diffstat):
        return total[0].strip(), (diffstat[: total.start()] + diffstat[total.end() :]).rstrip()
    others, _, last = diffstat.rstrip().rpartition("\n")  # git speaks the user's language
    return last.strip(), others
