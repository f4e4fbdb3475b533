"""Records as lines that a person can read. Each record is described on its own."""

import json
from collections.abc import Iterator
from typing import Any

from attrs import asdict, field, fields_dict, frozen

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.dispatcher import TypeRegistry
from callboard.actors.jobs import JobState, JobTerms
from callboard.actors.messages import CALLBOARD, OPERATOR, Mode, Status
from callboard.actors.names import listed
from callboard.actors.outcomes import Delivery, Outcome
from callboard.core.base.terminal import safe
from callboard.core.base.times import shown

__all__ = ["LogLine", "counted", "is_between_nodes", "lines_of", "quoted"]

_MOST_QUOTED = 100
_NO_OUTCOME = "nobody is left to pass it to"

_DELIVERY_FIELDS = tuple(fields_dict(Delivery))

_describers = TypeRegistry()


@frozen(kw_only=True)
class LogLine:
    """One line. `text` cuts a long body short, and `facts` has it whole.

    `aliases`, `thread`, `group` and `job` are there to filter by. A `routine` line, such as a read
    or an ack, is one that most readers would skip. `n` is `None` for what no command recorded.
    """

    n: int | None
    at: float
    kind: str
    alias: str
    text: str = field(converter=safe)
    aliases: tuple[str, ...] = ()
    id: str | None = None
    thread: str | None = None
    group: str | None = None
    job: str | None = None
    turns: int = 0
    routine: bool = False
    facts: dict[str, Any] = field(factory=dict)

    def __str__(self) -> str:
        return self.text

    def to_json(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in _JSON_FIELDS}
        return own | {"aliases": list(self.aliases)} | self.facts


_JSON_FIELDS = ("n", "at", "kind", "alias", "id", "thread", "group", "job", "turns", "text")


def lines_of(record: Record, *, acks: bool = True) -> Iterator[LogLine]:
    """A send and all its verdicts make one line. Bookkeeping, such as a used key, makes none.

    Most lines are `acks`, so a reader that skips routine lines is quicker without them.
    """
    if isinstance(relay := record.command, cmd.Relay) and not record.events:
        text = f"{relay.alias} relays {relay.id}: {_NO_OUTCOME}"
        yield LogLine(
            n=record.n,
            at=record.at,
            kind="relay",
            alias=relay.alias,
            aliases=(relay.alias,),
            id=relay.id,
            text=text,
        )
    for event in record.events:
        if not acks and type(event) is ev.Acked:
            continue
        if describe := _describers.get(type(event)):
            if line := describe(record, event):
                yield line
        elif isinstance(record.command, cmd.Retry) and isinstance(event, ev.Forwarded):
            yield _released(record, _as_retried(event))


def quoted(text: str) -> str:
    """In quotes that the text cannot close, so that it never passes for a verdict."""
    more = len(text) - _MOST_QUOTED
    start = json.dumps(text[:_MOST_QUOTED], ensure_ascii=False)
    return f"{start} (and {counted(more, 'more character')})" if more > 0 else start


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def is_between_nodes(event: ev.Settled) -> bool:
    """It settles a node's report on a job, which is addressed to the operator but is no mail."""
    return event.alias == CALLBOARD and all(each.alias == OPERATOR for each in event.deliveries)


def _line(
    record: Record,
    event: ev.Event,
    kind: str,
    text: str,
    facts: dict[str, Any] | None = None,
    others: tuple[str, ...] = (),
    **fields: Any,
) -> LogLine:
    if isinstance(event, ev.MailEvent):
        message = event.message
        others = (message.sender, *others)
        fields |= {"id": message.id, "thread": message.thread, "group": event.letter.group}
        fields["job"] = message.job
    return LogLine(
        n=record.n,
        at=event.at,
        kind=kind,
        alias=event.alias,
        aliases=tuple(dict.fromkeys((event.alias, *others))),
        text=text,
        facts=facts or {},
        **fields,
    )


