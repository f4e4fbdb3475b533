"""A verdict, as the page has it, is a status, then perhaps a reason and a detail."""

from collections.abc import Sequence

from callboard.actors.plain_json import Json

READ = "read"  # it was queued, and its recipient has had it since
_PROBLEMS = frozenset(("held", "refused", "dead", "dropped"))


def problem_of(verdict: Sequence[str | None]) -> str | None:
    """The reason, or else the status, if the mail was refused, held or lost."""
    if verdict[0] not in _PROBLEMS:
        return None
    return verdict[1] if len(verdict) > 1 and verdict[1] else verdict[0]


def statuses_of(message: Json) -> list[str]:
    """Every status and reason that it has had, which is what `callboard log --status` finds."""
    found = [word for verdict in message["verdicts"].values() for word in verdict[:2]]
    for _, *verdict in message.get("earlier", ()):
        found += verdict
    if refusal := message.get("refusal"):
        found += "refused", refusal[0]
    return list(dict.fromkeys(filter(None, found)))  # a set's order would differ from run to run
