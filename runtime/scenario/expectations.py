"""`expect`: on a step, about what it returned; alone, about the board."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

from attrs import frozen

from callboard.actors import errors
from callboard.actors.messages import Mode, Reason
from callboard.actors.names import alias_of, group_of
from callboard.actors.oracle.refusals import ExecutionReason

from ..files.document import Fields, Node, suggestion
from . import facts
from .cast import Cast, read_regex
from .stage import Facts, Stage

# What was expected, and how to put what happened in the same terms.
Wanted: TypeAlias = tuple[Any, Callable[[Any], Any]]
Reader: TypeAlias = Callable[[Node, Cast], Wanted]
Vocabulary: TypeAlias = Mapping[str, Reader]

_REASONS = [reason.value for reason in Reason]
_ERRORS = ["TimeoutError"] + [
    name
    for name, kind in vars(errors).items()
    if isinstance(kind, type) and issubclass(kind, errors.CallboardError)
]


@frozen
class Check:
    node: Node
    find: Callable[[Stage, Facts], Any]
    wanted: Wanted


def _same(actual: Any) -> Any:
    return actual


def _exactly(read: Callable[[Node], Any]) -> Reader:
    return lambda node, cast: (read(node), _same)


def _one_of(options: list[str]) -> Reader:
    return _exactly(lambda node: None if node.is_null else node.choice(options))


def _any_order(clean: Callable[[str], str]) -> Reader:
    return lambda node, cast: (sorted(node.names(clean)), sorted)


def _aliases(node: Node, cast: Cast) -> Wanted:
    return sorted(cast.mentioned(node)), sorted


def _alias(node: Node, cast: Cast) -> Wanted:
    return cast.mention(node, node.name(alias_of)), _same


def _refused(node: Node, cast: Cast) -> Wanted:
    if not node.is_mapping:
        return _aliases(node, cast)
    return {alias: each.choice(_REASONS) for alias, each in cast.by_alias(node).items()}, _same


def _containing(node: Node, cast: Cast) -> Wanted:
    part = node.text()
    return part, lambda text: part if part in (text or "") else text


def _matching(node: Node, cast: Cast) -> Wanted:
    pattern: re.Pattern[str] = read_regex(node)
    return pattern.pattern, lambda body: pattern.pattern if pattern.search(body) else body


def _error(node: Node, cast: Cast) -> Wanted:
    typed = node.name()
    name = {error.lower(): error for error in _ERRORS}.get(typed.lower(), "")
    if not (name or node.failed):
        node.problem(f"{typed!r} is not an error's name: {suggestion(typed, _ERRORS)}")
    return name, lambda kinds: kinds and (name if name in kinds else kinds[0])


def _refusal_counts(node: Node, cast: Cast) -> Wanted:
    counts = {reason: each.integer() for reason, each in node.fields(*_REASONS).items()}
    return {reason: count for reason, count in counts.items() if count}, _same


def _message(node: Node, cast: Cast) -> Wanted:
    """A body, or some of a message's fields."""
    if not node.is_mapping:
        return node.text(), lambda message: message["body"]
    parts = {key: _MESSAGE[key](each, cast) for key, each in node.fields(*_MESSAGE).items()}
    return {key: wanted for key, (wanted, _) in parts.items()}, lambda message: {
        key: view(message["body" if key == "match" else key]) for key, (_, view) in parts.items()
    }


def _messages(node: Node, cast: Cast) -> Wanted:
    patterns = [_message(each, cast) for each in node.items()]

    def view(messages: list[Facts]) -> list[Any]:
        return [
            patterns[index][1](message) if index < len(patterns) else message["body"]
            for index, message in enumerate(messages)
        ]

    return [wanted for wanted, _ in patterns], view


_TEXT, _FLAG, _WHOLE = _exactly(Node.text), _exactly(Node.flag), _exactly(Node.integer)
_NAMES = _exactly(lambda node: [each.name() for each in node.items()])
_VALUES = _exactly(lambda node: [each.json() for each in node.items()])

_MESSAGE: Vocabulary = {
    "body": _TEXT,
    "match": _matching,
    "from": _alias,
    "origin": _alias,
    "data": _exactly(Node.json),
    "mode": _one_of([mode.value for mode in Mode]),
    "hops": _WHOLE,
    "reason": _one_of(_REASONS),
}
_COUNTS: Vocabulary = {
    **dict.fromkeys(("turns", "sends", "bytes", "tokens"), _WHOLE),
    "cost": _exactly(Node.number),
    "refusals": _refusal_counts,
}
_PEER: Vocabulary = {
    "title": _TEXT,
    "role": _TEXT,
    "skills": _any_order(str.strip),
    "groups": _any_order(group_of),
    "online": _FLAG,
    "waiting": _WHOLE,
}
_ERROR: Vocabulary = {"error": _error, "reason": _one_of(_REASONS), "detail": _containing}
_MAIL_LISTS = ("inbox", "heard", "held", "dead_letters")

