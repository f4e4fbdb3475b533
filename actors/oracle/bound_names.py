"""What the board remembers of `bind`. The functions themselves end with the host's process."""

from collections import OrderedDict

from attrs import Factory, define

from ..usage import trim

_MOST_NAMES = 10_000
_LONGEST_NAME = 128  # no tool or op has a longer one


@define
class BoundNames:
    names: OrderedDict[str, bool] = Factory(OrderedDict)
    since: float | None = None  # when the first was logged

    def new_among(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(n for n in names if n not in self.names and len(n) <= _LONGEST_NAME)

    def add(self, names: tuple[str, ...], at: float) -> None:
        self.since = at if self.since is None else self.since
        self.names.update(dict.fromkeys(names, True))
        trim(self.names, _MOST_NAMES)
