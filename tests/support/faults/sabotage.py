"""Faults that are put into callboard on purpose, to show that the judge finds them."""

from callboard.core.log.postgres import term
from callboard.core.operations import once
from callboard.core.standby import calls


def forget_steps():
    matcher = once.StepMatcher
    once.StepMatcher = lambda finished: matcher(type(finished)({}, (), False))


def send_calls_twice():
    to_send = calls.Calls.to_send

    def twice(self, *, again):
        self._queued.extend([calls._Call(each.command, each.expires) for each in self._queued])
        return to_send(self, again=again)

    calls.Calls.to_send = twice


def commit_without_a_term():
    """It adds its records to the log's end, whoever is active."""
    for old, new in (
        ("last = %(last)s", "last = last + %(last)s - %(after)s"),
        ("WHERE active = %(id)s AND term = %(term)s AND last = %(after)s", ""),
        ("%(after)s + place", "last - %(last)s + %(after)s + place"),
    ):
        assert old in term._APPEND
        term._APPEND = term._APPEND.replace(old, new)


SABOTAGE = {each.__name__: each for each in (forget_steps, send_calls_twice, commit_without_a_term)}
