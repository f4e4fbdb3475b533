"""Finds a chat's items in a file: bare, as lines, or in a list under some key."""

from collections.abc import Callable, Iterator

from attrs import frozen

from callboard.actors.plain_json import Json

from .chat_fields import object_of
from .entries import Skipped
from .input_file import InputFile

USUAL_KEYS = ("messages", "history", "chat_history", "message_thread", "conversation", "items")
_DEEPEST = 7
_NO_MESSAGE = Skipped("entries that are no message")
_NO_HOLDER: Json = {}

IsItem = Callable[[Json], bool]


@frozen
class Item:
    fields: Json
    holder: Json  # the object that has the list, empty for a bare one
    path: tuple[str, ...]  # the keys that lead to the list


def has_items(file: InputFile, is_item: IsItem) -> bool:
    return any(_search(value, is_item) for value in file.first_values)


def first_items(file: InputFile, is_item: IsItem) -> list[Item]:
    found = (each for value in file.first_values for each in _search(value, is_item))
    return [each for each in found if isinstance(each, Item)]


def items_of(file: InputFile, is_item: IsItem) -> Iterator[Item | Skipped]:
    """A line may be an array too: a whole chat, or a tuple from a stream."""
    for _, value in file.values():
        yield from _search(value, is_item) or [_NO_MESSAGE]


def _search(
    value: object,
    is_item: IsItem,
    holder: Json = _NO_HOLDER,
    path: tuple[str, ...] = (),
    depth: int = 0,
) -> list[Item | Skipped]:
    if isinstance(value, dict) and is_item(value):
        return [Item(value, holder, path)]
    if depth == _DEEPEST:
        return []
    if isinstance(value, list):
        # LangGraph streams each message in a pair with facts about its node.
        if len(value) == 2 and "langgraph_node" in object_of(value[1]):
            return _search(value[0], is_item, value[1], path, depth + 1)
        each = [_search(item, is_item, holder, path, depth + 1) for item in value]
        if any(each):
            return [found for some in each for found in some or [_NO_MESSAGE]]
    if not isinstance(value, dict):
        return []
    lists = {
        key: found
        for key, child in value.items()
        # A lone object with a name and a text is too common to be taken for a chat.
        if (key == "messages" or not (isinstance(child, dict) and is_item(child)))
        and (found := _search(child, is_item, value, (*path, key), depth + 1))
    }
    if not lists:
        return []
    # A second list is usually one agent's copy of the same chat.
    chosen = lists.pop(max(lists, key=lambda key: (key in USUAL_KEYS, len(lists[key]))))
    return chosen + [Skipped(f"entries under {key!r}", len(rest)) for key, rest in lists.items()]
