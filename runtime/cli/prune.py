"""`callboard prune`: drop old history, and keep the state that it led to."""

from typing import Annotated

import typer

from callboard.actors.errors import LogError
from callboard.core.base.times import parse_time, shown
from callboard.core.log import pruning
from callboard.core.log.sqlite_file import NotADatabase
from callboard.core.log.store import Reader, open_for_upkeep
from callboard.core.log.tables import HasWriter
from callboard.history.describe import counted

from .log_options import TIME_HELP
from .output import JsonFlag, print_json, print_line


def prune(
    log: Annotated[
        str, typer.Argument(metavar="LOG", help="A log, whether or not its board is running.")
    ],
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
    store, is_alone = (Reader(log), False) if dry_run else _open(log)
    with store:
        size, (pruned, last) = store.tables.size(), store.span()
        if dry_run:
            dropped = pruning.last_before(store, cutoff) - pruned
        elif (dropped := pruning.prune(store, cutoff)) and is_alone:
            store.tables.compact()
        log, size_after = str(store.location), store.tables.size()
    kept = max(0, last - pruned - dropped)
    if as_json:
        facts = {"before": cutoff, "dropped": dropped, "kept": kept, "dry_run": dry_run}
        print_json(facts | {"bytes": {"before": size, "after": size_after}})
    elif not dropped:
        print_line(f"{log} has nothing from before {shown(cutoff)}.")
    else:
        what = f"{counted(dropped, 'command')} from before {shown(cutoff)}"
        if dry_run:
            print_line(f"Would drop {what} and keep {kept}.")
        elif is_alone:
            print_line(f"Dropped {what} and kept {kept}: {size:,} bytes are now {size_after:,}.")
        else:
            print_line(f"Dropped {what} and kept {kept}. The running board will reuse their space.")


def _open(log: str) -> tuple[Reader, bool]:
    """With whether no runtime has it open."""
    try:
        return open_for_upkeep(log, alone=True), True
    except HasWriter:
        return open_for_upkeep(log, alone=False), False
