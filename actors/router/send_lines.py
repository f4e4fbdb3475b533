"""The lines in which deferred sends that are due wait for their recipient.

A line for room is named by its address. One for a rate, or a rolling budget, has the sender's
`rate_key` after that. Only the first of a line is tried, so a long one costs nothing to keep.
"""

from attrs import Factory, define, field

from .. import events as ev


@define
class SendLines:
    places: dict[str, ev.Queued] = Factory(dict)  # by id, oldest first
    lines: dict[str, dict[str, None]] = field(factory=dict, init=False, eq=False)
    # The lines that the command in hand may have let move.
    touched: dict[str, None] = field(factory=dict, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        for id, place in self.places.items():
            self.lines.setdefault(place.line, {})[id] = None

    def put(self, place: ev.Queued) -> None:
        if (old := self.places.get(place.id)) and old.line != place.line:
            self.remove(place.id)
        self.places[place.id] = place
        self.lines.setdefault(place.line, {})[place.id] = None

    def remove(self, id: str) -> None:
        if place := self.places.pop(id, None):
            del self.lines[place.line][id]
            if not self.lines[place.line]:
                del self.lines[place.line]
            self.touch(place.line)

    def touch(self, *names: str) -> None:
        self.touched.update({name: None for name in names if name in self.lines})

    def touch_all(self) -> None:
        self.touch(*sorted(self.lines))
