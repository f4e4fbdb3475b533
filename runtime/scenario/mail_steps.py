"""Steps that send, read and settle mail."""

from functools import partial

from ..files.document import Node
from ..host.steps import Steps
from ..transcript import counted
from . import facts
from .cast import Cast
from .expectations import MESSAGES, OUTCOME, REPLY
from .operations import fields_of, operation
from .references import read_reference
from .rules import CHARGE_KEYS, SEND_OPTIONS, read_charge, read_seconds, read_send
from .stage import Action, Facts, Stage


@operation("send", OUTCOME, gives_message=True)
def _send(node: Node, cast: Cast) -> Action:
    fields = node.fields("reply_to", *SEND_OPTIONS, required=("from", "to", "body"))
    alias, arguments = cast.actor(fields["from"]), read_send(fields)
    cause = read_reference(fields["reply_to"], cast) if "reply_to" in fields else None

    def send(stage: Stage) -> Steps[Facts]:
        reply_to = cause.heard_by(stage, alias) if cause else None
        outcome = yield from stage.session(alias).send(**arguments, reply_to=reply_to)
        if outcome.repeated:
            stage.note("repeat", f"{alias} repeats the key of {outcome.id}: nothing is sent", alias)
        return facts.of_outcome(outcome)

    return send


@operation("ask", REPLY, gives_message=True)
def _ask(node: Node, cast: Cast) -> Action:
    fields = node.fields("data", "timeout", "new_thread", "key", required=("from", "to", "body"))
    alias, arguments = cast.actor(fields["from"]), read_send(fields)
    if (timeout := fields["timeout"]).present:
        arguments["timeout"] = None if timeout.is_null else read_seconds(timeout)

    def ask(stage: Stage) -> Steps[Facts]:
        reply = yield from stage.session(alias).ask(**arguments)
        return {"id": reply.id, "reply": facts.of_message(reply)}

    return ask


@operation("relay", OUTCOME, gives_message=True)
def _relay(node: Node, cast: Cast) -> Action:
    fields = fields_of(node, "from", "message")
    alias, reference = cast.actor(fields["from"]), read_reference(fields["message"], cast)

    def relay(stage: Stage) -> Steps[Facts]:
        id = reference.heard_by(stage, alias)
        # Only the message itself can be relayed once it is acknowledged.
        message = next((each for each in reversed(stage.heard[alias]) if each.id == id), id)
        return facts.of_outcome((yield from stage.session(alias).relay(message)))

    return relay


@operation("inbox", MESSAGES)
def _inbox(node: Node, cast: Cast) -> Action:
    fields = fields_of(node, "alias", "wait", "limit")
    alias, wait = cast.actor(fields["alias"]), read_seconds(fields["wait"])
    limit = fields["limit"].integer(least=1) or None

    def inbox(stage: Stage) -> Steps[Facts]:
        messages = yield from stage.session(alias).inbox(wait, limit)
        stage.note("inbox", f"{alias} finds {counted(len(messages), 'message')}", alias)
        return {"messages": facts.of_messages(messages)}

    return inbox


@operation("ack")
def _ack(node: Node, cast: Cast) -> Action:
    fields = fields_of(node, "alias", "message")
    alias = cast.actor(fields["alias"])
    references = [read_reference(each, cast) for each in fields["message"].items()]

    def ack(stage: Stage) -> Steps[Facts]:
        waiting = yield from stage.session(alias).inbox()
        ids = [each.among(stage, waiting, f"waiting mail for {alias}") for each in references]
        yield from stage.session(alias).ack(*(ids if "message" in fields else waiting))
        return {}

    return ack


@operation("charge")
def _charge(node: Node, cast: Cast) -> Action:
    fields = fields_of(node, "alias", *CHARGE_KEYS, "message")
    alias, amounts = cast.actor(fields["alias"]), read_charge(fields)
    cause = read_reference(fields["message"], cast) if "message" in fields else None

    def charge(stage: Stage) -> Steps[Facts]:
        message = cause.heard_by(stage, alias) if cause else None
        yield from stage.session(alias).charge(**amounts, message=message)
        return {}

    return charge


def _operator_step(verb: str, node: Node, cast: Cast) -> Action:
    fields = fields_of(node, "alias", "message")
    alias, reference = cast.actor(fields["alias"]), read_reference(fields["message"], cast)
    kind = "dead letter" if verb == "retry" else "held mail"

    def decide(stage: Stage) -> Steps[Facts]:
        board = stage.board
        listing = yield from (board.dead_letters() if verb == "retry" else board.held())
        mail = [item.message for item in listing if item.alias == alias]
        id = reference.among(stage, mail, f"{kind} for {alias}")
        outcome = yield from getattr(board, verb)(id, alias)
        return facts.of_outcome(outcome) if outcome else {}

    return decide


operation("release", OUTCOME, gives_message=True)(partial(_operator_step, "release"))
operation("retry", OUTCOME, gives_message=True)(partial(_operator_step, "retry"))
operation("reject")(partial(_operator_step, "reject"))
