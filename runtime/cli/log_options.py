"""What the commands that read logs share: their arguments, their time filter, and opening."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Annotated

import typer
from attrs import frozen

from callboard.actors.errors import BadArgument
from callboard.core.base.times import parse_time, shown
from callboard.core.config.board import ConfigSource
from callboard.core.log.location import Location, LogPath
from callboard.history import History, LogWarning, open_history
from callboard.history.transcripts import FORMATS
from callboard.history.transcripts.detect import is_session

from .output import print_error

TIME_HELP = "epoch seconds, ISO 8601 (UTC if it has no zone), or an age such as 7d"

LogsArgument = Annotated[
    list[str], typer.Argument(metavar="LOG...", help="Logs, exports, transcripts or their folders.")
]
MembersOption = Annotated[
    str | None,
    typer.Option("--config", metavar="CONFIG", help="For a transcript: its groups' `members`."),
]
FormatOption = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="FORMAT",
        help=f"A transcript's format: {', '.join(known.name for known in FORMATS)}. "
        "Default: told by its content.",
    ),
]
SinceOption = Annotated[
    str | None, typer.Option("--since", metavar="TIME", help=f"From this time on: {TIME_HELP}.")
]
UntilOption = Annotated[
    str | None, typer.Option("--until", metavar="TIME", help="Before this time.")
]


@frozen
class Period:
    """It includes `since` but not `until`, so that periods side by side count nothing twice."""

    since: float = -math.inf
    until: float = math.inf

    @classmethod
    def of(cls, since: str | None, until: str | None) -> "Period":
        period = cls(
            -math.inf if since is None else parse_time("--since", since),
            math.inf if until is None else parse_time("--until", until),
        )
        if period.since >= period.until:
            raise BadArgument(
                f"--since ({shown(period.since)}) must be before --until ({shown(period.until)})"
            )
        return period


ALL_TIME = Period()


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Each different warning is one plain line on standard error."""
    with warnings.catch_warnings():
        show = cache(print_error)
        warnings.simplefilter("always", LogWarning)
        warnings.showwarning = lambda message, *_, **__: show(f"warning: {message}")
        yield


@contextmanager
def opened(
    logs: Sequence[LogPath],
    config: ConfigSource,
    *,
    format: str | None = None,
    with_tools: bool = True,
) -> Iterator[list[History]]:
    with plain_warnings(), ExitStack() as stack:
        histories = [
            stack.enter_context(
                open_history(log, config=config, format=format, with_tools=with_tools, only=only)
            )
            for log, only in _with_sessions_together(logs)
        ]
        for one, other in combinations(histories, 2):
            if _is_same(one.path, other.path):
                raise BadArgument(f"{other.path} is given twice, and would be counted twice")
        if format is not None and not any(history.is_transcript for history in histories):
            print_error("warning: --format is only for transcripts, and changes nothing here")
        yield histories


@contextmanager
def reading(
    logs: Sequence[LogPath],
    config: str | None,
    period: Period = ALL_TIME,
    *,
    format: str | None = None,
    with_tools: bool = True,
) -> Iterator[list[History]]:
    """For a command whose --config does nothing but give a transcript its members."""
    with opened(logs, config, format=format, with_tools=with_tools) as histories:
        for history in histories:
            if period != ALL_TIME and not history.has_times:
                raise BadArgument(f"{history.path} has no times: leave out --since and --until")
        if config is not None and not any(history.is_transcript for history in histories):
            print_error("warning: --config is only for transcripts, and changes nothing here")
        yield histories


def _with_sessions_together(logs: Sequence[LogPath]) -> list[tuple[LogPath, Sequence[Path]]]:
    """Sessions repeat each other's calls, so several are read as their folder would be."""
    sessions = [log for log in logs if isinstance(log, str | Path) and is_session(Path(log))]
    paths = sorted({Path(os.path.abspath(log)) for log in sessions})
    if len(paths) < 2:
        return [(log, ()) for log in logs]
    others = [(log, ()) for log in logs if log not in sessions]
    return [(os.path.commonpath(paths), paths), *others]


def _is_same(one: Location, other: Location) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.samefile(other)
    return str(one) == str(other)
