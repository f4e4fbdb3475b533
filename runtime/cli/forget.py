"""`callboard forget`: erase an account, a conversation or a job."""

from typing import Annotated, Any

import typer

from callboard.actors.errors import LogError
from callboard.history.describe import counted

from .live_options import HomeOption
from .output import FAILED, JsonFlag, print_json, print_line


def forget(
    log: Annotated[
        str | None,
        typer.Argument(metavar="[LOG]", help="A log. Default: the running server's board."),
    ] = None,
    account: Annotated[str | None, typer.Option(metavar="NAME", help="All of this one's.")] = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this one's. Give its account too.")
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="It and its children.")] = None,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Cancel jobs, and erase their texts for good. Counts and costs stay."""
    from callboard.server.project.boards import open_board

    names = {"account": account, "conversation": conversation, "job": job}
    if log is None:
        with open_board(home) as board:
            count = board.call("forget", **names)["result"]
    else:
        count = _forget_in(log, names)
    if as_json:
        print_json({"ok": count > 0, "result": count})
    elif count:
        print_line(f"Forgot {counted(count, 'job')}.")
    else:
        print_line(
            "No job of theirs is listed, so check the name. Any other text of theirs is gone."
        )
    if not count:  # a script must not take a slip of typing for an erasure
        raise typer.Exit(FAILED)


def _forget_in(log: str, names: dict[str, Any]) -> int:
    from callboard.api.assemble import open_runtime
    from callboard.api.session import Session
    from callboard.core.engine.drivers.threads import ThreadDriver, drive
    from callboard.core.engine.timers import Timers
    from callboard.core.log.store import Reader
    from callboard.core.log.tables import HasWriter

    Reader(log).close()  # a runtime would create a missing or empty log
    try:
        driver, sessions = ThreadDriver(1, timers := Timers(None)), (Session, Session)
        board = open_runtime(None, driver, timers, sessions, log=log, runs_schedules=False)
    except HasWriter:
        raise LogError(
            f"{log} is open in a runtime, which has those texts in memory too. Call board.forget "
            "there, or leave out the log if that is `callboard serve` or `up`."
        ) from None
    try:
        return drive(board.forget(**names))
    finally:
        drive(board.close())
