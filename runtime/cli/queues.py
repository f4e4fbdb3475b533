"""`callboard held` and `dead`: mail that waits for the operator's decision."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from callboard.actors.errors import BadArgument, NotFound
from callboard.actors.names import listed

from .live_options import LOG_HELP, HomeOption, KeepOption, RedoOption, print_message, print_outcome
from .output import JsonFlag, print_json, print_line

_Id = Annotated[str | None, typer.Argument(metavar="[ID]", help="The message's id.")]
_Alias = Annotated[
    str | None, typer.Argument(metavar="[ALIAS]", help="Its recipient, if it has several.")
]
_Log = Annotated[str | None, typer.Option("--log", metavar="LOG", help=LOG_HELP)]
_NOUNS = {"held": "held mail", "dead": "dead letters"}


class HeldAction(StrEnum):
    LIST = "list"
    RELEASE = "release"
    REJECT = "reject"


class DeadAction(StrEnum):
    LIST = "list"
    RETRY = "retry"


def held(
    action: Annotated[HeldAction, typer.Argument(metavar="[list|release|reject]")] = (
        HeldAction.LIST
    ),
    id: _Id = None,
    alias: _Alias = None,
    log: _Log = None,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List held mail, or release or reject a message."""
    _act("held", action, id, alias, log, home, as_json)


def dead(
    action: Annotated[DeadAction, typer.Argument(metavar="[list|retry]")] = DeadAction.LIST,
    id: _Id = None,
    alias: _Alias = None,
    keep: KeepOption = None,
    redo: RedoOption = None,
    log: _Log = None,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List dead letters, or put one back in its mailbox. Its job goes on with it."""
    if (keep or redo) and action is DeadAction.LIST:
        raise BadArgument("--keep and --redo go with: callboard dead retry ID [ALIAS]")
    _act("dead", action, id, alias, log, home, as_json, keep=keep, redo=redo)


def _act(
    queue: str,
    action: str,
    id: str | None,
    alias: str | None,
    log: str | None,
    home: Path | None,
    as_json: bool,
    **options: list[str] | None,
) -> None:
    from callboard.server.project.boards import open_board

    if (id is None) != (action == "list"):
        usage = "list" if action == "list" else f"{action} ID [ALIAS]"
        raise BadArgument(f"the form is: callboard {queue} {usage}")
    with open_board(home, log) as board:
        if id is None:
            _print_queue(queue, board.call(queue), as_json)
            return
        alias = alias or _only_recipient(queue, board.call(queue)[queue], id)
        answer = board.call(f"{queue}/{action}", id=id, alias=alias, **options)
    print_outcome(answer, as_json, f"rejected for {alias}")


def _only_recipient(queue: str, items: list[dict[str, Any]], id: str) -> str:
    aliases: list[str] = [item["alias"] for item in items if item["id"] == id]
    if not aliases:
        raise NotFound(f"{id!r} is not among the {_NOUNS[queue]}: see `callboard {queue}`")
    if len(aliases) > 1:
        raise BadArgument(f"{id} has several recipients: put one after it ({listed(aliases)})")
    return aliases[0]


def _print_queue(queue: str, answer: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    if not answer[queue]:
        print_line(f"No {_NOUNS[queue]}.")
    for item in answer[queue]:
        why = f" ({item['reason']}: {item['detail']})" if "reason" in item else ""
        print_message(item["message"], f"  for {item['alias']}{why}")