def _delivery_facts(delivery: Delivery) -> dict[str, Any]:
    """`asdict` takes several times as long, and there is one for each recipient."""
    return {name: getattr(delivery, name) for name in _DELIVERY_FIELDS}


def _mail(event: ev.MailEvent) -> tuple[str, dict[str, Any]]:
    """Who wrote what to whom."""
    letter, message = event.letter, event.message
    remarks = [
        letter.ask and "ask",
        message.question and "question",
        letter.forced and "forced",
        message.late and "late",
        message.pin and f"pin {message.pin}",
        message.mode is not Mode.FOLLOWUP and str(message.mode),
        message.origin != message.sender and f"relayed from {message.origin}",
        message.reply_to and f"re {message.reply_to}",
        message.data is not None and not letter.is_notice and "with data",
    ]
    remark_text = ", ".join(remark for remark in remarks if remark)
    # A notice is callboard's own short text, and its advice comes last.
    body = json.dumps(message.body) if letter.is_notice else quoted(message.body)
    words = [message.id, message.sender, "->", message.to, remark_text and f"({remark_text})", body]
    names = ("sender", "origin", "to", "body", "data", "mode", "hops", "reply_to")
    facts = {name: getattr(message, name) for name in names}
    return " ".join(filter(None, words)), facts | ({"question": True} if message.question else {})


@_describers(ev.Sent, ev.Arrived)
def _sent(record: Record, event: ev.MailEvent) -> LogLine:
    head, facts = _mail(event)
    id = event.message.id
    verdicts = [e for e in record.events if type(e) is ev.Decided and e.message.id == id]
    deliveries = tuple(verdict.delivery for verdict in verdicts)
    for forwarded in record.events:
        if type(forwarded) is ev.Forwarded and forwarded.message.id == id:
            deliveries += tuple(Delivery(a, Status.PENDING) for a in forwarded.waybill.recipients)
    if type(event) is ev.Arrived:
        head += f" arrives from node {event.letter.node}"
    turns = sum(verdict.turns for verdict in verdicts)
    outcome = Outcome(id, event.message.to, deliveries) if deliveries else "it concerns an ask"
    if event.message.pin and not deliveries:
        outcome = "no recipients"
    if any(type(e) is ev.JobAnswered and e.message.id == id for e in record.events):
        outcome = f"answers job {event.message.job}"
        deliveries = deliveries or (Delivery(event.message.to, Status.DELIVERED),)
    text = f"{head}: {outcome} [{counted(turns, 'turn')}]"
    facts["deliveries"] = [_delivery_facts(delivery) for delivery in deliveries]
    kind = "notice" if event.letter.is_notice else "relay" if event.letter.root else "send"
    kind = "arrival" if type(event) is ev.Arrived else kind
    return _line(record, event, kind, text, facts, tuple(d.alias for d in deliveries), turns=turns)


@_describers(ev.Settled)
def _settled(record: Record, event: ev.Settled) -> LogLine | None:
    if is_between_nodes(event):
        return None
    deliveries = event.deliveries + event.instead
    text = f"{event.id} is settled for node {event.node}: {Outcome(event.id, '', deliveries)}"
    facts = {"deliveries": [_delivery_facts(delivery) for delivery in deliveries]}
    about = {"id": event.id, "thread": event.thread, "group": event.group}
    return _line(record, event, "verdict", text, facts, tuple(d.alias for d in deliveries), **about)


@_describers(ev.Learned)
def _learned(record: Record, event: ev.Learned) -> LogLine:
    state = f"{'online' if event.online else 'offline'} on node {event.node}"
    text = f"{event.alias} is {state if event.node else 'gone from its node'}"
    return _line(record, event, "learn", text, {"node": event.node}, routine=True)


