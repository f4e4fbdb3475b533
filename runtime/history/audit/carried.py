"""What tool results cost by staying in a context, where each later model call reads them again."""

from heapq import nlargest

from attrs import Factory, define, evolve, frozen

from callboard.actors.model_call import ModelCall

from .rates import Rate

MOST_CARRIED = 10
CHARACTERS_PER_TOKEN = 4
_MOST_IN_A_LOAD = 60


@frozen
class Result:
    """In a `Load`, `calls` and `nanos` are what the load's own counts were when it came."""

    alias: str
    tool: str
    example: str
    size: int  # in tokens
    calls: int = 0
    nanos: float = 0


@define
class Load:
    """The largest results in one context. A call takes the same time, however many there are."""

    _calls: int = 0
    _nanos: float = 0  # what it cost to carry one token through all of them
    _new: list[Result] = Factory(list)  # no call has read these yet
    _results: list[Result] = Factory(list)

    def add(self, result: Result) -> None:
        self._new.append(result)
        if len(self._new) > _MOST_IN_A_LOAD:
            self._new = nlargest(MOST_CARRIED, self._new, key=lambda each: each.size)

    def carry(self, call: ModelCall, rate: Rate, growth: int) -> list[Result]:
        """Count a call whose context grew by `growth`. It returns the results that may have left.

        A lost cache adds nothing here, since that is counted as waste.
        """
        gone = self.unload(up_to=-growth) if growth < 0 else []
        each_time = rate.input if call.input == call.whole_input else rate.cache_read
        first_time = rate.cache_write if call.cache_write else rate.input
        if call.cache_write_1h:
            first_time = rate.cache_write_1h
        for new in self._new:
            if (size := min(new.size, growth)) > 0:  # a program may cut a result short
                start = self._nanos - (first_time - each_time)
                self._results.append(
                    Result(new.alias, new.tool, new.example, size, self._calls, start)
                )
        self._new.clear()
        self._calls += 1
        self._nanos += each_time
        if len(self._results) > _MOST_IN_A_LOAD:
            largest = nlargest(2 * MOST_CARRIED, self._results, key=lambda each: each.size)
            costliest = nlargest(MOST_CARRIED, self._results, key=self._weight)
            self._results = list({id(each): each for each in largest + costliest}.values())
        return gone

    def unload(self, up_to: float = float("inf")) -> list[Result]:
        """Take out the results of up to this size, each with its own calls and cost."""
        gone = [each for each in self._results if each.size <= up_to]
        self._results = [each for each in self._results if each.size > up_to]
        return [
            evolve(each, calls=self._calls - each.calls, nanos=self._weight(each)[0])
            for each in gone
        ]

    def _weight(self, result: Result) -> tuple[float, int]:
        return result.size * (self._nanos - result.nanos), result.size * (
            self._calls - result.calls
        )


def costliest(results: list[Result]) -> list[Result]:
    """Of those that were unloaded."""
    return nlargest(MOST_CARRIED, results, key=lambda each: (each.nanos, each.size * each.calls))
