"""The lines about the board and its sessions: config, joining, pausing and leaving."""

from typing import Any

from attrs import asdict

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.dispatcher import TypeRegistry
from callboard.actors.messages import CALLBOARD, OPERATOR
from callboard.actors.names import listed

from .line import LogLine, line_of, quoted

describers = TypeRegistry()


@describers(ev.Configured)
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
    if isinstance(request := record.command, cmd.RaiseBudget):
        return line_of(record, event, "configure", _raise(request), facts, account=request.account)
    return line_of(record, event, "configure", f"config: {listed(shapes or [rest])}", facts)


def _raise(request: cmd.RaiseBudget) -> str:
    owner = "the board" if request.alias == CALLBOARD else request.alias
    owner = f"the account {quoted(request.account)}" if request.account else owner
    limits = ((name, getattr(request, name)) for name in ("turns", "tokens", "cost"))
    totals = (f"{name} up to {most:.10g}" for name, most in limits if most is not None)
    return f"operator raises the budget of {owner}: {listed(totals)}"


@describers(ev.Joined)
def _joined(record: Record, event: ev.Joined) -> LogLine:
    card = event.card
    groups = f" {listed(f'#{name}' for name in card.groups)}" if card.groups else ""
    title = f", titled {quoted(card.title)}" if card.title else ""
    return line_of(record, event, "join", f"{event.alias} joins{groups}{title}", _card(event))


@describers(ev.Updated)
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
    return line_of(record, event, "update", f"{event.alias} changes its {changes}", _card(event))


def _card(event: ev.Joined | ev.Updated) -> dict[str, Any]:
    card = event.card
    return {"card": asdict(card) | {"skills": list(card.skills), "groups": list(card.groups)}}


@describers(ev.Learned)
def _learned(record: Record, event: ev.Learned) -> LogLine:
    state = f"{'online' if event.online else 'offline'} on node {event.node}"
    text = f"{event.alias} is {state if event.node else 'gone from its node'}"
    return line_of(record, event, "learn", text, {"node": event.node}, routine=True)


@describers(ev.Attached, ev.Detached)
def _attached(record: Record, event: ev.Attached | ev.Detached) -> LogLine:
    kind = "attach" if isinstance(event, ev.Attached) else "detach"
    verb = "waits for" if isinstance(event, ev.Attached) else "lets go of"
    text = f"process {event.process} {verb} {event.ask or event.alias}"
    return line_of(record, event, kind, text, {"process": event.process}, routine=True)


_PLAIN: dict[type, tuple[str, str]] = {
    ev.Closed: ("close", "goes offline"),
    ev.Left: ("leave", "leaves for good"),
    ev.Paused: ("pause", "is paused: a budget is spent"),
    ev.Resumed: ("resume", "is no longer paused"),
    ev.Restarted: ("restart", "reopens its log"),
    ev.Stopped: ("stop", "stops"),
}


@describers(*_PLAIN)
def _plain(record: Record, event: ev.Event) -> LogLine:
    kind, words = _PLAIN[type(event)]
    return line_of(record, event, kind, f"{event.alias} {words}")


@describers(ev.Navigated)
def _navigated(record: Record, event: ev.Navigated) -> LogLine:
    text = f"{event.alias} moves to {event.path}"
    return line_of(record, event, "navigate", text, {"path": event.path})


@describers(ev.OperatorPaused, ev.OperatorResumed)
def _operator_paused(record: Record, event: ev.Event) -> LogLine:
    verb = "pause" if isinstance(event, ev.OperatorPaused) else "resume"
    text = f"operator {verb}s {'the board' if event.alias == CALLBOARD else event.alias}"
    if isinstance(event, ev.OperatorPaused) and event.detail:
        text = f"{event.alias} is paused. {event.detail}"
        return line_of(record, event, "operator_pause", text, {"detail": event.detail}, (OPERATOR,))
    return line_of(record, event, f"operator_{verb}", text, others=(OPERATOR,))


@describers(ev.Forgotten)
def _forgotten(record: Record, event: ev.Forgotten) -> LogLine:
    subject = event.subject
    names = {"conversation": subject.conversation, "account": subject.account}
    names["job"] = next(iter(subject.jobs), None)
    whose = " of ".join(f"the {kind} {quoted(name)}" for kind, name in names.items() if name)
    facts = {kind: name for kind, name in names.items() if name}
    return line_of(record, event, "forget", f"operator forgets {whose}", facts, (OPERATOR,))