@_describers(ev.Refused)
def _refused(record: Record, event: ev.Refused) -> LogLine:
    head, facts = _mail(event)
    facts |= {"reason": event.reason, "detail": event.detail}
    to = event.message.to
    if isinstance(relay := record.command, cmd.Relay) and not to:
        head = f"{event.message.id} {relay.alias} relays {relay.id}"
    text = f"{head}: refused ({event.reason}): {event.detail}"
    return _line(record, event, "refusal", text, facts, () if to[:1] in "#" else (to,))


@_describers(ev.Released, ev.Retried)
def _released(record: Record, event: ev.Verdict) -> LogLine:
    kind = "release" if isinstance(event, ev.Released) else "retry"
    message, verb = event.message, {"release": "releases", "retry": "retries"}[kind]
    outcome = Outcome(message.id, message.to, (event.delivery,))
    cost = "" if event.status is Status.REFUSED else f" [{counted(event.turns, 'turn')}]"
    text = f"operator {verb} {message.id} {quoted(message.body)}: {outcome}{cost}"
    if kind == "retry" and not _is_named(record.command, event):
        text = f"{message.id} {quoted(message.body)} is put back: {outcome}{cost}"
    facts = {"deliveries": [_delivery_facts(event.delivery)]}
    return _line(record, event, kind, text, facts, turns=event.turns)


def _is_named(command: cmd.Command, retried: ev.Verdict) -> bool:
    """The operator asked for this dead letter. Other mail goes back with its job."""
    named = command.alias, getattr(command, "id", None)
    return type(command) is cmd.Retry and named == (retried.alias, retried.message.id)


def _as_retried(forwarded: ev.Forwarded) -> ev.Retried:
    """A retry that sets out for another node has no verdict of its own in the record."""
    alias = forwarded.waybill.recipients[0]
    return ev.Retried(
        at=forwarded.at,
        alias=alias,
        letter=forwarded.letter,
        delivery=Delivery(alias, Status.PENDING),
    )


@_describers(ev.Pinned, ev.Unpinned)
def _pinned(record: Record, event: ev.MailEvent) -> LogLine:
    kind, message = "pin" if isinstance(event, ev.Pinned) else "unpin", event.message
    text = f"{event.alias} {kind}s {message.pin} in {message.to}, by {message.id}"
    return _line(record, event, kind, text, {"pin": message.pin})


@_describers(ev.Dropped)
def _dropped(record: Record, event: ev.Dropped) -> LogLine:
    text = f"{event.message.id} for {event.alias} is dropped ({event.reason})"
    return _line(record, event, "drop", text, {"reason": event.reason})


@_describers(ev.DeadLettered)
def _dead_lettered(record: Record, event: ev.DeadLettered) -> LogLine:
    text = f"{event.message.id} for {event.alias} is a dead letter ({event.reason}): {event.detail}"
    facts = {"reason": event.reason, "detail": event.detail}
    return _line(record, event, "dead_letter", text, facts)


@_describers(ev.Discarded)
def _discarded(record: Record, event: ev.Discarded) -> LogLine:
    is_sent = any(isinstance(e, ev.Deferred) and e.message.id == event.id for e in record.events)
    fate = "is sent again" if is_sent else "makes way for a newer one"
    text = f"the dead letter {event.id} for {event.alias} {fate}"
    return _line(record, event, "discard", text, id=event.id)


@_describers(ev.Configured)
def _configured(record: Record, event: ev.Configured) -> LogLine:
    config = event.config
    shapes = [
        f"#{name} is a {group.topology}" + (f" led by {group.lead}" if group.lead else "")
        for name, group in config.groups.items()
    ]
    default = config.default_topology
    rest = f"every group is a {default}" if default else "no groups"
    groups = {name: group.topology for name, group in config.groups.items()}
    facts = {"groups": groups, "default_topology": default}
    return _line(record, event, "configure", f"config: {listed(shapes or [rest])}", facts)


@_describers(ev.Joined)
def _joined(record: Record, event: ev.Joined) -> LogLine:
    card = event.card
    groups = f" {listed(f'#{name}' for name in card.groups)}" if card.groups else ""
    title = f", titled {quoted(card.title)}" if card.title else ""
    return _line(record, event, "join", f"{event.alias} joins{groups}{title}", _card(event))


