"""The current pins of each group."""

from attrs import Factory, define

from ..outcomes import Pin

_PIN_BYTES = 512  # what a pin takes beside its text, so that the bytes bound the count too


@define
class KeptPin:
    pin: Pin
    size: int  # of its text, as UTF-8
    # These say whose inbound policy lets it through.
    sender_groups: tuple[str, ...] = ()
    forced: bool = False
    released_to: tuple[str, ...] = ()
    # Those of its message.
    job: str | None = None
    account: str | None = None
    conversation: str | None = None


@define
class PinTable:
    groups: dict[str, dict[str, KeptPin]] = Factory(dict)  # by group, without its `#`, then name
    size: int = 0

    def of(self, group: str) -> dict[str, KeptPin]:
        return self.groups.get(group, {})

    def put(self, group: str, kept: KeptPin) -> None:
        self.size = self.size_with(group, kept.pin.name, kept.size)
        self.groups.setdefault(group, {})[kept.pin.name] = kept

    def remove(self, group: str, name: str) -> None:
        self.size -= self.groups[group].pop(name).size + _PIN_BYTES
        if not self.groups[group]:
            del self.groups[group]

    def size_with(self, group: str, name: str, size: int) -> int:
        """The table's size once a text of `size` bytes is kept under this name."""
        old = self.of(group).get(name)
        return self.size + size + (-old.size if old else _PIN_BYTES)
