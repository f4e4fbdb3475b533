"""Writes an excerpt as a scenario, and runs that to keep only the expectations that it meets."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from attrs import asdict, frozen

from callboard.actors import events as ev
from callboard.actors.errors import CallboardError
from callboard.actors.messages import CALLBOARD, OPERATOR, WaitsFor
from callboard.actors.plain_json import Json
from callboard.core.base.private_files import write_private
from callboard.history import History
from callboard.history.audit.settings import of_inbound
from callboard.testing.scenario.result import Failure
from callboard.testing.scenario.runner import run_scenario

from . import arguments
from .excerpt import Excerpt, read_excerpt
from .rules import RuleWriter
from .steps import StepWriter
from .yaml_text import yaml_text

# Short pauses clutter a scenario, so they are kept only if the outcome depends on them.
_SHORTEST_PAUSES = (1.0, 0.001)


@frozen
class Extracted:
    """`notes` say what could not be reproduced."""

    text: str
    notes: list[str]


@frozen
class _Draft:
    scenario: Json
    notes: list[str]
    failures: list[Failure]


def extract_scenario(history: History, id: str, *, is_job: bool) -> Extracted:
    excerpt, drafts = read_excerpt(history, id, is_job=is_job), []
    for shortest in _SHORTEST_PAUSES:
        notes = list(_known_gaps(excerpt))
        scenario = _scenario(excerpt, shortest, notes)
        drafts.append(_Draft(scenario, notes, _failures(scenario)))
        if not drafts[-1].failures:
            break
    best = min(drafts, key=lambda draft: len(draft.failures))
    if best.failures:
        _drop_what_fails(best.scenario, best.notes, best.failures)
    notes = list(dict.fromkeys(best.notes))
    title = f"The {'job' if is_job else 'thread'} {id} of {history.short_name}."
    comments = [title, *(f"Not reproduced: {note}" for note in notes)]
    return Extracted(yaml_text(best.scenario, comments), notes)


def _known_gaps(excerpt: Excerpt) -> Iterator[str]:
    if excerpt.reconfigured:
        yield "The config changed meanwhile. This is the one that it began with."
    if excerpt.config.catalog:
        yield "The catalog and the runs of its tools are left out."
    suspensions = (e for e in excerpt.events() if isinstance(e, ev.MailSuspended))
    waits = {each.waits_for for each in suspensions if each.id in excerpt.letters}
    if WaitsFor.CONVERSATION in waits:
        yield "It waited for other jobs of its conversation, which are left out."
    if WaitsFor.BUDGET in waits:
        yield "It waited for its account's budget. What the account's other jobs spent is left out."


def _scenario(excerpt: Excerpt, shortest: float, notes: list[str]) -> Json:
    rules, steps = RuleWriter(excerpt, shortest, notes), StepWriter(excerpt, shortest, notes)
    first, *others = excerpt.records
    steps.take(first)
    for record in others:
        if not rules.take(record):
            steps.take(record)
    groups = {letter.group for letter in excerpt.letters.values() if letter.group}
    sessions = {alias: _session(excerpt, alias, rules) for alias in _aliases(excerpt, groups)}
    groups.update(group for session in sessions.values() for group in session.get("groups", ()))
    states = [
        {"state": {"alias": alias, "set": state}}
        for alias in sessions
        if (state := excerpt.states.get(alias))
    ]
    message = excerpt.first.message
    names = arguments.given(account=message.account, conversation=message.conversation)
    states += [
        {"state": {"alias": alias, **names, "set": memory}}
        for alias in sessions
        if (memory := excerpt.memories.get(alias))
    ]
    accounts = {name for letter in excerpt.letters.values() if (name := letter.message.account)}
    config = arguments.of_config(excerpt.config, sessions, sorted(groups), sorted(accounts))
    return arguments.given(config=config, sessions=sessions, steps=states + steps.finish())


def _aliases(excerpt: Excerpt, groups: set[str]) -> list[str]:
    """Those that took part, and the members of the groups that were addressed."""
    named = {letter.message.sender for letter in excerpt.letters.values()}
    named.update(letter.message.to for letter in excerpt.letters.values())
    named.update(event.alias for event in excerpt.events() if isinstance(event, ev.MailEvent))
    for name in groups & excerpt.config.groups.keys():
        named.update(excerpt.config.groups[name].members or ())
    return [
        alias
        for alias, card in excerpt.cards.items()
        if (alias in named or groups.intersection(card.groups))
        and alias not in (OPERATOR, CALLBOARD)
    ]


def _session(excerpt: Excerpt, alias: str, rules: RuleWriter) -> Json:
    card = {key: value for key, value in asdict(excerpt.cards[alias]).items() if value}
    on_message, joined = rules.rules_of(alias), excerpt.joins.get(alias)
    session = card | arguments.given(inbound=of_inbound(joined.inbound if joined else None))
    if not on_message:
        return session
    if joined and joined.concurrency > 1:
        session["concurrency"] = joined.concurrency
    return session | rules.options.get(alias, {}) | {"on_message": on_message}


def _failures(scenario: Json) -> list[Failure]:
    """As `callboard run` would find them."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "scenario.yaml")
        write_private(path, yaml_text(scenario, []).encode())
        return run_scenario(path).failures


def _drop_what_fails(scenario: Json, notes: list[str], failures: list[Failure]) -> None:
    steps = scenario["steps"]
    while failures:
        if not any([_drop(steps, notes, failure) for failure in failures]):  # noqa: C419 (all run)
            raise CallboardError(f"this cannot be written as a scenario: {failures[0]}")
        steps[:] = filter(None, steps)
        failures = _failures(scenario)


def _drop(steps: list[Json], notes: list[str], failure: Failure) -> bool:
    place = failure.where.partition("steps[")[2]
    if not place:
        return False
    index, _, path = place.partition("]")
    step, path = steps[int(index)], path.lstrip(".")
    if failure.problem:
        notes.append(f"The step {_brief(step)} is left out: {failure.problem}")
        step.clear()
        return True
    notes.append(
        f"{path} was {_brief(failure.expected)} in the log, and is {_brief(failure.actual)} here."
    )
    return _remove(step, path)


def _remove(tree: Json, path: str) -> bool:
    """Remove the value at a dotted path, and the mappings that this leaves empty."""
    if path in tree:
        del tree[path]
        return True
    for key, value in tree.items():
        inside = path.startswith(f"{key}.") and isinstance(value, dict)
        if inside and _remove(value, path[len(key) + 1 :]):
            if not value:
                del tree[key]
            return True
    return False


def _brief(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}..."
