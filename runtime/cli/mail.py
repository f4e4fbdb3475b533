"""`callboard send` and `inbox`: the operator's own mail."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from callboard.actors.errors import BadArgument
from callboard.actors.messages import Mode
from callboard.actors.plain_json import Json

from .live_options import HomeOption, operator_client, print_message, print_outcome
from .output import FAILED, JsonFlag, print_error, print_json, print_line

if TYPE_CHECKING:
    from callboard.server.project.client import Client

MessageArgument = Annotated[
    str, typer.Argument(metavar="MESSAGE", help="The text, or - to read standard input.")
]


def send(
    to: Annotated[
        str, typer.Argument(metavar="TO", help="An alias, or a group in quotes: '#backend'.")
    ],
    message: MessageArgument,
    mode: Annotated[
        Mode, Option(case_sensitive=False, help="steer jumps the queue; context wakes nobody.")
    ] = Mode.FOLLOWUP,
    reply_to: Annotated[str | None, Option(metavar="ID", help="The message this answers.")] = None,
    key: Annotated[str | None, Option(help="Sending again with this key sends nothing.")] = None,
    delay: Annotated[
        float | None, Option(metavar="SECONDS", help="Send it after this long.")
    ] = None,
    expires: Annotated[
        float | None, Option(metavar="SECONDS", help="Drop it if it is unread for this long.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Skip budgets, thread limits and inbound policies.")
    ] = False,
    pin: Annotated[
        str | None,
        Option(metavar="NAME", help="Keep it for the group under this name. Blank text unpins."),
    ] = None,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Send as the operator. Exits 1 unless every recipient has it, or it is scheduled."""
    body = body_of(message)
    with operator_client(home) as client:
        fields = {"to": to, "body": body, "mode": mode, "reply_to": reply_to, "key": key}
        options = {"delay": delay, "expires": expires, "force": force or None, "pin": pin}
        given = {name: value for name, value in options.items() if value is not None}
        outcome = _reply(client, fields | given) if reply_to else _send(client, fields | given)
    if "text" in outcome or as_json:
        print_outcome(outcome, as_json)
    else:
        print_error(f"{outcome['detail']} To send it as a new message, leave out --reply-to.")
        raise typer.Exit(FAILED)


def _send(client: "Client", fields: Json) -> Json:
    outcome: Json = client.post("/api/send", fields)
    return outcome


def _reply(client: "Client", fields: Json) -> Json:
    """A late answer to a question is not sent. Other mail may have any number of replies."""
    from callboard.server.project.client import ServerRefused

    id, outcome = fields["reply_to"], _send(client, fields | {"only_if": "waiting"})
    if outcome.get("reason") != "not_waiting":
        return outcome
    with suppress(ServerRefused):  # the board knows no end of such a question
        if (ending := client.get("/api/console/answer", {"id": id}))["is_final"]:
            if (answer := ending["answer"]) is not None:
                outcome["detail"] = f"Already answered: {id} got {answer!r}. Yours was not sent."
            return outcome
    return _send(client, fields | {"only_if": "not_stopped"})


def body_of(message: str) -> str:
    if message != "-":
        return message
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadArgument(f"standard input is not UTF-8 ({error}): convert it first") from None


def inbox(
    wait: Annotated[
        float, Option(metavar="SECONDS", min=0, max=1e9, help="Wait this long for mail.")
    ] = 0,
    ack: Annotated[
        bool, Option("--ack", help="Remove the mail once it is shown, but for a model's questions.")
    ] = False,
    decline: Annotated[
        list[str] | None,
        Option(metavar="ID", help="First tell the model that asked this to go on with no answer."),
    ] = None,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the operator's mail. It stays until --ack removes it."""
    deadline = time.monotonic() + wait
    with operator_client(home, wait) as client:
        if decline:
            client.post("/api/inbox/ack", {"ids": decline, "decline": True})
        answer = client.get("/api/inbox", {"wait": wait})
        while not _wakes(answer["messages"]) and (left := deadline - time.monotonic()) > 0:
            answer = client.get("/api/inbox", {"wait": left})
        messages = answer["messages"]
        if as_json:
            print_json(answer)
        elif messages:
            for message in messages:
                if message["id"] in answer["questions"]:
                    _print_question(message)
                else:
                    print_message(message)
        else:
            print_line("No mail.")
        if ack and messages:
            ids = [message["id"] for message in messages]
            if kept := client.post("/api/inbox/ack", {"ids": ids}).get("kept"):
                print_error(f"Kept until you answer or decline: {', '.join(kept)}")


def _print_question(message: dict[str, Any]) -> None:
    print_message(message, "  waits for your answer")
    print_line(f"  To answer: callboard send {message['sender']} TEXT --reply-to {message['id']}")
    if message["question"]:
        print_line(f"  To give no answer: callboard inbox --decline {message['id']}")


def _wakes(messages: list[dict[str, Any]]) -> bool:
    return any(message["mode"] != Mode.CONTEXT for message in messages)
