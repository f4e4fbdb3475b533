"""Paths, and the routes that match them.

All of a catalog's routes share one trie, walked with a set of live nodes. A match therefore costs
the path's length times the routes still in play: nothing backtracks, and unrelated routes are free.
"""

import re
import reprlib
from collections.abc import Iterable, Iterator

from ..errors import BadArgument

LONGEST_PATH = 4096

_ORIGIN = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://[^/]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def checked_path(path: object) -> str:
    """A user's path, unchanged, once it is known to be fit to match and to log."""
    if not isinstance(path, str):
        raise BadArgument(f"a path is text such as '/cart', not {reprlib.repr(path)}")
    if len(path) > LONGEST_PATH:
        raise BadArgument(
            f"the path has {len(path)} characters; the limit is {LONGEST_PATH}: shorten it"
        )
    if _SURROGATE.search(path):
        raise BadArgument("the path holds a lone surrogate: use valid Unicode text")
    return path


def without_query(path: str) -> str:
    return path.partition("#")[0].partition("?")[0]


def segments_of(path: str) -> list[str]:
    """The part of a path, URL or route that counts in a match. `/` has no segments."""
    path = without_query(path)
    if origin := _ORIGIN.match(path):
        path = path[origin.end() :]
    path = path.rstrip("/").removeprefix("/")
    return path.split("/") if path else []


def is_parameter(segment: str) -> bool:
    return len(segment) > 1 and segment.startswith(":")


class RouteIndex:
    """Finds the names of all the routes that match a path."""

    def __init__(self, routes: Iterable[tuple[str, str]]) -> None:
        self._root = _Node()
        for name, route in routes:
            node = self._root
            for segment in segments_of(route):
                node = node.child(segment)
            node.names.append(name)

    def matching(self, path: str) -> list[str]:
        live = _with_skips([self._root])
        for segment in segments_of(path):
            live = _with_skips(after for node in live for after in node.after(segment))
        return [name for node in live for name in node.names]


class _Node:
    __slots__ = ("deep", "end_sizes", "literals", "names", "repeats", "starred")

    def __init__(self, *, repeats: bool = False) -> None:
        self.repeats = repeats  # this node is a `**`, so it may take any further segment
        self.names: list[str] = []
        self.literals: dict[str, _Node] = {}
        self.deep: _Node | None = None
        # Segments with stars, filed by their fixed head and tail, then by the pieces between.
        self.starred: dict[tuple[str, str], dict[tuple[str, ...], _Node]] = {}
        self.end_sizes: dict[tuple[int, int], None] = {}

    def child(self, segment: str) -> "_Node":
        if segment == "**":
            if self.repeats:
                return self
            self.deep = self.deep or _Node(repeats=True)
            return self.deep
        if is_parameter(segment):
            segment = "*"
        if "*" not in segment:
            return self.literals.setdefault(segment, _Node())
        head, *pieces, tail = segment.split("*")
        self.end_sizes[len(head), len(tail)] = None
        return self.starred.setdefault((head, tail), {}).setdefault(tuple(pieces), _Node())

    def after(self, segment: str) -> Iterator["_Node"]:
        if self.repeats:
            yield self
        if segment in self.literals:
            yield self.literals[segment]
        for head, tail in self.end_sizes:
            end = len(segment) - tail
            if not segment or head > end:
                continue
            for pieces, node in self.starred.get((segment[:head], segment[end:]), {}).items():
                if _holds_in_order(segment[head:end], pieces):
                    yield node


def _with_skips(nodes: Iterable[_Node]) -> dict[_Node, None]:
    """The nodes, once each, and the `**` after any of them, which may match no segment."""
    live: dict[_Node, None] = {}
    for node in nodes:
        live[node] = None
        if node.deep:
            live[node.deep] = None
    return live


def _holds_in_order(text: str, pieces: tuple[str, ...]) -> bool:
    # The leftmost place for a piece leaves most room for the rest, so no other needs trying.
    position = 0
    for piece in pieces:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return True
