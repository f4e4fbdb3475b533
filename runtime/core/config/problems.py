"""Everything that is wrong with one document, gathered so that it is reported at once."""

from pathlib import Path

from callboard.actors.errors import ConfigError

_MOST_SHOWN = 100


class Problems:
    def __init__(self, file: str, folder: Path) -> None:
        self.file = file
        self.folder = folder
        self._lines: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._lines)

    def where(self, line: int | None, path: str) -> str:
        place = f"{self.file}:{line}" if line else self.file
        return f"{place}: {path}" if path else place

    def add(self, line: int | None, path: str, message: str) -> None:
        self._lines[f"{self.where(line, path)}: {message}"] = line or 0

    def adopt(self, line: int | None, error: ConfigError) -> None:
        """Include the problems of a file that this one names at `line`."""
        self._lines[str(error)] = line or 0

    def error(self) -> ConfigError:
        ordered = sorted(self._lines, key=self._lines.__getitem__)
        if len(ordered) > _MOST_SHOWN:
            ordered[_MOST_SHOWN:] = [f"{self.file}: and {len(ordered) - _MOST_SHOWN} more problems"]
        return ConfigError("\n".join(ordered))
