"""`expect`: on a step, about what it returned; alone, about the board."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

from attrs import frozen

from callboard.actors import errors
from callboard.actors.jobs import JobState, TestResult
from callboard.actors.messages import OPERATOR, Mode, Reason, WaitsFor
from callboard.actors.names import alias_of, group_of, pin_name_of
from callboard.actors.oracle.execute.errors import ExecutionReason
from callboard.actors.outcomes import Activity
from callboard.actors.usage import TOKEN_DETAILS
from callboard.core.config.load import Field, Fields, suggestion
from callboard.history.streams import joined, text_by_alias

from . import actual_values
from .arguments import read_opaque_name
from .declared_names import DeclaredNames, read_regex
from .run_state import ActualValues, RunState

# What was expected, and how to put what happened in the same terms.
Wanted: TypeAlias = tuple[Any, Callable[[Any], Any]]
Reader: TypeAlias = Callable[[Field, DeclaredNames], Wanted]
ExpectKeys: TypeAlias = Mapping[str, Reader]

_REASONS = [reason.value for reason in Reason]
_ERRORS = ["TimeoutError"] + [
    name
    for name, kind in vars(errors).items()
    if isinstance(kind, type) and issubclass(kind, errors.CallboardError) and name[0] != "_"
]


@frozen
class Check:
    node: Field
    find: Callable[[RunState, ActualValues], Any]
    wanted: Wanted


def _same(actual: Any) -> Any:
    return actual


def _exactly(read: Callable[[Field], Any]) -> Reader:
    return lambda node, names: (read(node), _same)


def _one_of(options: list[str]) -> Reader:
    return _exactly(lambda node: None if node.is_null else node.choice(options))


def _any_order(clean: Callable[[str], str]) -> Reader:
    return lambda node, names: (sorted(node.names(clean)), sorted)


def _aliases(node: Field, names: DeclaredNames) -> Wanted:
    return sorted(names.mentioned(node)), sorted


def _alias(node: Field, names: DeclaredNames) -> Wanted:
    return names.mention(node, node.name(alias_of)), _same


def _refused(node: Field, names: DeclaredNames) -> Wanted:
    if not node.is_mapping:
        return _aliases(node, names)
    return {alias: each.choice(_REASONS) for alias, each in names.by_alias(node).items()}, _same


def _containing(node: Field, names: DeclaredNames) -> Wanted:
    part = node.text()
    return part, lambda text: part if part in (text or "") else text


def _matching(node: Field, names: DeclaredNames) -> Wanted:
    pattern: re.Pattern[str] = read_regex(node)
    return pattern.pattern, lambda body: pattern.pattern if pattern.search(body) else body


def _error(node: Field, names: DeclaredNames) -> Wanted:
    typed = node.name()
    name = {error.lower(): error for error in _ERRORS}.get(typed.lower(), "")
    if not (name or node.failed):
        node.problem(f"{typed!r} is not an error's name: {suggestion(typed, _ERRORS)}")
    return name, lambda kinds: kinds and (name if name in kinds else kinds[0])


def _refusal_counts(node: Field, names: DeclaredNames) -> Wanted:
    counts = {reason: each.integer() for reason, each in node.fields(*_REASONS).items()}
    return {reason: count for reason, count in counts.items() if count}, _same


def _message(node: Field, names: DeclaredNames) -> Wanted:
    """A body, or some of a message's fields."""
    if not node.is_mapping:
        return node.text(), lambda message: message["body"]
    parts = {key: _MESSAGE[key](each, names) for key, each in node.fields(*_MESSAGE).items()}
    return {key: wanted for key, (wanted, _) in parts.items()}, lambda message: {
        key: view(message["body" if key == "match" else key]) for key, (_, view) in parts.items()
    }


def _messages(node: Field, names: DeclaredNames) -> Wanted:
    patterns = [_message(each, names) for each in node.items()]

    def view(messages: list[ActualValues]) -> list[Any]:
        return [
            patterns[index][1](message) if index < len(patterns) else message["body"]
            for index, message in enumerate(messages)
        ]

    return [wanted for wanted, _ in patterns], view


def _replies(node: Field, names: DeclaredNames) -> Wanted:
    """Who answered, or what each of them said."""
    if not node.is_mapping:
        return _aliases(node, names)
    patterns = {alias: _message(each, names) for alias, each in names.by_alias(node).items()}
    return {alias: wanted for alias, (wanted, _) in patterns.items()}, lambda replies: {
        alias: patterns[alias][1](reply) if alias in patterns else reply["body"]
        for alias, reply in replies.items()
    }


