"""`callboard copy`: move a board from its SQLite file to PostgreSQL."""

from pathlib import Path
from typing import Annotated

import typer

from callboard.actors.errors import BadArgument
from callboard.core.log.copying import copy_log
from callboard.core.log.location import Database, location_of
from callboard.history.describe import counted

from .output import JsonFlag, print_json, print_line


def copy(
    log: Annotated[
        str, typer.Argument(metavar="FROM", help="A log's file that no runtime has open.")
    ],
    url: Annotated[
        str, typer.Argument(metavar="URL", help="A postgresql:// URL that has no log yet.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Copy a log into PostgreSQL, where its jobs can go on. The file is not changed."""
    file, database = location_of(log), location_of(url)
    if not (isinstance(file, Path) and isinstance(database, Database)):
        raise BadArgument(
            "the form is: callboard copy FILE postgresql://USER@HOST/DATABASE. To copy a log out "
            "of PostgreSQL, use `callboard export` or pg_dump."
        )
    pruned, last = copy_log(file, database)
    if as_json:
        print_json({"log": str(database), "copied": last - pruned, "pruned": pruned})
    else:
        print_line(f"Copied {counted(last - pruned, 'command')} to {database}.")
        print_line(f"Open only that from now on: a runtime on {file} would do the same work again.")
