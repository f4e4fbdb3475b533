"""Steps that send, read and settle mail."""

from functools import partial

from callboard.core.config.load import Field
from callboard.core.engine.effects import Operation
from callboard.history.describe import counted

from .. import actual_values
from ..arguments import (
    ASK_ALL_OPTIONS,
    ASK_OPTIONS,
    SEND_OPTIONS,
    STEP_CHOICES,
    read_ask_all,
    read_seconds,
    read_send,
)
from ..charges import CHARGE_KEYS, read_charge
from ..declared_names import DeclaredNames
from ..expectations import ANSWERS, MESSAGES, OUTCOME, REPLY
from ..message_refs import read_reference
from ..run_state import Action, ActualValues, RunState
from .registry import StepTable, fields_of

steps = StepTable()


@steps("send", OUTCOME, gives_message=True)
def _send(node: Field, names: DeclaredNames) -> Action:
    fields = node.fields("reply_to", *SEND_OPTIONS, "force", required=("from", "to", "body"))
    alias, arguments = names.actor(fields["from"]), read_send(fields)
    cause = read_reference(fields["reply_to"], names) if "reply_to" in fields else None

    def send(run: RunState) -> Operation[ActualValues]:
        reply_to = cause.heard_by(run, alias) if cause else None
        outcome = yield from run.session(alias).send(**arguments, reply_to=reply_to)
        if outcome.repeated:
            run.note("repeat", f"{alias} repeats the key of {outcome.id}: nothing is sent", alias)
        return actual_values.of_outcome(outcome)

    return send


@steps("ask", REPLY, gives_message=True)
def _ask(node: Field, names: DeclaredNames) -> Action:
    fields = node.fields(*ASK_OPTIONS, required=("from", "to", "body"))
    alias, arguments = names.actor(fields["from"]), read_send(fields)

    def ask(run: RunState) -> Operation[ActualValues]:
        reply = yield from run.session(alias).ask(**arguments)
        return {"id": reply.id, "reply": actual_values.of_message(reply)}

    return ask


@steps("ask_all", ANSWERS)
def _ask_all(node: Field, names: DeclaredNames) -> Action:
    fields = node.fields(*ASK_ALL_OPTIONS, required=("from", "to", "body"))
    alias, arguments = names.actor(fields["from"]), read_ask_all(fields)

    def ask_all(run: RunState) -> Operation[ActualValues]:
        return actual_values.of_answers((yield from run.session(alias).ask_all(**arguments)))

    return ask_all


@steps("relay", OUTCOME, gives_message=True)
def _relay(node: Field, names: DeclaredNames) -> Action:
    fields = fields_of(node, "from", "message")
    alias, reference = names.actor(fields["from"]), read_reference(fields["message"], names)

    def relay(run: RunState) -> Operation[ActualValues]:
        id = reference.heard_by(run, alias)
        # Only the message itself can be relayed once it is acknowledged.
        message = next((each for each in reversed(run.heard[alias]) if each.id == id), id)
        return actual_values.of_outcome((yield from run.session(alias).relay(message)))

    return relay


@steps("inbox", MESSAGES)
def _inbox(node: Field, names: DeclaredNames) -> Action:
    fields = fields_of(node, "alias", "wait", "limit")
    alias, wait = names.actor(fields["alias"]), read_seconds(fields["wait"])
    limit = fields["limit"].integer(least=1) or None

    def inbox(run: RunState) -> Operation[ActualValues]:
        messages = yield from run.session(alias).inbox(wait, limit)
        run.note("inbox", f"{alias} finds {counted(len(messages), 'message')}", alias)
        return {"messages": actual_values.of_messages(messages)}

    return inbox


@steps("ack")
def _ack(node: Field, names: DeclaredNames) -> Action:
    fields = fields_of(node, "alias", "message")
    alias = names.actor(fields["alias"])
    references = [read_reference(each, names) for each in fields["message"].items()]

    def ack(run: RunState) -> Operation[None]:
        waiting = yield from run.session(alias).inbox()
        ids = [each.among(run, waiting, f"waiting mail for {alias}") for each in references]
        yield from run.session(alias).ack(*(ids if "message" in fields else waiting))

    return ack


@steps("charge")
def _charge(node: Field, names: DeclaredNames) -> Action:
    fields = fields_of(node, "alias", *CHARGE_KEYS, "message")
    alias, scripted = names.actor(fields["alias"]), read_charge(fields)
    cause = read_reference(fields["message"], names) if "message" in fields else None

    def charge(run: RunState) -> Operation[None]:
        message = cause.heard_by(run, alias) if cause else None
        yield from scripted.make(run.session(alias), message)

    return charge


def _operator_step(verb: str, node: Field, names: DeclaredNames) -> Action:
    kind, options = ("dead letter", STEP_CHOICES) if verb == "retry" else ("held mail", ())
    fields = fields_of(node, "alias", "message", *options)
    alias, reference = names.actor(fields["alias"]), read_reference(fields["message"], names)
    arguments = read_send(fields)

    def decide(run: RunState) -> Operation[ActualValues]:
        board = run.board
        listing = yield from (board.dead_letters() if verb == "retry" else board.held())
        mail = [item.message for item in listing if item.alias == alias]
        id = reference.among(run, mail, f"{kind} for {alias}")
        outcome = yield from getattr(board, verb)(id, alias, **arguments)
        return actual_values.of_outcome(outcome) if outcome else {}

    return decide


steps("release", OUTCOME, gives_message=True)(partial(_operator_step, "release"))
steps("retry", OUTCOME, gives_message=True)(partial(_operator_step, "retry"))
steps("reject")(partial(_operator_step, "reject"))
