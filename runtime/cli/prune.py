"""`callboard prune`: drop old history, and keep the state that it led to."""

from bisect import bisect_left
from typing import Annotated

import typer

from callboard.actors.errors import LogError
from callboard.core.base.times import parse_time, shown
from callboard.core.log.sqlite_file import NotADatabase
from callboard.core.log.store import Reader, Writer
from callboard.history.describe import counted

from .log_options import TIME_HELP
from .output import JsonFlag, print_json, print_line


def prune(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A log that no runtime has open.")],
    before: Annotated[
        str, typer.Option("--before", metavar="TIME", help=f"Drop all before this: {TIME_HELP}.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would go, and change nothing.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Drop old history. Sessions, waiting mail, budgets and all-time totals stay."""
    cutoff = parse_time("--before", before)
    try:
        # A writer would create a missing or empty file, so a reader looks first.
        Reader(log).close()
    except NotADatabase as error:
        raise LogError(f"{error}. Only a runtime's own log can be pruned.") from None
    with Reader(log) if dry_run else Writer(log) as store:
        size = store.tables.size()
        pruned, last = store.span()
        numbers = range(pruned + 1, last + 1)
        dropped = bisect_left(numbers, cutoff, key=lambda n: next(store.records(n - 1, n)).at)
        if isinstance(store, Writer):
            store.drop_through(pruned + dropped)
        log, size_after = str(store.location), store.tables.size()
    kept = len(numbers) - dropped
    if as_json:
        facts = {"before": cutoff, "dropped": dropped, "kept": kept, "dry_run": dry_run}
        print_json(facts | {"bytes": {"before": size, "after": size_after}})
    elif not dropped:
        print_line(f"{log} has nothing from before {shown(cutoff)}.")
    else:
        what = f"{counted(dropped, 'command')} from before {shown(cutoff)}"
        if dry_run:
            print_line(f"Would drop {what} and keep {kept}.")
        else:
            print_line(f"Dropped {what} and kept {kept}: {size:,} bytes are now {size_after:,}.")
