"""Which recorded result, if any, belongs to a step when its handler is run again.

Counting uses of a name is not enough. Parallel branches reach `once("model", ...)` in another order
when their earlier steps return at once, and new code may add a use ahead of an old one. So a result
is matched by its `Mark`, from the strongest evidence down:

1. The same call in the code, after the same step in its branch, closing over the same values.
2. The same call and values anywhere, if those values tell this call's results apart, or have an
   item that a worker took from a queue. See `workers_results.py`.
3. The same call after the same step, with other values: it may close over the time, say. A branch
   first gives the result's real owner a moment to turn up. A result for another item of a loop
   is never taken so.

A step that matches none of these is new, unless the code has changed and a result of its name is
left over. That may be this step before an edit, or another one, so the message fails as `changed`.
"""

from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b

from attrs import evolve, frozen

from callboard.actors.view import FinishedSteps
from callboard.core.engine.effects import Signal

from .code_digests import digest, nested_digests
from .step_marks import Caller, Counters, Mark, trail
from .workers_results import WorkersResults

# Strongest first, each with the digest of the values that it covers
_LABELS = {"twin": "whole", "exact": "contents", "alike": "scalars", "place": None}
_ALIKE_ITEMS = "its workers' items look the same, and it has no args"
_OTHER_WORKER = "another worker had the same item with other objects, and it has no args"
_OTHER_LOAN = "it has borrowed another value, and has no args"


@frozen
class Doubt:
    """These results may be the step's, or another step's."""

    uses: tuple[str, ...]
    why: str
    may_keep: bool = True  # else nothing would tell which result to keep for which step


@frozen
class Contested:
    """This result is the step's, unless a branch that is yet to come has a better claim."""

    uses: tuple[str, ...]