@_describers(ev.Updated)
def _updated(record: Record, event: ev.Updated) -> LogLine:
    card = event.card
    values = {
        "title": quoted(card.title),
        "role": quoted(card.role),
        "skills": listed(map(quoted, card.skills)),
        "groups": listed(f"#{name}" for name in card.groups),
    }
    given = [name for name in values if getattr(record.command, name, None) is not None]
    changes = "; ".join(f"{name} to {values[name]}" for name in given) or "card"
    return _line(record, event, "update", f"{event.alias} changes its {changes}", _card(event))


def _card(event: ev.Joined | ev.Updated) -> dict[str, Any]:
    card = event.card
    return {"card": asdict(card) | {"skills": list(card.skills), "groups": list(card.groups)}}


_PLAIN: dict[type, tuple[str, str]] = {
    ev.Closed: ("close", "goes offline"),
    ev.Left: ("leave", "leaves for good"),
    ev.Paused: ("pause", "is paused: a budget is spent"),
    ev.Resumed: ("resume", "is no longer paused"),
    ev.Restarted: ("restart", "reopens its log"),
    ev.Stopped: ("stop", "stops"),
}


@_describers(*_PLAIN)
def _plain(record: Record, event: ev.Event) -> LogLine:
    kind, words = _PLAIN[type(event)]
    return _line(record, event, kind, f"{event.alias} {words}")


@_describers(ev.Navigated)
def _navigated(record: Record, event: ev.Navigated) -> LogLine:
    text = f"{event.alias} moves to {event.path}"
    return _line(record, event, "navigate", text, {"path": event.path})


@_describers(ev.Seen, ev.Acked)
def _read(record: Record, event: ev.Seen | ev.Acked) -> LogLine:
    kind = "read" if isinstance(event, ev.Seen) else "ack"
    text = f"{event.alias} {kind}s {listed(event.ids)}"
    return _line(record, event, kind, text, {"ids": list(event.ids)}, routine=True)


@_describers(ev.Started)
def _started(record: Record, event: ev.Started) -> LogLine:
    notes = f", with the notes {listed(event.notes)}" if event.notes else ""
    text = f"{event.alias} starts on {event.id}{notes}"
    facts = {"notes": list(event.notes)}
    return _line(record, event, "start", text, facts, id=event.id, routine=True)


@_describers(ev.Requeued)
def _requeued(record: Record, event: ev.Requeued) -> LogLine:
    text = f"{event.alias} will try {event.id} again: {event.detail}"
    return _line(record, event, "requeue", text, {"detail": event.detail}, id=event.id)


@_describers(ev.Charged)
def _charged(record: Record, event: ev.Charged) -> LogLine:
    model = f" on {event.model}" if event.model else ""
    text = f"{event.alias} uses {counted(event.tokens, 'token')}{model}, costing {event.cost:g}"
    facts = {"tokens": event.tokens, "cost": event.cost, "model": event.model}
    about = {"thread": event.thread, "group": event.group, "job": event.job}
    return _line(record, event, "charge", text, facts, (), **about)


@_describers(ev.Executed)
def _executed(record: Record, event: ev.Executed) -> LogLine:
    outcome = f"fails ({event.reason})" if event.failed else f"takes {event.seconds:.3g} s"
    text = f"{event.alias} runs {event.tool} at {event.path}: {outcome}"
    facts = {name: getattr(event, name) for name in ("tool", "path", "seconds", "reason", "values")}
    return _line(record, event, "execution", text, facts, thread=event.thread, job=event.job)


@_describers(ev.Noted)
def _noted(record: Record, event: ev.Noted) -> LogLine:
    text = f"{event.alias} ({event.kind}): {quoted(event.text)}"
    facts = {"activity": event.kind, "body": event.text}
    return _line(record, event, "activity", text, facts, thread=event.thread, job=event.job)


