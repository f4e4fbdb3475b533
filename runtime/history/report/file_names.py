"""Files as a page names them. It gets shared, so it shows a folder only to tell two files apart."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from callboard.history import History


def short_names(paths: Collection[str]) -> dict[str, str]:
    """By path, its shortest ending that no other has."""
    parts = {path: Path(path).parts for path in paths}

    def short(own: tuple[str, ...]) -> str:
        others, length = [each for each in parts.values() if each != own], 1
        while others := [each for each in others if each[-length:] == own[-length:]]:
            length += 1
        return str(Path(*own[-length:]))

    return {path: short(own) for path, own in parts.items()}


def with_short_names(notes: Iterable[str], histories: Sequence[History]) -> list[str]:
    """A note that names its log does so first."""
    names = short_names([str(history.path) for history in histories])

    def shortened(note: str) -> str:
        path = max(filter(note.startswith, names), key=len, default=None)
        return note if path is None else names[path] + note.removeprefix(path)

    return [shortened(note) for note in notes]
