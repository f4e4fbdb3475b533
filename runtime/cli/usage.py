"""`callboard usage`: where the turns, tokens and money went."""

import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from callboard.actors.errors import BadArgument
from callboard.actors.model_call import TOKEN_KINDS
from callboard.actors.plain_json import Json
from callboard.actors.usage import UsageRow
from callboard.core.log.location import Database, LogPath
from callboard.history.source import NOT_RECORDED
from callboard.history.tool_usage import ToolCounts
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
    DAY = "day"
    TOOL = "tool"


_NO_PRICE = "unknown"
_MAIL_COLUMNS = ("turns", "sends", "bytes", "refusals")
_LAST_COLUMNS = {By.MODEL: (), By.TOOL: ("calls", "failed", "results")}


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
    given: Sequence[LogPath] = logs or [_log_of_server(home)]
    with reading(given, config, period, format=format, with_tools=by is By.TOOL) as histories:
        for history in histories:
            if by is By.DAY and not history.has_times:
                raise BadArgument(f"{history.path} has no times: leave out --by day")
            with progress(history.records(), history.total, "counting") as records:
                report.count(history, records, alone=len(histories) == 1)
    report.finish()
    rows = report.ranked()[:top]
    if by is By.DAY:
        rows.sort(key=lambda item: item[0])
    rest = report.rest(row for _, row in rows)
    if as_json:
        print_json(
            report.fields_of(report.total)
            | {
                "since": period.since if math.isfinite(period.since) else None,
                "until": period.until if math.isfinite(period.until) else None,
                "by": by,
                report.table: {name: report.fields_of(row, name) for name, row in rows},
                "other": report.fields_of(rest),
                "notes": report.notes,
            }
            | ({"names": report.names} if report.names else {})
        )
        return
    _print_rows(by, report, rows, rest)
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
    by: By, report: UsageReport, rows: list[tuple[str, UsageRow]], rest: UsageRow
) -> None:
    total, sign = report.total, "#" if by is By.GROUP else ""
    names = report.names if by in (By.SESSION, By.GROUP) else {}
    named = [(names.get(sign + n, sign + n), row, report.fields_of(row, n)) for n, row in rows]
    if rest.nanos or rest.tokens or (by not in _LAST_COLUMNS and rest != UsageRow()):
        other = "(other)" if len(rows) < len(report.rows) else f"(no {by})"
        named.append((other, rest, report.fields_of(rest)))
    tools = ToolCounts()
    for counts in report.tools.values():
        tools.add(counts)
    named.append(("(total)", total, report.fields_of(total) | tools.fields()))
    # A share is of the cost; where nothing was charged, of the tokens or else the turns.
    measure = "nanos" if total.nanos else "tokens" if total.tokens else "turns"
    whole = getattr(total, measure) or 1
    least = min((row.nanos for _, row, _ in named if row.nanos), default=10**8)
    places = 6 if least < 10**5 else 4 if least < 10**8 else 2
    costs = [_cost_cell(row, fields, places) for _, row, fields in named]
    width = max(map(len, ("cost", *costs)))
    columns = (*_token_columns(total), *_LAST_COLUMNS.get(by, _MAIL_COLUMNS))
    table = []
    for (name, row, fields), cost in zip(named, costs, strict=True):
        cells, share = _cells(row, fields), f"{getattr(row, measure) / whole:5.0%}"
        if measure == "nanos" and cost == _NO_PRICE:
            share = "-".rjust(len(share))
        table.append((name, cost.rjust(width), share, *(cells.get(each) for each in columns)))
    print_table((by, "cost".rjust(width), "share", *columns), table)


def _cost_cell(row: UsageRow, fields: Json, places: int) -> str:
    if fields["cost"] is None:
        return NOT_RECORDED
    return _NO_PRICE if row.unpriced and not row.nanos else f"{fields['cost']:.{places}f}"


def _token_columns(total: UsageRow) -> tuple[str, ...]:
    is_split = any(getattr(total, kind) for kind in TOKEN_KINDS)
    return (
        "tokens",
        *("fresh", "cached", "output") * is_split,
        *["unpriced"] * bool(total.unpriced),
    )


def _cells(row: UsageRow, fields: Json) -> Json:
    cells = {name: NOT_RECORDED if value is None else value for name, value in fields.items()}
    cells["refusals"] = ", ".join(f"{n} {why}" for why, n in sorted(fields["refusals"].items()))
    cells["results"] = cells.get("result_size")
    fresh = row.input + row.cache_write + row.cache_write_1h
    parts = {"fresh": fresh, "cached": row.cache_read, "output": row.output}
    is_known = fields["tokens"] is not None and (any(parts.values()) or not row.tokens)
    return cells | (parts if is_known else dict.fromkeys(parts))
