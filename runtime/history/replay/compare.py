"""The record against its replay: the decisions that differ, and the usage of each side."""

from collections import Counter
from collections.abc import Iterable, Sequence

from attrs import asdict, fields_dict

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.budgets import cost_of
from callboard.actors.messages import Letter, Message
from callboard.actors.plain_json import Json
from callboard.actors.usage import Table, UsageRow, UsageTable
from callboard.core.log.codec import type_name

from .result import Compared, Comparison, Difference, plain

# A config is the command's own, and `answered` is told to the sender but is in no verdict.
_LEFT_OUT = ("detail", "config", "answered")
_OF_THE_MESSAGE = {*fields_dict(Letter), *fields_dict(Message)} - {"id"}
_MOST_TEXT = 200
FEWEST_THREADS = 1  # for a `UsageTable`: a replay reports no usage by thread


def decisions(command: cmd.Command, events: Iterable[ev.Event]) -> list[Json]:
    """The events without their prose, so that rewording never fails an old log."""
    return [_decision(command, event) for event in events]


def _decision(command: cmd.Command, event: ev.Event) -> Json:
    fields = asdict(event, filter=lambda attribute, _: attribute.name not in _LEFT_OUT)
    letter, delivery = fields.pop("letter", {}), fields.pop("delivery", {})
    message = letter.pop("message", {})
    flat = {"type": type_name(type(event)), "alias": event.alias}
    flat |= message | letter | delivery | fields
    if isinstance(event, ev.MailEvent):
        if event.letter.is_notice:
            del flat["body"]
        elif isinstance(command, cmd.Relay) and isinstance(event, ev.Refused):
            del flat["body"], flat["size"], flat["digest"]  # it may have been a notice's
    return flat


def difference(record: Record, recorded: Sequence[Json], replayed: Sequence[Json]) -> Difference:
    only_recorded = [decision for decision in recorded if decision not in replayed]
    only_replayed = [decision for decision in replayed if decision not in recorded]
    if not (only_recorded or only_replayed):  # the same ones, in another order or number
        only_recorded, only_replayed = list(recorded), list(replayed)
    return Difference(
        position=record.n,
        at=record.at,
        command=type_name(type(record.command)),
        alias=record.command.alias,
        recorded=_brief(only_recorded, only_replayed),
        replayed=_brief(only_replayed, only_recorded),
    )


def _brief(ours: Sequence[Json], theirs: Sequence[Json]) -> tuple[Json, ...]:
    """Leave out the fields of each decision's message, except where the two sides differ."""
    counterparts = {_subject(decision): decision for decision in theirs}
    briefs = []
    for decision in ours:
        other = counterparts.get(_subject(decision))
        brief = {}
        for name, value in decision.items():
            differs = other is not None and other.get(name) != value
            if differs or (name not in _OF_THE_MESSAGE and value is not None):
                brief[name] = value[:_MOST_TEXT] if isinstance(value, str) else value
        briefs.append(plain(brief))
    return tuple(briefs)


def _subject(decision: Json) -> tuple[object, ...]:
    return decision["type"], decision["alias"], decision.get("id")


def compare_usage(recorded: UsageTable, replayed: UsageTable) -> Json:
    """A `Replay`'s totals, `sessions` and `groups`. A name with no traffic is left out."""
    return asdict(_compare_rows(recorded.total, replayed.total), recurse=False) | {
        "sessions": _compare_tables(recorded.sessions, replayed.sessions),
        "groups": _compare_tables(recorded.groups, replayed.groups),
    }


def _compare_tables(recorded: Table, replayed: Table) -> dict[str, Comparison]:
    rows = {
        name: _compare_rows(recorded.get(name, UsageRow()), replayed.get(name, UsageRow()))
        for name in sorted({*recorded, *replayed})
    }
    return {name: row for name, row in rows.items() if row != Comparison()}


def _compare_rows(recorded: UsageRow, replayed: UsageRow) -> Comparison:
    def pair(was: float, now: float) -> Compared:
        # A figure is negative only if the board forgot its row during the replay.
        return Compared(recorded=max(was, 0), replayed=max(now, 0)) if was or now else Compared()

    was, now = Counter(recorded.refusals), Counter(replayed.refusals)
    return Comparison(
        turns=pair(recorded.turns, replayed.turns),
        sends=pair(recorded.sends, replayed.sends),
        refusals=pair(was.total(), now.total()),
        tokens=pair(recorded.tokens, replayed.tokens),
        cost=pair(cost_of(recorded.nanos), cost_of(replayed.nanos)),
        reasons={reason: pair(was[reason], now[reason]) for reason in sorted(was + now)},
    )
