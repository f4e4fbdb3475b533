"""The export: a header line, then one line a record."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from callboard.actors.board import Board, Record
from callboard.actors.plain_json import Json
from callboard.core.log import codec

from .jsonl import JsonLines
from .source import History

NAME = "callboard-export"
OPENING = f'{{"format":"{NAME}"'
LONGEST_LINE = 1 << 30  # the header of a pruned log holds all its waiting mail

# ASCII alone, so that it is safe on a terminal and the same in every locale.
_to_line = json.JSONEncoder(allow_nan=False, separators=(",", ":"), check_circular=False).encode


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a number that JSON allows")
    return number


DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)


def export_lines(history: History, records: Iterable[Record]) -> Iterator[str]:
    """`records` are all of the history's, passed apart so that a caller can watch them go by."""
    header: Json = {"format": NAME, "version": codec.FORMAT, "records": history.total}
    if history.is_transcript:
        header["transcript"] = "timed" if history.has_times else "untimed"
        header["imported"] = {
            "notes": list(history.notes),
            "names": dict(history.names),
            "not_models": sorted(history.not_models),
            "people": sorted(history.people),
            "has_tokens": history.has_tokens,
            "has_all_tokens": history.has_all_tokens,
            "has_cost": history.has_cost,
            "without_tokens": sorted(history.without_tokens),
            "infers_causes": history.infers_causes,
            "infers_recipients": history.infers_recipients,
        }
    if history.pruned:
        header |= {"pruned": history.pruned, "base": history.base().snapshot()}
    yield _to_line(header)
    for record in records:
        yield _to_line({"n": record.n, "at": record.at, **codec.encode(record)})


class ExportedHistory(History):
    def __init__(self, lines: JsonLines, number: int, header: Json) -> None:
        self.path = lines.path
        self._lines, self._header_line = lines, number
        version = header.get("version")
        if _is_count(version) and header["version"] > codec.FORMAT:
            raise lines.error(
                number,
                f"this export has the newer format {version}, and this callboard reads up to "
                f"{codec.FORMAT}: upgrade callboard",
            )
        self.total, self.pruned = header.get("records"), header.get("pruned", 0)
        self._base = header.get("base")
        counts = (version or None, self.pruned, 0 if self.total is None else self.total)
        if not all(map(_is_count, counts)) or bool(self.pruned) != bool(self._base):
            raise lines.error(number, "the header is damaged: export the log again")
        self.is_transcript = "transcript" in header
        self.has_times = header.get("transcript") != "untimed"
        try:
            self._adopt(header.get("imported", {}))
        except (AttributeError, TypeError):
            raise lines.error(number, "the header is damaged: export the log again") from None

    def _adopt(self, imported: Json) -> None:
        self.notes = tuple(map(str, imported.get("notes", ())))
        self.names = {alias: str(name) for alias, name in imported.get("names", {}).items()}
        self.not_models = frozenset(map(str, imported.get("not_models", ())))
        self.people = frozenset(map(str, imported.get("people", ())))
        self.has_tokens = bool(imported.get("has_tokens", True))
        self.has_cost = bool(imported.get("has_cost", True))
        self.without_tokens = frozenset(map(str, imported.get("without_tokens", ())))
        lacks_some = self.without_tokens or not imported.get("has_all_tokens", True)
        self.has_all_tokens = self.has_tokens and not lacks_some
        self.infers_causes = bool(imported.get("infers_causes"))
        self.infers_recipients = bool(imported.get("infers_recipients"))

    def base(self) -> Board:
        if not self.pruned:
            return Board()
        try:
            # Decoding leaves each message's `data` shared with its input.
            board = Board.from_snapshot(json.loads(_to_line(self._base)))
            if board.view.n != self.pruned:
                raise ValueError(f"it is the state after command {board.view.n}, not {self.pruned}")
        except codec.MALFORMED as error:
            raise self._lines.error(self._header_line, f"`base` is damaged: {error!r}") from error
        return board

    def records(self, until: int | None = None) -> Iterator[Record]:
        objects = self._lines.objects(DECODER, LONGEST_LINE)
        next(objects, None)
        n, at = self.pruned, -math.inf
        while until is None or n < until:
            if (found := next(objects, None)) is None:
                self._check_whole(n - self.pruned)
                return
            record = self._record(*found, n + 1, at)
            n, at = record.n, record.at
            yield record

    def _record(self, number: int, entry: Json, n: int, earliest: float) -> Record:
        if entry.get("format") == NAME:
            raise self._lines.error(number, "a second export starts here: keep each in its file")
        try:
            if entry["n"] != n:
                problem = f"command {n} should be here, not {entry['n']!r}"
                raise self._lines.error(number, f"{problem}: an export is read whole and in order")
            if type(entry["at"]) not in (int, float) or entry["at"] < earliest:
                raise ValueError("`at` must be epoch seconds, and never go back")
            return codec.decode(n, float(entry["at"]), entry)
        except (OverflowError, *codec.MALFORMED) as error:
            raise self._lines.error(number, f"command {n} cannot be read: {error!r}") from error

    def _check_whole(self, count: int) -> None:
        if self.total is not None and count < self.total:
            self._lines.warn(f"{self.path} ends after {count} of its {self.total} commands")


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0
