"""`callboard usage`: where the turns, tokens and money went."""

import math
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from callboard.actors.errors import BadArgument
from callboard.actors.model_call import TOKEN_KINDS
from callboard.actors.usage import UsageRow
from callboard.core.log.location import Database
from callboard.history.usage import UsageReport

from .live_options import HomeOption
from .log_options import FormatOption, MembersOption, Period, SinceOption, UntilOption, reading
from .output import JsonFlag, print_json, print_line, print_table
from .progress import progress


class By(StrEnum):
    SESSION = "session"
    GROUP = "group"
    THREAD = "thread"
    MODEL = "model"
    JOB = "job"
    ACCOUNT = "account"


_COLUMNS = ("cost", "share", "tokens", "turns", "sends", "bytes", "refusals")
_MODEL_COLUMNS = _COLUMNS[:3]  # only a charge names a model


def usage(
    logs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="LOG...",
            help="Logs, exports or transcripts. Default: the running server's log.",
        ),
    ] = None,
    by: Annotated[
        By, typer.Option("--by", case_sensitive=False, help="What to total the usage by.")
    ] = By.SESSION,
    since: SinceOption = None,
    until: UntilOption = None,
    top: Annotated[
        int | None,
        typer.Option("--top", metavar="N", min=1, help="Show only the N most expensive rows."),
    ] = None,
    config: MembersOption = None,
    format: FormatOption = None,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show where the turns, tokens and money went, the most expensive first."""
    period = Period.of(since, until)
    report = UsageReport(f"{by}s", period.since, period.until)
    with reading(logs or [_log_of_server(home)], config, period, format=format) as histories:
        for history in histories:
            with progress(history.records(), history.total, "counting") as records:
                report.count(history, records, alone=len(histories) == 1)
    report.finish()
    rows = report.ranked()[:top]
    rest = report.rest(row for _, row in rows)
    if as_json:
        print_json(
            report.total.fields()
            | {
                "since": period.since if math.isfinite(period.since) else None,
                "until": period.until if math.isfinite(period.until) else None,
                "by": by,
                report.table: {name: row.fields() for name, row in rows},
                "other": rest.fields(),
                "notes": report.notes,
            }
            | ({"names": report.names} if report.names else {})
        )
        return
    other = "(other)" if len(rows) < len(report.rows) else f"(no {by})"
    sign = "#" if by is By.GROUP else ""
    names = report.names if by in (By.SESSION, By.GROUP) else {}
    named = [(names.get(sign + name, sign + name), row) for name, row in rows]
    _print_rows(by, named, other, rest, report.total)
    for note in (*_about_tokens(report.total), *report.notes):
        print_line()
        print_line(note)


def _about_tokens(total: UsageRow) -> Iterator[str]:
    parts = {kind: getattr(total, kind) for kind in TOKEN_KINDS}
    if split := sum(parts.values()):
        parts["not split"] = total.tokens - split
        yield "Tokens: " + ", ".join(f"{n:,} {kind}" for kind, n in parts.items() if n) + "."
    if total.unpriced:
        yield (
            f"The cost leaves out {total.unpriced:,} of the tokens, which had no price. To price "
            "later calls, add their models to `prices` in the config: `--by model` names them."
        )
    if total.uncounted:
        yield f"The cost leaves out all or part of {total.uncounted:,} of the calls: it is unknown."


def _log_of_server(home: Path | None) -> str | Database:
    from callboard.server.project.home import Home
    from callboard.server.project.log_source import database_of

    server = (folder := Home.find(home)).running_server()
    if server is None or server.log is None:
        raise BadArgument("give a LOG, or start `callboard serve` to see the usage in its log")
    database = database_of(folder)
    return database or str(Path(server.cwd, server.log))


def _print_rows(
    by: By, rows: list[tuple[str, UsageRow]], other: str, rest: UsageRow, total: UsageRow
) -> None:
    columns: tuple[str, ...] = _MODEL_COLUMNS if by is By.MODEL else _COLUMNS
    if total.unpriced:
        columns = (*columns[:3], "unpriced", *columns[3:])
    named = list(rows)
    if rest.nanos or rest.tokens or (by is not By.MODEL and rest != UsageRow()):
        named.append((other, rest))
    named.append(("(total)", total))
    # A share is of the cost; where nothing was charged, of the tokens or else the turns.
    measure = "nanos" if total.nanos else "tokens" if total.tokens else "turns"
    whole = getattr(total, measure) or 1
    places = 4 if any(0 < row.nanos < 10**8 for _, row in named) else 2
    width = max(len("cost"), len(f"{total.fields()['cost']:.{places}f}"))
    table = []
    for name, row in named:
        cells = row.fields()
        cells["cost"] = f"{cells['cost']:{width}.{places}f}"
        cells["share"] = f"{getattr(row, measure) / whole:5.0%}"
        cells["refusals"] = ", ".join(f"{n} {why}" for why, n in sorted(cells["refusals"].items()))
        table.append((name, *(cells[column] for column in columns)))
    print_table((by, "cost".rjust(width), *columns[1:]), table)
