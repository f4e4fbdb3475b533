"""Which earlier model call a call goes on from.

One alias may have several contexts at once, such as a delegate's or a parallel job's, and a log
does not name them. They are told apart by their sizes, and by what each left in the cache.
"""

from attrs import Factory, define

from callboard.actors.model_call import ModelCall

from .carried import Load

MOST_CONTEXTS = 8  # of one alias
_TRIMMED = 0.9  # a context that keeps this much of its size has only dropped some reasoning
_NEAR = 0.8  # of two contexts this close in size, the later is the likelier
_UNCACHED_END = 2000  # tokens


@define(eq=False)
class Context:
    """What a model is sent again at each call, as it was at the latest."""

    call: ModelCall
    at: float
    thread: str | None
    is_read: bool = False  # some call read the cache
    life: int | None = None  # of the cache in seconds, if some call wrote to it
    load: Load = Factory(Load)

    @property
    def size(self) -> int:
        return self.call.whole_input

    @property
    def cached(self) -> int:
        return self.size - self.call.input

    def go_on(self, call: ModelCall, at: float, thread: str | None) -> None:
        self.call, self.at, self.thread = call, at, thread
        self.is_read |= call.cache_read > 0
        if call.cache_write or call.cache_write_1h:
            self.life = 3600 if call.cache_write_1h > call.cache_write else 300


def continued(contexts: list[Context], call: ModelCall) -> Context | None:
    """`contexts` has the latest last. None if the call starts afresh, as after a compaction."""
    size, read = call.whole_input, call.cache_read
    for context in reversed(contexts):
        if read and read == context.cached and context.size <= size:
            return context
    if size == call.input:  # a side call, beside a conversation that writes to the cache
        contexts = [each for each in contexts if each.life is None]
    if not contexts:
        return None
    grown = [each for each in contexts if each.size <= size]
    if size < (latest := contexts[-1]).size:
        if size >= _TRIMMED * latest.size:
            return latest
        grown = [each for each in grown if read and each.size - read <= _UNCACHED_END]
    largest = max((each.size for each in grown), default=0)
    return next((each for each in reversed(grown) if each.size >= _NEAR * largest), None)