def _some_counts(node: Field, names: DeclaredNames) -> Wanted:
    wanted = {key: _COUNTS[key](each, names)[0] for key, each in _some_of(node, *_COUNTS).items()}
    return wanted, lambda counts: {key: counts[key] for key in wanted}


def _answer(node: Field, names: DeclaredNames) -> Wanted:
    return (None, lambda message: message["body"]) if node.is_null else _message(node, names)


def _permission(node: Field, names: DeclaredNames) -> Wanted:
    wanted = {key: each.json() for key, each in _some_of(node, "tool", "arguments").items()}
    return wanted, lambda asked: asked and {key: asked.get(key) for key in wanted}


def _stream(node: Field, names: DeclaredNames) -> Wanted:
    """All of its text, or that of each alias."""
    if not node.is_mapping:
        return node.text(), joined
    return {alias: each.text() for alias, each in names.by_alias(node).items()}, text_by_alias


def _memory(node: Field, names: DeclaredNames) -> Wanted:
    """All of each alias's memory of a job's conversation. With no alias, nobody has any."""
    wanted = {
        alias: {key: value.json() for key, value in each.entries().items()}
        for alias, each in names.by_alias(node).items()
    }
    if not wanted:
        return {}, lambda found: {alias: kept for alias, kept in found.items() if kept}
    return wanted, lambda found: {alias: found.get(alias, {}) for alias in wanted}


_TEXT, _FLAG, _WHOLE = _exactly(Field.text), _exactly(Field.flag), _exactly(Field.integer)
_NAMES = _exactly(lambda node: [each.name() for each in node.items()])
_PIN = _exactly(lambda node: None if node.is_null else node.name(pin_name_of))
_VALUES = _exactly(lambda node: [each.json() for each in node.items()])
_OWNERS = dict.fromkeys(("account", "conversation"), _exactly(read_opaque_name))

_MESSAGE: ExpectKeys = {
    "body": _TEXT,
    "match": _matching,
    "from": _alias,
    "origin": _alias,
    "data": _exactly(Field.json),
    "mode": _one_of([mode.value for mode in Mode]),
    "hops": _WHOLE,
    "pin": _PIN,
    "question": _FLAG,
    "permission": _permission,
    **_OWNERS,
    "reason": _one_of(_REASONS),
}
_COUNTS: ExpectKeys = {
    **dict.fromkeys(("turns", "sends", "bytes", "tokens", *TOKEN_DETAILS), _WHOLE),
    "cost": _exactly(Field.number),
    "refusals": _refusal_counts,
}
_PEER: ExpectKeys = {
    "title": _TEXT,
    "role": _TEXT,
    "skills": _any_order(str.strip),
    "groups": _any_order(group_of),
    "online": _FLAG,
    "waiting": _WHOLE,
    "activity": _one_of([activity.value for activity in Activity]),
    "waiting_on": _aliases,
}
_ERROR: ExpectKeys = {"error": _error, "reason": _one_of(_REASONS), "detail": _containing}
_MAIL_LISTS = ("inbox", "heard", "held", "dead_letters")

OUTCOME: ExpectKeys = {
    **dict.fromkeys(("delivered", "queued", "held", "scheduled"), _aliases),
    "refused": _refused,
    "refusal": _one_of(_REASONS),
    "detail": _containing,
    "turns": _WHOLE,
    "ok": _FLAG,
    "repeated": _FLAG,
    "answered": _FLAG,
    "pinned": _PIN,
    "unpinned": _PIN,
}
REPLY: ExpectKeys = {"reply": _message}
ANSWERS: ExpectKeys = {"replies": _replies, "failed": _refused, "missing": _aliases}
JOB: ExpectKeys = {
    "state": _one_of([state.value for state in JobState]),
    "reason": _one_of(_REASONS),
    "detail": _containing,
    "result": _answer,
    "usage": _some_counts,
    "waiting_on": _aliases,
    "waits_for": _one_of([why.value for why in WaitsFor]),
    **_OWNERS,
    "stream": _stream,
    "memory": _memory,
    "branch": _exactly(lambda node: None if node.is_null else node.text()),
    "tests": _one_of([result.value for result in TestResult]),
}
RESULT: ExpectKeys = {"result": _exactly(Field.json)}
MESSAGES: ExpectKeys = {"messages": _messages}
SCOPE: ExpectKeys = {"path": _TEXT, "tools": _NAMES, "horizon": _NAMES, "fragments": _NAMES}
EXECUTION: ExpectKeys = {
    "done": _FLAG,
    "path": _TEXT,
    "ran": _NAMES,
    "results": _VALUES,
    "remaining": _VALUES,
    "reason": _one_of([reason.value for reason in ExecutionReason]),
    "detail": _containing,
}


def expects_error(node: Field) -> bool:
    return node.is_mapping and "error" in node.entries()