OUTCOME: Vocabulary = {
    **dict.fromkeys(("delivered", "queued", "held"), _aliases),
    "refused": _refused,
    "refusal": _one_of(_REASONS),
    "detail": _containing,
    "turns": _WHOLE,
    "ok": _FLAG,
    "repeated": _FLAG,
}
REPLY: Vocabulary = {"reply": _message}
MESSAGES: Vocabulary = {"messages": _messages}
SCOPE: Vocabulary = {"path": _TEXT, "tools": _NAMES, "horizon": _NAMES, "fragments": _NAMES}
EXECUTION: Vocabulary = {
    "done": _FLAG,
    "path": _TEXT,
    "ran": _NAMES,
    "results": _VALUES,
    "remaining": _VALUES,
    "reason": _one_of([reason.value for reason in ExecutionReason]),
    "detail": _containing,
}


def expects_error(node: Node) -> bool:
    return node.is_mapping and "error" in node.entries()


def read_step_checks(node: Node, cast: Cast, vocabulary: Vocabulary) -> list[Check]:
    def find(key: str, stage: Stage, found: Facts) -> Any:
        return found.get(key)

    known = _ERROR if expects_error(node) else {**vocabulary, "error": _error}
    return [
        Check(each, partial(find, key), known[key](each, cast))
        for key, each in _some_of(node, *known).items()
    ]


def read_board_checks(node: Node, cast: Cast) -> Iterator[Check]:
    for key, each in _some_of(node, *_COUNTS, "usage", "peers", *_MAIL_LISTS).items():
        if key in _COUNTS:
            yield Check(each, _finder("total", "", key), _COUNTS[key](each, cast))
        elif key == "usage":
            yield from _usage_checks(each, cast)
        elif key == "peers":
            yield from _peer_checks(each, cast)
        else:
            yield from _mail_checks(each, cast, key)


def _some_of(node: Node, *keys: str) -> Fields:
    if node.present and (node.is_null or (node.is_mapping and not node.entries())):
        node.problem(f"this expects nothing: indent one of {', '.join(keys)} under it")
    return node.fields(*keys)


def _finder(part: str, name: str, *keys: str) -> Callable[[Stage, Facts], Any]:
    def find(stage: Stage, found: Facts) -> Any:
        value = facts.of_board(stage, part, name)
        for key in keys:
            value = None if value is None else value.get(key)
        return value

    return find


def _mail_checks(node: Node, cast: Cast, part: str) -> Iterator[Check]:
    """With no alias under it, it expects that nobody has any."""

    def everyone(stage: Stage, found: Facts) -> dict[str, list[str]]:
        lists = {alias: facts.of_board(stage, part, alias) for alias in cast.aliases}
        return {alias: [each["body"] for each in mail] for alias, mail in lists.items() if mail}

    by_alias = {} if node.is_list and not node.items() else cast.by_alias(node)
    if not by_alias:
        yield Check(node, everyone, ({}, _same))
    for alias, each in by_alias.items():
        yield Check(each, _finder(part, alias), _messages(each, cast))


def _peer_checks(node: Node, cast: Cast) -> Iterator[Check]:
    if not node.is_mapping or not node.entries():
        aliases = [] if node.is_mapping else sorted(cast.mentioned(node))
        yield Check(node, _finder("peers", ""), (aliases, sorted))
        return
    for alias, peer in cast.by_alias(node).items():
        for key, each in _some_of(peer, *_PEER).items():
            wanted, view = _PEER[key](each, cast)
            yield Check(each, _finder("peers", "", alias, key), (wanted, partial(_if_there, view)))


def _if_there(view: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else view(value)


def _usage_checks(node: Node, cast: Cast) -> Iterator[Check]:
    for part, each in _some_of(node, *_COUNTS, "sessions", "groups", "threads", "models").items():
        if part in _COUNTS:
            yield Check(each, _finder("total", "", part), _COUNTS[part](each, cast))
            continue
        if part == "sessions":
            rows = cast.by_alias(each)
        elif part == "groups":
            each.refuse_hidden_keys()
            rows = each.entries(group_of)
        else:
            rows = each.entries()
        for name, row in rows.items():
            if part == "threads":
                cast.label(row, name)
            for key, count in _some_of(row, *_COUNTS).items():
                yield Check(count, _finder(part, name, key), _COUNTS[key](count, cast))
