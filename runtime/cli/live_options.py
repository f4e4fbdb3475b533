"""What the commands for a live board share: finding it, and showing its answers."""

import json
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .output import FAILED, print_error, print_json, print_line

if TYPE_CHECKING:
    from callboard.server.project.client import Client

LOG_HELP = "Read this log or export, and not the running server."

HomeOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER",
        help="The state folder. Default: CALLBOARD_HOME, else the nearest .callboard.",
    ),
]
KeepOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Use this step's result, although the code has changed."),
]
RedoOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Run this finished step again.")
]


def operator_client(home: Path | None, wait: float = 0) -> "AbstractContextManager[Client]":
    from callboard.server.project.client import for_command

    return for_command(home, seconds=wait + 600)


def print_outcome(answer: dict[str, Any], as_json: bool, otherwise: str = "") -> None:
    if as_json:
        print_json(answer)
    else:
        print_line(f"{answer['id']} {answer['text']}" if "text" in answer else otherwise)
        if "note" in answer:
            print_error(answer["note"])
    if not answer["ok"]:
        raise typer.Exit(FAILED)


def job_state(job: dict[str, Any]) -> str:
    reason = job["reason"] not in (None, job["state"]) and job["reason"]
    return f"{job['state']} ({reason})" if reason else str(job["state"])


def print_message(message: dict[str, Any], remark: str = "") -> None:
    """Its text is indented, so that it cannot pass for another message's heading."""
    at = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(message["at"]))
    heading = f"{message['id']}  {at}  {message['sender']} -> {message['to']}"
    if message["origin"] != message["sender"]:
        heading += f"  written by {message['origin']}"
    if message["reply_to"]:
        heading += f"  re {message['reply_to']}"
    if message["job"]:
        heading += f"  job {message['job']}"
    if message["pin"]:
        heading += f"  pin {message['pin']}"
    print_line(heading + remark, style="bold")
    for line in message["body"].splitlines():
        print_line(f"    {line}")
    if message["data"] is not None:
        print_line(f"  data: {json.dumps(message['data'], ensure_ascii=False)}")
