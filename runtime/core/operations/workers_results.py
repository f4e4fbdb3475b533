"""The recorded results of steps that workers took for the items of a queue.

Workers share out their items anew in each run, so the step before says nothing of whose a result
is. Only the item does, and the objects that a worker has to itself.
"""

from collections.abc import Iterator

from .step_marks import Mark, WorkersItem


class WorkersResults:
    """For one run of a handler. `left` is always the results of a name that are unclaimed."""

    def __init__(self, marks: dict[str, Mark]) -> None:
        self._by_site: dict[str, dict[str, Mark]] = {}
        self._told_apart: set[str] = set()  # the sites whose items all look different
        self._common: dict[str, tuple[set[int], bool]] = {}
        self._with_several = {mark.site for mark in marks.values() if mark.worker not in ("", "1")}
        for use, mark in marks.items():
            if mark.worker:
                self._by_site.setdefault(mark.site, {})[use] = mark

    def had_several(self, site: str) -> bool:
        """Workers at one queue. One that has a queue to itself is a branch like any other."""
        return site in self._with_several

    def look_alike(self, mark: Mark, item: WorkersItem) -> tuple[str, ...]:
        """All of the site's, if several workers had items that differ only in what is not read."""
        olds = self._by_site.get(mark.site, {})
        if item.is_read_whole or mark.site in self._told_apart:
            return ()
        shared, _ = self._shared_places(mark.site)
        items = {(_looks_of(old, shared), _objects_at(old, item.places)) for old in olds.values()}
        if len({values for values, _ in items}) < len(items) and self.had_several(mark.site):
            return tuple(olds)
        self._told_apart.add(mark.site)
        return ()

    def same_work(self, mark: Mark, item: WorkersItem, left: dict[str, Mark]) -> str | None:
        """A result for an equal item, whose other objects are equal or were every worker's."""
        shared, is_known = self._shared_places(mark.site)
        for use in self.for_same_item(mark, item, left) if item.is_read_whole else ():
            pairs = enumerate(zip(left[use].each_object, mark.each_object, strict=False))
            others = [(n, old[1] == new[1]) for n, (old, new) in pairs if n not in item.places]
            if all(n in shared if is_known else is_equal for n, is_equal in others):
                return use
        return None

    def for_same_item(self, mark: Mark, item: WorkersItem, left: dict[str, Mark]) -> Iterator[str]:
        wanted = mark.site, mark.values_of(item)
        olds = (each for each in left.items() if each[1].scalars == mark.scalars)
        return (use for use, old in olds if (old.site, old.values_of(item)) == wanted)

    def _shared_places(self, site: str) -> tuple[set[int], bool]:
        """Where all its steps had one object, and whether that was in several workers."""
        if site not in self._common:
            olds = self._by_site.get(site, {}).values()
            places = enumerate(zip(*(old.each_object for old in olds), strict=False))
            shared = {n for n, objects in places if len({number for number, _ in objects}) == 1}
            self._common[site] = shared, len({old.worker for old in olds}) > 1
        return self._common[site]


def _objects_at(mark: Mark, places: frozenset[int]) -> tuple[str, ...]:
    return tuple(number for n, (number, _) in enumerate(mark.each_object) if n in places)


def _looks_of(mark: Mark, shared: set[int]) -> tuple[str, ...]:
    own = (data for n, (_, data) in enumerate(mark.each_object) if n not in shared)
    return mark.scalars, mark.item, *own