@_describers(ev.AskEnded)
def _ask_ended(record: Record, event: ev.AskEnded) -> LogLine:
    job, is_for_job, _ = event.id.partition("/")  # a wait for a job has the id JOB/ALIAS/MESSAGE
    awaited = f"job {job}" if is_for_job else f"a reply to {event.id}"
    text = f"{event.asker} stops waiting for {awaited} ({event.reason})"
    if event.stale:
        text = f"{event.asker} withdraws its question {event.id} to {event.alias}: {event.detail}"
    facts = {"asker": event.asker, "reason": event.reason, "detail": event.detail}
    return _line(record, event, "ask_ended", text, facts, (event.asker,), id=job)


@_describers(ev.ThreadLimited)
def _thread_limited(record: Record, event: ev.ThreadLimited) -> LogLine:
    text = f"{event.alias}'s thread {event.thread} is cut off ({event.reason})"
    return _line(record, event, "cut_off", text, {"reason": event.reason}, thread=event.thread)


@_describers(ev.OperatorPaused, ev.OperatorResumed)
def _operator_paused(record: Record, event: ev.Event) -> LogLine:
    verb = "pause" if isinstance(event, ev.OperatorPaused) else "resume"
    text = f"operator {verb}s {'the board' if event.alias == CALLBOARD else event.alias}"
    return _line(record, event, f"operator_{verb}", text, others=(OPERATOR,))


@_describers(ev.Deferred)
def _deferred(record: Record, event: ev.Deferred) -> LogLine:
    head, facts = _mail(event)
    if event.provisional:
        until = "provisional, kept until the work that it waits for is done"
    elif event.due is None and _goes_back(record):
        until = "put back, to be sent again"
    elif event.due is None:
        until = f"scheduled for when {event.alias} is resumed"
    else:
        until = f"scheduled for {shown(event.due)}"
    to = event.message.to
    facts |= {"due": event.due, "provisional": event.provisional}
    return _line(
        record, event, "schedule", f"{head}: {until}", facts, () if to[:1] == "#" else (to,)
    )


def _goes_back(record: Record) -> bool:
    command = record.command  # an ask or a start is never deferred, but may take up what failed
    takes_up = isinstance(command, cmd.Send) and (command.ask or command.starts)
    return takes_up or isinstance(command, cmd.Retry)


@_describers(ev.Queued)
def _queued(record: Record, event: ev.Queued) -> LogLine:
    to = event.line.partition(" ")[0]
    until = "for room" if event.until is None else f"until {shown(event.until)}"
    text = f"{event.id} from {event.alias} is due, and waits in line at {to} {until}"
    facts = {"to": to, "until": event.until}
    return _line(record, event, "wait", text, facts, () if to[:1] == "#" else (to,), id=event.id)


@_describers(ev.DeferralEnded)
def _deferral_ended(record: Record, event: ev.DeferralEnded) -> LogLine | None:
    """One that goes out has the line of its send."""
    if event.reason is None:
        return None
    text = f"{event.id} from {event.alias} is dropped unsent ({event.reason})"
    facts: dict[str, Any] = {"reason": event.reason}
    if event.lost:
        text = f"{event.alias}'s provisional reply {event.id} is withdrawn ({event.reason})"
        text, facts = f"{text}: {event.detail}", facts | {"detail": event.detail}
    return _line(record, event, "drop", text, facts, id=event.id)


_POSTPONED = {
    "halted": "it is halted by a pause or a spent budget",
    "conflict": "another handler changed its state",
    "retry_later": "it asked to retry later",
}


@_describers(ev.Postponed)
def _postponed(record: Record, event: ev.Postponed) -> LogLine:
    when = "" if event.until is None else f" at {shown(event.until)}"
    text = f"{event.alias} will get {event.id} again{when}: {_POSTPONED.get(event.why, event.why)}"
    facts = {"why": event.why, "until": event.until}
    return _line(record, event, "postpone", text, facts, id=event.id)


