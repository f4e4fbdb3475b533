"""`on_message`: rules that stand in for a model. The first that matches fires."""

from collections.abc import Callable, Sequence
from typing import Any

from attrs import frozen

from callboard.actors.commands import OpenBranch, ReportConflict
from callboard.actors.errors import AskFailed, Halted, JobFailed, NotFound, RetryLater
from callboard.actors.messages import Message
from callboard.actors.outcomes import Reply
from callboard.api.session import Session, operations_of
from callboard.core.config.load import Field, Fields
from callboard.core.engine.effects import Operation
from callboard.core.operations import branches
from callboard.core.operations.approvals import ToolRequest, ask_approvals
from callboard.core.operations.session import SessionOperations

from . import arguments, charges
from .declared_names import DeclaredNames
from .message_refs import Filter, read_filter
from .state_edits import StateEdits, read_state_edits

_ENDINGS = ("retry_later", "fail", "reply")
_ACTIONS = (
    *("check", "branch", "state", "conversation", "emit", "once", "after", "charge"),
    *("approval", "execute", "relay", "send", "start", "ask", "ask_all", "catch", "conflict"),
)
_RULE_KEYS = ("match", "from", "times", *_ACTIONS, "do", *_ENDINGS)


class ScriptedFailure(Exception):
    """What `fail` raises."""


class ExecutionFailed(Exception):
    """What `execute` raises if its tools did not all run."""


@frozen(kw_only=True)
class Rule:
    filter: Filter
    times: int | None
    check: bool | str
    branch: str | None
    state: StateEdits | None
    conversation: StateEdits | None
    emits: tuple[str, ...]
    once: str
    after: float
    charge: charges.ScriptedCharge | None
    approvals: tuple[ToolRequest, ...]
    executes: tuple[dict[str, Any], ...]
    relay: bool
    sends: tuple[tuple[dict[str, Any], Filter | None], ...]  # each with what it replies to
    starts: tuple[tuple[dict[str, Any], bool], ...]  # each with whether to wait for its result
    asks: tuple[dict[str, Any], ...]
    ask_alls: tuple[dict[str, Any], ...]
    catch: bool
    conflict: str | None
    parts: tuple["Rule", ...]
    retry_later: float | None
    fail: str | None
    reply: Reply | None


def read_rule(node: Field, names: DeclaredNames, keys: tuple[str, ...] = _RULE_KEYS) -> Rule:
    fields = node.fields(*keys)

    def calls(key: str, *options: str) -> list[Fields]:
        return [each.fields(*options, required=("to", "body")) for each in fields[key].items()]

    fail = read_failure(fields["fail"])
    if fail is not None and "reply" in fields:
        node.problem("a handler that fails cannot reply: keep one, or use two rules with `times`")
    elif "retry_later" in fields and (fail is not None or "reply" in fields):
        node.problem("`retry_later` ends the handler: give it a rule of its own, with `times`")
    if "once" in fields and not ("after" in fields or "charge" in fields):
        fields["once"].problem("`once` keeps `after` and `charge` from being repeated: add one")
    charge = fields["charge"].fields(*charges.CHARGE_KEYS)
    return Rule(
        filter=read_filter(fields["match"], fields["from"], names),
        times=fields["times"].integer(least=1) if "times" in fields else None,
        check=charges.read_check(fields["check"]),
        branch=fields["branch"].text() if "branch" in fields else None,
        state=read_state_edits(fields["state"]) if "state" in fields else None,
        conversation=read_state_edits(fields["conversation"]) if "conversation" in fields else None,
        emits=tuple(each.text() for each in fields["emit"].items()),
        once=fields["once"].name(),
        after=arguments.read_seconds(fields["after"]),
        charge=charges.read_charge(charge) if "charge" in fields else None,
        approvals=tuple(map(_read_approval, fields["approval"].items())),
        executes=tuple(
            arguments.read_execute(each.fields("args", required=("refs",)))
            for each in fields["execute"].items()
        ),
        relay=fields["relay"].flag(),
        sends=tuple(
            (arguments.read_send(each), _read_reply_to(each["reply_to"], names))
            for each in calls("send", *arguments.SEND_OPTIONS, "reply_to")
        ),
        starts=tuple(
            (arguments.read_send(each), each["wait"].flag())
            for each in calls("start", *arguments.START_OPTIONS, "wait")
        ),
        asks=tuple(map(arguments.read_send, calls("ask", *arguments.ASK_OPTIONS))),
        ask_alls=tuple(map(arguments.read_ask_all, calls("ask_all", *arguments.ASK_ALL_OPTIONS))),
        catch=fields["catch"].flag(),
        conflict=fields["conflict"].text() if "conflict" in fields else None,
        parts=tuple(read_rule(each, names, _ACTIONS) for each in fields["do"].items()),
        retry_later=arguments.read_seconds_or_none(fields["retry_later"]),
        fail=fail,
        reply=_read_reply(fields["reply"]) if "reply" in fields else None,
    )