def read_step_checks(node: Field, names: DeclaredNames, keys: ExpectKeys) -> list[Check]:
    def find(key: str, run: RunState, found: ActualValues) -> Any:
        return found.get(key)

    known = _ERROR if expects_error(node) else {**keys, "error": _error}
    return [
        Check(each, partial(find, key), known[key](each, names))
        for key, each in _some_of(node, *known).items()
    ]


def read_board_checks(node: Field, names: DeclaredNames) -> Iterator[Check]:
    for key, each in _some_of(
        node, *_COUNTS, "usage", "peers", "jobs", "state", "pins", *_MAIL_LISTS
    ).items():
        if key in _COUNTS:
            yield Check(each, _finder("total", "", key), _COUNTS[key](each, names))
        elif key == "usage":
            yield from _usage_checks(each, names)
        elif key == "peers":
            yield from _peer_checks(each, names)
        elif key == "jobs":
            yield from _job_checks(each, names)
        elif key == "pins":
            yield from _pin_checks(each, names)
        elif key == "state":
            for alias, state in names.by_alias(each).items():
                values = {name: value.json() for name, value in state.entries().items()}
                yield Check(state, _finder("state", alias), (values, _same))
        else:
            yield from _mail_checks(each, names, key)


def _some_of(node: Field, *keys: str) -> Fields:
    if node.present and (node.is_null or (node.is_mapping and not node.entries())):
        node.problem(f"this expects nothing: indent one of {', '.join(keys)} under it")
    return node.fields(*keys)


def _finder(part: str, name: str, *keys: str) -> Callable[[RunState, ActualValues], Any]:
    def find(run: RunState, found: ActualValues) -> Any:
        value = actual_values.of_board(run, part, name)
        for key in keys:
            value = None if value is None else value.get(key)
        return value

    return find


def _mail_checks(node: Field, names: DeclaredNames, part: str) -> Iterator[Check]:
    """With no alias under it, it expects that nobody has any."""

    def everyone(run: RunState, found: ActualValues) -> dict[str, list[str]]:
        lists = {alias: actual_values.of_board(run, part, alias) for alias in names.aliases}
        return {alias: [each["body"] for each in mail] for alias, mail in lists.items() if mail}

    by_alias = {} if node.is_list and not node.items() else names.by_alias(node)
    if not by_alias:
        yield Check(node, everyone, ({}, _same))
    for alias, each in by_alias.items():
        yield Check(each, _finder(part, alias), _messages(each, names))


def _peer_checks(node: Field, names: DeclaredNames) -> Iterator[Check]:
    if not node.is_mapping or not node.entries():
        aliases = [] if node.is_mapping else sorted(names.mentioned(node))
        yield Check(node, _finder("peers", ""), (aliases, sorted))
        return
    for alias, peer in names.by_alias(node).items():
        for key, each in _some_of(peer, *_PEER).items():
            yield Check(each, _finder("peers", "", alias, key), _PEER[key](each, names))


def _pin_checks(node: Field, names: DeclaredNames) -> Iterator[Check]:
    """All that each alias sees, by group and name. With no alias, it expects that there is none."""
    by_alias = names.by_alias(node)
    if not by_alias:
        yield Check(node, _finder("pins", OPERATOR), ({}, _same))
    for alias, groups in by_alias.items():
        groups.refuse_hidden_keys()
        wanted = {
            group: {name: body.text() for name, body in pins.entries(pin_name_of).items()}
            for group, pins in groups.entries(group_of).items()
        }
        wanted = {group: pins for group, pins in wanted.items() if pins}
        yield Check(groups, _finder("pins", alias), (wanted, _same))


def _job_checks(node: Field, names: DeclaredNames) -> Iterator[Check]:
    for label, job in node.entries().items():
        names.label(job, label)
        for key, each in _some_of(job, *JOB).items():
            yield Check(each, _finder("jobs", label, key), JOB[key](each, names))


def _usage_checks(node: Field, names: DeclaredNames) -> Iterator[Check]:
    tables = "sessions", "groups", "threads", "models", "accounts"
    for part, each in _some_of(node, *_COUNTS, *tables).items():
        if part in _COUNTS:
            yield Check(each, _finder("total", "", part), _COUNTS[part](each, names))
            continue
        if part == "sessions":
            rows = names.by_alias(each)
        elif part == "groups":
            each.refuse_hidden_keys()
            rows = each.entries(group_of)
        else:
            rows = each.entries()
        for name, row in rows.items():
            if part == "threads":
                names.label(row, name)
            for key, count in _some_of(row, *_COUNTS).items():
                yield Check(count, _finder(part, name, key), _COUNTS[key](count, names))