@_describers(ev.Remembered)
def _remembered(record: Record, event: ev.Remembered) -> LogLine:
    size = counted(event.size, "byte")
    text = f"{event.alias} records the result of {quoted(event.name)} for {event.id} ({size})"
    facts = {"name": event.name, "result": event.result}
    return _line(record, event, "once", text, facts, id=event.id, routine=True)


@_describers(ev.StepsReviewed)
def _steps_reviewed(record: Record, event: ev.StepsReviewed) -> LogLine:
    choices = (("keep the result of", event.kept), ("redo", event.redone))
    told = " and ".join(f"{verb} {listed(map(quoted, uses))}" for verb, uses in choices if uses)
    facts = {"kept": list(event.kept), "redone": list(event.redone)}
    text = f"{event.alias} is to {told} for {event.id}"
    return _line(record, event, "steps", text, facts, id=event.id)


@_describers(ev.StateChanged)
def _state_changed(record: Record, event: ev.StateChanged) -> LogLine:
    keys = [change.key for change in event.changes]
    text = f"{event.alias} changes its state: {listed(map(quoted, keys))}"
    id = record.command.id if isinstance(record.command, cmd.Finish) else None
    return _line(record, event, "state", text, {"keys": keys}, id=id, routine=True)


@_describers(ev.JobStarted)
def _job_started(record: Record, event: ev.JobStarted) -> LogLine:
    terms = event.terms
    text = f"{terms.starter} starts job {terms.id} at {terms.recipient}{_terms(terms)}"
    others = (terms.starter, terms.recipient)
    return _line(record, event, "job_start", text, asdict(terms), others, id=terms.id, job=terms.id)


@_describers(ev.JobRetried)
def _job_retried(record: Record, event: ev.JobRetried) -> LogLine:
    terms = event.terms
    text, others = f"job {terms.id} is retried{_terms(terms)}", (terms.recipient,)
    return _line(record, event, "job_retry", text, asdict(terms), others, id=terms.id, job=terms.id)


@_describers(ev.JobDiscarded)
def _job_discarded(record: Record, event: ev.JobDiscarded) -> LogLine:
    text = f"job {event.id} can no longer be retried"
    return _line(record, event, "job_discard", text, id=event.id, job=event.id)


@_describers(ev.JobJoined)
def _job_joined(record: Record, event: ev.JobJoined) -> LogLine:
    terms = event.terms
    text = f"job {terms.id} comes from node {event.node}{_terms(terms)}"
    facts = asdict(terms) | {"node": event.node}
    return _line(record, event, "job_join", text, facts, id=terms.id, job=terms.id, routine=True)


def _terms(terms: JobTerms) -> str:
    budget = asdict(terms.budget) if terms.budget else {}
    remarks = [f"child of {terms.parent}"] if terms.parent else []
    remarks += [f"{name} up to {most:.10g}" for name, most in budget.items() if most is not None]
    remarks += [] if terms.deadline is None else [f"deadline {shown(terms.deadline)}"]
    return f" ({', '.join(remarks)})" if remarks else ""


_JOB_ENDS = {JobState.DONE: "is done", JobState.CANCELLED: "is cancelled"}


@_describers(ev.JobEnded)
def _job_ended(record: Record, event: ev.JobEnded) -> LogLine:
    text = f"job {event.id} {_JOB_ENDS.get(event.state) or f'fails ({event.reason})'}"
    text += f": {event.detail}" if event.detail else ""
    facts = {"state": event.state, "reason": event.reason, "detail": event.detail}
    return _line(record, event, "job_end", text, facts, id=event.id, job=event.id)


@_describers(ev.JobSetBack)
def _job_set_back(record: Record, event: ev.JobSetBack) -> LogLine:
    text = f"job {event.id} will fail as {event.reason} unless it is answered: {event.detail}"
    facts = {"reason": event.reason, "detail": event.detail}
    return _line(record, event, "job_setback", text, facts, id=event.id, job=event.id)