class StepMatcher:
    """For one run of a handler. Its methods are called under the engine's lock."""

    def __init__(self, finished: FinishedSteps) -> None:
        self.by_order = finished.by_order
        self.claimed = Signal()
        self.counters = Counters()  # for `mark_of`
        self._counts: Counter[str] = Counter()
        self.claims: dict[str, int] = {}  # by use: the place in `_LABELS` of the evidence for it
        self._awaited: dict[str, int] = {}  # likewise, for the best claim that is `Contested`
        self.is_patient = True  # no wait for a better claim has been in vain
        self._recorded = finished.marks.keys()
        self._kept = finished.kept
        self._marks = {use: Mark.read(mark) for use, mark in finished.marks.items() if mark}
        self._by_label: dict[tuple[str, str], str] = {}
        self._unclaimed: dict[str, dict[str, Mark]] = {}  # by name, and then use
        self._inputs: dict[tuple[str, str], Counter[str]] = {}  # by site and kind of digest
        self._first_objects: dict[tuple[str, bool], Mark] = {}  # by site, and whether it is old
        self._workers = WorkersResults(self._marks)
        self._own: dict[str, set[int]] = {}  # by site: the inputs that branches do not share
        for use, mark in self._marks.items():
            if mark.site:
                labels = ((label, getattr(mark, label)) for label in _LABELS)
                self._by_label |= {label: use for label in labels if label[1]}
                self._unclaimed.setdefault(mark.name, {})[use] = mark
                self._count_inputs(mark)
                self._note_objects(mark, is_old=True)

    def has(self, use: str) -> bool:
        return use in self._recorded

    def path_after(self, use: str) -> str:
        return self._marks[use].path if use in self._marks else ""

    def has_results_without_args(self, name: str) -> bool:
        return name in self._unclaimed

    def use_for(self, name: str, mark: Mark) -> str:
        """What to log a new step as. An edit does not change it, since steps inside it bear it."""
        came = trail.get()
        branch = f"@{digest(came.after, came.sent, mark.scalars)}" if mark.after else ""
        self._counts[name + branch] += 1
        return f"{name}#{self._counts[name + branch]}{branch}"

    def use_for_args(self, name: str, args: str) -> str:
        known_by = blake2b(args.encode(), digest_size=12).hexdigest()
        self._counts[f"{name}:{known_by}"] += 1
        return f"{name}#{self._counts[f'{name}:{known_by}']}:{known_by}"

    def match(self, use: str, mark: Mark, caller: Caller) -> str | Doubt | Contested | None:
        """The use whose result this step gets, or `None` if it is new."""
        left = self._unclaimed.get(mark.name)
        if left is None:
            return None
        if (old := left.get(use)) and old.python != mark.python:
            return self._claim(use, 0)
        self._note_objects(mark, is_old=False)
        is_shared = caller.item and self.counters.is_shared(caller.item.queue)
        if not (is_shared or self._workers.had_several(mark.site)):
            caller = evolve(caller, item=None)
        if caller.item and (alike := self._workers.look_alike(mark, caller.item)):
            return Doubt(alike, _ALIKE_ITEMS, may_keep=False)
        found = self._by_marks(use, mark, left, caller)
        if found is None and caller.item:
            same = self._workers.for_same_item(mark, caller.item, left)
            found = self._unless_claimed(tuple(same), _OTHER_WORKER)
        if found is None and caller.loans is not None:
            same = (
                u for u, old in left.items() if (old.site, old.after) == (mark.site, mark.after)
            )
            own = (use for use in same if not self._is_other_borrowers(left[use], mark, caller))
            found = self._unless_claimed(tuple(own), _OTHER_LOAN)
        if found is None and (kept := self._kept_for(mark, left, caller)):
            return self._claim(kept, 0)
        if found is None:
            found = self._left_by_other_code(mark, left, caller)
        if found is None:
            self._count_inputs(mark)
        return found

    def doubt_about_args(self, mark: Mark, caller: Caller) -> str | Doubt | None:
        """For a new step with `args`: it may be one that had none before an edit."""
        left = self._unclaimed.get(mark.name, {})
        if kept := self._kept_for(mark, left, caller):
            return self._claim(kept, 0)
        gone = [
            use
            for use, old in left.items()
            if old.has_other_code_than(mark) and not _is_written_elsewhere(old, mark, caller)
        ]
        return Doubt(tuple(gone), "its handler's code has changed") if gone else None

    def _kept_for(self, mark: Mark, left: dict[str, Mark], caller: Caller) -> str | None:
        kept = (use for use in left if use in self._kept) if self._kept else ()
        return next((u for u in kept if not _is_written_elsewhere(left[u], mark, caller)), None)

    def _by_marks(
        self, use: str, mark: Mark, left: dict[str, Mark], caller: Caller
    ) -> str | Doubt | Contested | None:
        for strength, label in enumerate(_LABELS):
            owner = self._by_label.get((label, getattr(mark, label)))
            if label == "twin" and owner not in left and (own := self._by_own_objects(mark, left)):
                owner = own
            if owner and _is_for_another_item(self._marks[owner], mark):
                same = (mark.site, mark.item)
                owner = next((u for u, old in left.items() if (old.site, old.item) == same), owner)
            elif owner in self.claims and self.claims[owner] > strength:
                return Doubt((owner,), "its steps came in another order, and have no args")
            found = owner if owner in left else self._elsewhere(label, use, mark, left)
            if found and self._is_other_borrowers(left[found], mark, caller):
                if label == "place":
                    return Doubt((found,), _OTHER_LOAN, may_keep=False)
                continue
            if not (found or strength) and caller.item:
                found = self._workers.same_work(mark, caller.item, left)
            if found and self._awaited.get(found, strength) < strength:
                continue  # a branch with a better claim is waiting for it too
            if found and strength and mark.after and self.is_patient:
                self._awaited[found] = strength
                return Contested((found,))
            if found:
                return self._checked(found, mark, strength)
        return None

    def _by_own_objects(self, mark: Mark, left: dict[str, Mark]) -> str | None:
        """An object that all branches share, such as a log, says nothing of which one this is."""
        if not (own := self._own.get(mark.site)):
            return None

        def facts(each: Mark) -> tuple[object, ...]:
            data = [data for n, (_, data) in enumerate(each.each_object) if n in own]
            return each.site, each.after, each.scalars, data

        wanted = facts(mark)
        return next((use for use, old in left.items() if facts(old) == wanted), None)

    def _is_other_borrowers(self, old: Mark, mark: Mark, caller: Caller) -> bool:
        """A loan goes to another branch in each run, so only a branch's own objects tell."""
        if caller.loans is None:
            return False
        pairs = enumerate(zip(old.each_object, mark.each_object, strict=False))
        own = self._own.get(mark.site, set()) - caller.loans
        return any(n in own and a[1] != b[1] for n, (a, b) in pairs)

    def _note_objects(self, mark: Mark, *, is_old: bool) -> None:
        first = self._first_objects.setdefault((mark.site, is_old), mark)
        pairs = enumerate(zip(first.each_object, mark.each_object, strict=False))
        self._own.setdefault(mark.site, set()).update(
            n for n, (one, other) in pairs if one[0] != other[0] and one[1] != other[1]
        )

    def _elsewhere(self, label: str, use: str, mark: Mark, left: dict[str, Mark]) -> str | None:
        """The result of the same function on the same values, which was reached by another way."""
        if (kind := _LABELS[label]) is None:
            old = left.get(use)
            is_same = old and (old.function, old.contents) == (mark.function, mark.contents)
            return (
                use
                if old and is_same and old.site != mark.site and not old.has_other_code_than(mark)
                else None
            )
        inputs, counts = getattr(mark, kind), self._inputs.get((mark.site, kind), Counter())
        if not (mark.after and inputs in counts and 1 < len(counts) == counts.total()):
            return None
        same = (
            each
            for each, old in left.items()
            if (old.site, getattr(old, kind)) == (mark.site, inputs)
        )
        return next((each for each in same if left[each].after != mark.after), None)

    def _checked(self, use: str, mark: Mark, strength: int) -> str | Doubt:
        """New code may reach the same call with other work, as from a longer list."""
        old = self._marks[use]
        if _is_for_another_item(old, mark) and use not in self._kept:
            why = "its loop now has other items, and it has no args"
            return Doubt((*self._left_of_its_site(mark),), why)
        is_same = old.before == mark.before or old.contents == mark.contents
        if is_same or use in self._kept or not old.has_other_code_than(mark):
            return self._claim(use, strength)
        return Doubt((*self._unclaimed[mark.name],), "its handler's code has changed")

    def _left_of_its_site(self, mark: Mark) -> Iterator[str]:
        return (use for use, old in self._unclaimed[mark.name].items() if old.site == mark.site)

    def _unless_claimed(self, uses: tuple[str, ...], why: str) -> Doubt | Contested | None:
        if uses and self.is_patient:
            return Contested(uses)
        return Doubt(uses, why, may_keep=False) if uses else None

    def _left_by_other_code(
        self, mark: Mark, left: dict[str, Mark], caller: Caller
    ) -> Doubt | Contested | None:
        uses = tuple(
            use
            for use, old in left.items()
            if old.python == mark.python and old.site != mark.site and use not in self._kept
            if old.has_other_code_than(mark)
        )
        if uses and caller.is_branch and self.is_patient:
            return Contested(uses)
        return Doubt(uses, "its handler's code has changed") if uses else None

    def is_settled(self, contested: Contested) -> bool:
        return not self.is_patient or all(use in self.claims for use in contested.uses)

    def _claim(self, use: str, strength: int) -> str:
        self.claims[use] = strength
        self.claimed.fire()
        del self._unclaimed[self._marks[use].name][use]
        return use

    def _count_inputs(self, mark: Mark) -> None:
        for kind in filter(None, _LABELS.values()):
            self._inputs.setdefault((mark.site, kind), Counter())[getattr(mark, kind)] += 1


def _is_for_another_item(old: Mark, mark: Mark) -> bool:
    return old.item != mark.item and old.contents != mark.contents


def _is_written_elsewhere(old: Mark, mark: Mark, caller: Caller) -> bool:
    """The old step's function is still in the code, and is not this step's."""
    is_written = any(old.function in nested_digests(code) for code, _ in caller.frames)
    return is_written and old.function != mark.function