def _read_approval(node: Field) -> ToolRequest:
    fields = node.fields("arguments", required=("tool",))
    given = fields["arguments"]
    return ToolRequest(fields["tool"].text(), given.json() if given.present else {})


def _read_reply_to(node: Field, names: DeclaredNames) -> Filter | None:
    fields = node.fields("match", "from")
    return read_filter(fields["match"], fields["from"], names) if node.present else None


def _read_reply(node: Field) -> Reply:
    if not node.is_mapping:
        return Reply(node.text())
    fields = node.fields("data", "final", required=("body",))
    return Reply(fields["body"].text(), fields["data"].json(), fields["final"].flag(True))


def read_failure(node: Field) -> str | None:
    """`true`, `false`, or the words of the exception."""
    if not node.present:
        return None
    value = node.json()
    if isinstance(value, bool):
        return "" if value else None
    return node.text()


def handler_of(
    rules: list[Rule],
) -> Callable[[Session, Message], Operation[Reply | None]]:
    """Each handler counts `times` afresh. Mail that no rule matches is just acknowledged."""
    fired = [0] * len(rules)
    # A message that comes back after a halt or a state conflict gets the same rule, uncounted.
    resumable: dict[str, Rule] = {}
    handled: list[Message] = []

    def first_match(message: Message) -> Rule | None:
        for index, rule in enumerate(rules):
            if fired[index] != rule.times and rule.filter.matches(message):
                fired[index] += 1
                return rule
        return None

    def handle(session: Session, message: Message) -> Operation[Reply | None]:
        handled.append(message)
        rule = resumable.pop(message.id, None) or first_match(message)
        if rule is None:
            return None
        try:
            yield from _fire(rule, operations_of(session), message, handled)
        except Halted:
            resumable[message.id] = rule
            raise
        if any(each.state or each.conversation for each in (rule, *rule.parts)):
            resumable[message.id] = rule
        return rule.reply

    return handle


def _fire(
    rule: Rule, session: SessionOperations, message: Message, handled: Sequence[Message]
) -> Operation[None]:
    for part in (rule, *rule.parts):
        try:
            yield from _act(part, session, message, handled)
        except (AskFailed, ExecutionFailed, JobFailed, TimeoutError):
            if not (part.catch or rule.catch):
                raise
    if rule.retry_later is not None:
        raise RetryLater(rule.retry_later)
    if rule.fail is not None:
        raise ScriptedFailure(rule.fail)


def _act(
    rule: Rule, session: SessionOperations, message: Message, handled: Sequence[Message]
) -> Operation[None]:
    if rule.check:
        yield from charges.check(session, rule.check)
    if rule.branch and message.job:
        yield from branches.execute(session, OpenBranch(session.alias, message.job, rule.branch))
    if rule.state:
        rule.state.apply(session.state())
    if rule.conversation:
        rule.conversation.apply(session.conversation())
    for text in rule.emits:
        yield from session.emit(text)
    if rule.once:
        yield from session.once(rule.once, lambda: _call_model(rule, session, message))
    else:
        yield from _call_model(rule, session, message)
    if rule.approvals:
        yield from ask_approvals(session, rule.approvals)
    for call in rule.executes:
        if not (execution := (yield from session.execute(**call))).done:
            raise ExecutionFailed(execution.error)
    if rule.relay:
        yield from session.relay(message)
    for send, question in rule.sends:
        reply_to = _first_that_fits(question, [message, *reversed(handled)]) if question else None
        yield from session.send(**send, reply_to=reply_to)
    awaited = []
    for start, waits in rule.starts:
        job = yield from session.start(**start)
        if waits:
            awaited.append(job)
    for job in awaited:
        yield from job.result()
    for ask in rule.asks:
        yield from session.ask(**ask)
    for ask in rule.ask_alls:
        yield from session.ask_all(**ask)
    if rule.conflict is not None:
        report = ReportConflict(session.alias, message.id, rule.conflict)
        yield from branches.execute(session, report)


def _first_that_fits(wanted: Filter, messages: Sequence[Message]) -> Message:
    if found := next(filter(wanted.matches, messages), None):
        return found
    raise NotFound("`reply_to` fits no message that this session has handled")


def _call_model(rule: Rule, session: SessionOperations, message: Message) -> Operation[None]:
    if rule.after:
        yield from session.engine.sleep(rule.after)
    if rule.charge:
        yield from rule.charge.make(session, message)
