"""A document's values before anyone interprets them, and the limits on their size."""

import os
from collections.abc import Mapping, Sequence

from attrs import define

MAX_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 100
MAX_VALUES = 2_000_000  # keys count, and a YAML alias counts as all that it stands for


class Unreadable(Exception):
    """A problem that leaves nothing to read, so no other can be looked for."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


@define(eq=False)
class SyntaxNode:
    """`content` is a scalar, a list of values, or `Pairs`."""

    content: object
    line: int | None = None
    bare: bool = False  # unquoted YAML text, whose type is for the reader to say
    comment: str = ""  # a `#word` right after it, which may have been meant as part of it
    source: Sequence[str] = ()  # a YAML file's lines, kept on its root


class Pairs(list[tuple[SyntaxNode, SyntaxNode]]):
    """A mapping as it was written, repeated keys and all."""


def check_depth(depth: int, line: int | None = None) -> None:
    if depth > MAX_DEPTH:
        raise Unreadable(f"nested more than {MAX_DEPTH} levels deep: flatten it", line)


def check_count(count: int, line: int | None = None) -> None:
    if count > MAX_VALUES:
        raise Unreadable(
            f"more than {MAX_VALUES:,} values, counting each YAML alias in full: make it smaller",
            line,
        )


def tree_of(python: object) -> SyntaxNode:
    count = 0

    def convert(item: object, depth: int) -> SyntaxNode:
        nonlocal count
        count += 1
        check_count(count)
        if isinstance(item, Mapping):
            check_depth(depth)
            pairs = [(convert(k, depth + 1), convert(v, depth + 1)) for k, v in item.items()]
            return SyntaxNode(Pairs(pairs))
        if isinstance(item, list | tuple | set | frozenset):
            check_depth(depth)
            ordered = item if isinstance(item, list | tuple) else sorted(item, key=str)
            return SyntaxNode([convert(each, depth + 1) for each in ordered])
        return SyntaxNode(os.fspath(item) if isinstance(item, os.PathLike) else item)

    return convert(python, 1)
