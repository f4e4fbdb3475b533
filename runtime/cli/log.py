"""`callboard log`: what happened, one line an event."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from callboard.actors import commands as cmd
from callboard.actors.board import Record
from callboard.actors.errors import BadArgument
from callboard.core.base.times import shown
from callboard.history import History, in_order
from callboard.history.describe import LogLine, lines_of
from callboard.history.filters import Filter, JobFilter, OwnerFilter
from callboard.history.source import notes_of_all
from callboard.history.stored_log import StoredHistory
from callboard.history.tool_twins import without_twins
from callboard.history.written_names import address_of, as_written

from .log_options import (
    FormatOption,
    LogsArgument,
    MembersOption,
    Period,
    SinceOption,
    UntilOption,
    reading,
)
from .output import in_blocks, print_error, print_json, safe
from .progress import progress

_IMPLIED = (cmd.Ack, cmd.Close)  # in a transcript
_POLL_SECONDS = 0.2
_DATABASE_POLL_SECONDS = 1.0


def log(
    logs: LogsArgument,
    alias: Annotated[
        list[str] | None,
        typer.Option("--alias", metavar="ALIAS", help="Only what this session sent, got or did."),
    ] = None,
    group: Annotated[
        list[str] | None, typer.Option("--group", metavar="GROUP", help="Only mail to this group.")
    ] = None,
    thread: Annotated[
        list[str] | None,
        typer.Option("--thread", metavar="ID", help="Only the thread that this message started."),
    ] = None,
    job: Annotated[
        list[str] | None,
        typer.Option("--job", metavar="ID", help="Only this job, and the jobs that it started."),
    ] = None,
    account: Annotated[
        list[str] | None, typer.Option("--account", metavar="NAME", help="Only this account.")
    ] = None,
    conversation: Annotated[
        list[str] | None,
        typer.Option("--conversation", metavar="NAME", help="Only conversations of this name."),
    ] = None,
    status: Annotated[
        list[str] | None,
        typer.Option(
            "--status",
            metavar="STATUS",
            help="delivered, queued, pending, scheduled, held, refused, dead, dropped, "
            "or a reason.",
        ),
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing what is logged, until Ctrl-C.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Also show reads, handler starts and acks.")
    ] = False,
    config: MembersOption = None,
    format: FormatOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON Lines, with whole bodies.")
    ] = False,
) -> None:
    """Show what happened. A filter may repeat, and a line must pass every kind that is given."""
    wanted = Filter.of(alias or (), group or (), thread or (), status or (), routine=verbose)
    in_job = JobFilter.of(job or ())
    owned = OwnerFilter.of(account or (), conversation or ())
    period = Period.of(since, until)
    if follow and until is not None:
        raise BadArgument("--follow has no end and --until sets one: choose one")

    def chosen(records: Iterable[tuple[Record, int]]) -> Iterator[tuple[LogLine, int]]:
        for record, index in records:
            history = histories[index]
            if record.at >= period.until:
                break
            if history.is_transcript and not verbose and isinstance(record.command, _IMPLIED):
                continue
            is_early = record.at < period.since
            if is_early and not (job or owned):
                continue
            for line in lines_of(record, acks=verbose):
                fits = in_job.passes(line, index) & owned.passes(line, index)  # both see each line
                if fits and not is_early and wanted.passes(line):
                    yield line, index

    def print_all(records: Iterable[tuple[Record, int]]) -> int:
        count = 0
        for line, index in chosen(records) if verbose else without_twins(chosen(records)):
            count += 1
            history = histories[index]
            if history.names:
                line = as_written(line, history.names)
            if as_json:
                print_json({"log": str(history.path)} | line.to_json(), indent=None)
            else:
                when = f"{shown(line.at)}  " if history.has_times else ""
                where = f"{history.path}  " if len(histories) > 1 else ""
                print(f"{when}{safe(where)}{line}")  # a line's text is safe already
        return count

    with reading(logs, config, period, format=format) as histories:
        if names := [pair for history in histories for pair in history.names.items()]:
            aliases = [address_of(word, names) for word in alias or ()]
            wanted = Filter.of(aliases, group or (), thread or (), status or (), routine=verbose)
        for note in notes_of_all(histories):
            print_error(f"note: {note}")
        live = [_followable(history) for history in histories] if follow else []
        for index, history in enumerate(histories):
            if history.pruned and owned:
                owned.note_pruned(history.base().view, index)
            if history.pruned and period.since <= (end := history.base().view.at):
                print_error(f"note: {history.path} was pruned through {shown(end)}")
        total = sum(history.total or 0 for history in histories)
        everything = in_order(history.records() for history in histories)
        with progress(everything, total, "reading", printing=True) as records, in_blocks():
            count = print_all(records)
        if follow:
            is_local = all(isinstance(history.path, Path) for history in live)
            with suppress(KeyboardInterrupt):
                while True:
                    print_all(in_order(history.newer() for history in live))
                    time.sleep(_POLL_SECONDS if is_local else _DATABASE_POLL_SECONDS)
        elif not count:
            print_error("nothing matches")


def _followable(history: History) -> StoredHistory:
    if not isinstance(history, StoredHistory):
        raise BadArgument(f"--follow needs a runtime's own log, and {history.path} is JSON Lines")
    return history
