"""Which recorded result a use of `once` gets in a rerun: the one of its name and order.

That alone would mislead unchanged code. Parallel branches count their uses in another order at each
hand-over, since finished steps return at once. So a step with `args`, or in a branch, first looks
for the result that a live board would have given it.
"""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.view import FinishedSteps
from callboard.core.operations.code_digests import code_of
from callboard.core.operations.once import canonical
from callboard.core.operations.step_marks import Trail, find_caller, mark_of, trail
from callboard.core.operations.step_matching import StepMatcher

from .recording import RecordedCall, Step


class ResultFinder:
    """For one run of a handler. `known` has the uses that its message's runs have recognised."""

    def __init__(
        self,
        finished: FinishedSteps,
        to_come: list[Step],
        recorded: RecordedCall | None,
        known: set[str],
    ) -> None:
        marks, self._own, self._known = dict(finished.marks), set(), known
        for step in to_come:
            if isinstance(remember := step.record.command, cmd.Remember):
                marks.setdefault(remember.name, remember.mark)
                self._own.update([remember.name] if step.call is recorded else [])
        self._matcher = StepMatcher(evolve(finished, marks=marks, kept=()))
        self._matcher.is_patient = False
        self._given: set[str] = set()
        self._by_order: dict[str, list[str]] = {}
        for use, mark in marks.items():
            self._by_order.setdefault(mark["order"] if mark else use, []).append(use)

    def use_for(
        self,
        name: str,
        order: str,
        handler: Callable[..., Any],
        function: Callable[..., Any],
        args: tuple[Any, ...],
    ) -> tuple[str | None, Trail]:
        """What the result is logged as, if it is, and the caller's trail after the step."""
        matcher, came, codes = self._matcher, trail.get(), (code_of(handler), code_of(function))
        caller = find_caller(codes[0])
        mark = mark_of(name, order, function, caller, codes, matcher.counters)
        own: object
        found: str | None
        if args:
            own = use = matcher.use_for_args(name, canonical(name, args))
        else:
            use = matcher.use_for(name, mark)
            own = matcher.match(use, mark, caller) if caller.is_branch else None
        if isinstance(own, str) and matcher.has(own) and own not in self._given:
            found = own
            self._known.add(own)
        else:
            found = self._in_order(order)
        self._given.update([found] if found else [])
        return found, Trail(came.entry, (found or use) if caller.is_branch else "")

    def path_after(self, use: str) -> str:
        return self._matcher.path_after(use)

    def _in_order(self, order: str) -> str | None:
        """Hand-overs may each have one: this one's comes first, and a later one's last."""
        left = (use for use in self._by_order.get(order, ()) if use not in self._given)
        free = [use for use in left if use in self._own or use not in self._known]
        return next((use for use in free if use in self._own), free[0] if free else None)
