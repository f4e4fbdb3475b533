"""Who may pin, how much may be pinned, and when a send changes its group's pins."""

from attrs import evolve

from .. import events as ev
from ..messages import OPERATOR, Letter, Message, Reason, Status
from ..names import listed
from ..outcomes import Outcome, Refusal
from .context import RouterContext
from .routing import Route
from .state import RouterState

MOST_PINS = 32  # in one group
MOST_GROUP_BYTES = 65_536
MOST_BOARD_BYTES = 4_000_000


def permitted(state: RouterState, message: Message, found: Route | Refusal) -> Route | Refusal:
    """The route, if the sender may pin there."""
    to, sender = message.to, message.sender
    if not to.startswith("#"):
        if isinstance(found, Refusal) and found.reason is not Reason.UNKNOWN_RECIPIENT:
            return found
        detail = "A pin is kept for a group. Send it to a #group, or leave pin out."
        return Refusal(Reason.CANNOT_PIN, detail)
    name, group = to[1:], state.directory.group(to[1:])
    if isinstance(found, Refusal) and found.reason is Reason.NO_RECIPIENTS:
        found = Route((), name, group)  # those who join later will see it
    if isinstance(found, Refusal) or group is None:
        return found
    if state.remote.identity and not _unpins(message):
        detail = "Pins are not shared between a cluster's nodes. Send the text without pin."
        return Refusal(Reason.CANNOT_PIN, detail)
    if message.account and sender != OPERATOR:
        detail = "Every account would see a pin. Send the text without pin."
        return Refusal(Reason.CANNOT_PIN, detail)
    if group.lead is not None and sender not in (group.lead, OPERATOR):
        detail = (
            f"Only {group.lead}, the lead of {to}, and the operator change its pins. "
            f"Ask {group.lead} to do it, or send the text without pin."
        )
        return Refusal(Reason.CANNOT_PIN, detail)
    if sender != OPERATOR and sender not in state.directory.members_of(name):
        detail = (
            f"Only members of {to} and the operator change its pins. "
            f"Add {name} to your groups, or send the text without pin."
        )
        return Refusal(Reason.CANNOT_PIN, detail)
    return found


def check(state: RouterState, message: Message, found: Route | Refusal) -> Route | Refusal:
    """The route, if the sender may pin there and the change can be made now."""
    found = permitted(state, message, found)
    if isinstance(found, Refusal):
        return found
    to, name, pins = message.to, message.pin or "", state.pins.of(message.to[1:])
    if _unpins(message):
        if name in pins:
            return found
        detail = f"Blank text unpins, and {to} has no pin {name}. Its pins are: {listed(pins)}."
        return Refusal(Reason.CANNOT_PIN, detail)
    size = len(message.body.encode())
    in_group = size + sum(kept.size for other, kept in pins.items() if other != name)
    on_board = state.pins.size_with(to[1:], name, size)
    if name not in pins and len(pins) >= MOST_PINS:
        problem = f"{to} has {MOST_PINS} pins, which is the limit. Replace one"
    elif in_group > MOST_GROUP_BYTES:
        problem = (
            f"The pins of {to} would come to {in_group} bytes; the limit is {MOST_GROUP_BYTES}. "
            "Put the text in a file and pin its path"
        )
    elif on_board > MOST_BOARD_BYTES:
        problem = (
            f"The board's pins would come to {on_board} bytes; the limit is {MOST_BOARD_BYTES}. "
            "Put the text in a file and pin its path"
        )
    else:
        return found
    detail = f"{problem}, or unpin one by sending blank text. {to} has: {listed(pins)}."
    return Refusal(Reason.PIN_LIMIT, detail)


def as_offered(state: RouterState, letter: Letter) -> Letter:
    """A send that changes a pin is no duplicate, even if it brings back a recent text."""
    message = letter.message
    kept = state.pins.of(message.to[1:]).get(message.pin or "")
    return letter if kept and kept.pin.body == message.body else evolve(letter, again=True)


def keep(context: RouterContext, letter: Letter, outcome: Outcome) -> Outcome:
    """Change the pin, unless the send was refused, as a whole or by every recipient."""
    statuses = {delivery.status for delivery in outcome.deliveries}
    if outcome.refusal or statuses == {Status.REFUSED}:
        return outcome
    message = letter.message
    if _unpins(message):
        context.emit(ev.Unpinned, message.sender, letter=letter)
        return evolve(outcome, unpinned=message.pin)
    context.emit(ev.Pinned, message.sender, letter=letter)
    return evolve(outcome, pinned=message.pin)


def _unpins(message: Message) -> bool:
    return not message.body.strip()
