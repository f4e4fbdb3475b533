"""Pins in `peer_list`: as many as fit beside the peers, or one of them in parts."""

from typing import Any

from callboard.actors.messages import OPERATOR
from callboard.actors.names import listed
from callboard.actors.outcomes import Pin

from .results import Sizes, ToolResult, failure, head, present, size_of

_OWN_WORDS = "A pin is its sender's own words."
_HOW_TO_READ = 'Some are cut or left out: find "#group/name" reads one, and "#group/" names all.'
_CUT_SIZE = len(', "more_characters": 65536')


def list_pins(pins: list[Pin], room: int) -> dict[str, Any]:
    """Names come before texts, and short texts are whole before a long one is begun."""
    if not pins:
        return {}
    room -= size_of({"pins": [], "more_pins": len(pins), "pins_note": _OWN_WORDS + _HOW_TO_READ})
    shown = []
    for pin in pins:
        if (size := size_of(pin_entry(pin, "")) + _CUT_SIZE + len(", ")) > room:
            break
        room -= size
        shown.append(pin)
    bodies = {}
    for place, pin in enumerate(sorted(shown, key=lambda pin: size_of(pin.body))):
        bodies[pin] = head(pin.body, max(room, 0) // (len(shown) - place))
        room -= size_of(bodies[pin])
    is_whole = all(bodies.get(pin) == pin.body for pin in pins)
    return present(
        pins=[
            pin_entry(pin, bodies[pin]) | present(more_characters=len(pin.body) - len(bodies[pin]))
            for pin in shown
        ],
        more_pins=len(pins) - len(shown),
        pins_note=_OWN_WORDS if is_whole else f"{_OWN_WORDS} {_HOW_TO_READ}",
    )


def read_pin(pins: list[Pin], find: str, offset: int, sizes: Sizes) -> ToolResult:
    """`find` is `#group/name`, and `offset` counts characters. With no name, it gives the names."""
    group, _, name = find.partition("/")
    by_name = {pin.name: pin for pin in pins if pin.group == group}
    if not name:
        return {"ok": True, "pin_names": list(by_name)}
    if (pin := by_name.get(name)) is None:
        return failure("not_found", f"You see no such pin. In that group: {listed(by_name)}.")
    body = head(pin.body[offset:], sizes.page - size_of(pin_entry(pin, "")))
    end = offset + len(body)
    return {
        "ok": True,
        "pins": [pin_entry(pin, body)],
        "pins_note": _OWN_WORDS,
        **present(next_offset=end < len(pin.body) and end),
    }


def pin_entry(pin: Pin, body: str) -> dict[str, Any]:
    return {
        "group": pin.group,
        "name": pin.name,
        "id": pin.id,
        "source": "operator" if pin.sender == OPERATOR else "peer",
        "from": pin.sender,
        "body": body,
    }
