"""What one response of a model says to its job's stream."""

from callboard.core.operations.turn import TurnOperations

_STARTS_OF_JSON = ("{", "[", "`")


class Speech:
    """Use it inside the model's step, so that its text is logged or taken back with that."""

    def __init__(
        self, turn: TurnOperations, *, is_heard: bool, is_live: bool, is_structured: bool
    ) -> None:
        self.is_live = is_live and is_heard  # so the model is to be asked for a stream
        self._turn, self._is_heard, self._is_structured = turn, is_heard, is_structured
        self._pieces: list[str] = []
        self._has_begun = False

    def is_for_readers(self, text: str) -> bool:
        """A structured output is not: it is the answer's `data`."""
        start = text.lstrip()[:1]
        return (
            self._is_heard
            and bool(start)
            and not (self._is_structured and start in _STARTS_OF_JSON)
        )

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        if self._has_begun:
            self._turn.say(piece)
        elif self.is_for_readers(text := "".join(self._pieces)):
            self._has_begun = True
            self._turn.say(text)
        else:
            self._pieces = [text]

    def start_again(self) -> None:
        """For another request within the step, as to a fallback."""
        if self._has_begun:
            self._turn.take_back()
        self._pieces, self._has_begun = [], False

    def finish(self, text: str) -> None:
        """`text` is that of the whole response, which a hook may have changed."""
        if not text.startswith("".join(self._pieces)):
            self.start_again()
        self.add(text[sum(map(len, self._pieces)) :])
