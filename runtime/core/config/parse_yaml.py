"""YAML bytes to a tree.

It is built from the parser's events, since PyYAML's composers recurse (the C one until the
process crashes) and would meet a limit only after the damage was done.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import yaml
from attrs import define, field
from yaml.reader import Reader, ReaderError

from .syntax_tree import (
    MAX_BYTES,
    MAX_DEPTH,
    Pairs,
    SyntaxNode,
    Unreadable,
    check_count,
    check_depth,
)

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_COMMENT_AFTER = re.compile(r"\s*(#[\w-]+)")
_INDENT = re.compile(r" *(?=[^\s#])")
_HIDDEN_KEY = re.compile(r" *(#[\w-]+):\s*(\{|$)")
_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_TAG}str")
_JSON_TAGS = (None, *(_TAG + name for name in ("map", "seq", "int", "float", "bool", "null")))
_HINTS = (
    ("^```", "remove the Markdown fence (```) around the file"),
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^ *\xa0|[:-]\xa0", "replace the non-breaking spaces with ordinary ones"),
    ("[\u2018\u2019\u201c\u201d]", "replace the curly quotes with straight ones"),
    (r"[\[{,:] *#[\w-]", 'an unquoted # starts a comment: quote it, as in "#backend"'),
    (r"[:\[,-] +[@*`%]", "quote text that starts with @, *, ` or %"),
    (r'"[^"]*\\', "in double quotes a backslash starts an escape: use single quotes"),
    (r"^[^{\[]*: [^{\[]*: ", "quote text that has a colon in it"),
)


@define
class _Extent:
    """A value, and how big it is with its aliases written out."""

    value: SyntaxNode
    values: int = 1
    characters: int = 0
    depth: int = 0
    anchor: str | None = None
    bracketed: bool = False
    items: list[SyntaxNode] = field(factory=list)


def parse_yaml(data: bytes) -> SyntaxNode:
    try:
        lines = _BREAK.split(Reader(data).prefix(len(data)).removeprefix("\ufeff"))
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise Unreadable(
            f"not UTF-8 text ({error.reason}): save the file as plain text in UTF-8", line
        ) from None
    builder = _Builder(lines)
    try:
        for event in yaml.parse(data, _PARSER):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or ""):  # libyaml's look-ahead met its own limit first
            check_depth(MAX_DEPTH + 1, builder.open_bracket)
        raise _explain(error, lines, builder.open_bracket) from None
    root = builder.root or SyntaxNode(None, 1)
    root.source = lines
    return root


def hidden_keys(lines: Sequence[str], line: int) -> Iterator[tuple[int, str]]:
    """Each `#word:` that looks like a key of the block opened at `line`, with its own line."""
    opener = _INDENT.match(lines[line - 1]) if line <= len(lines) else None
    if not opener:
        return
    shallowest = sys.maxsize
    for number, text in enumerate(lines[line:], line + 1):
        indent, key = _INDENT.match(text), _HIDDEN_KEY.match(text)
        if key and opener.end() < key.start(1) <= shallowest:
            shallowest = key.start(1)
            yield number, key[1]
        elif indent:
            if indent.end() <= opener.end():
                return
            shallowest = min(shallowest, indent.end())


class _Builder:
    def __init__(self, lines: list[str]) -> None:
        self.root: SyntaxNode | None = None
        self._lines = lines
        self._open: list[_Extent] = []
        self._anchors: dict[str, _Extent] = {}
        self._values = 0
        self._characters = 0

    @property
    def open_bracket(self) -> int | None:
        """The line of the innermost `[` or `{` that is not yet closed."""
        return self._open[-1].value.line if self._open and self._open[-1].bracketed else None

    @property
    def _in_env(self) -> bool:
        """Whether the next value is under a key `env`, and so may be a secret."""
        return any(len(each.items) % 2 and each.items[-1].content == "env" for each in self._open)

    def take(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            scalar = _Extent(self._scalar(event, line), 1, len(event.value), anchor=event.anchor)
            self._count(scalar, line)
            self._place(scalar)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._check_tag(event.tag, line)
            opened = _Extent(SyntaxNode(None, line), depth=1, anchor=event.anchor)
            opened.bracketed = bool(event.flow_style)
            self._open.append(opened)
            self._count(opened, line)
            check_depth(len(self._open), line)
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            paired = zip(done.items[::2], done.items[1::2], strict=True)
            is_list = isinstance(event, yaml.SequenceEndEvent)
            done.value.content = done.items if is_list else Pairs(paired)
            self._place(done)
        elif isinstance(event, yaml.AliasEvent):
            self._alias(str(event.anchor), line)

    def _scalar(self, event: Any, line: int) -> SyntaxNode:
        self._check_tag(event.tag, line)
        if event.style or event.tag in _TEXT_TAGS:
            return SyntaxNode(event.value, line)
        if event.value.startswith("\xa0") or ":\xa0" in event.value.partition(" ")[0]:
            raise Unreadable("replace the non-breaking spaces with ordinary ones", line)
        end = event.end_mark
        text = self._lines[end.line] if end.line < len(self._lines) else ""
        comment = _COMMENT_AFTER.match(text, end.column)
        return SyntaxNode(event.value, line, True, comment[1] if comment else "")

    def _alias(self, name: str, line: int) -> None:
        if name not in self._anchors:
            name = "..." if self._in_env else name
            raise Unreadable(
                f"*{name} names no finished &{name} anchor: define it earlier, or quote the text",
                line,
            )
        target = self._anchors[name]
        check_depth(len(self._open) + target.depth, line)
        self._count(target, line)
        self._place(_Extent(target.value, target.values, target.characters, target.depth))

    def _count(self, extent: _Extent, line: int) -> None:
        self._values += extent.values
        self._characters += extent.characters
        check_count(self._values, line)
        if self._characters > MAX_BYTES:
            raise Unreadable(
                f"its YAML aliases expand past {MAX_BYTES >> 20} MiB: make it smaller", line
            )

    def _place(self, extent: _Extent) -> None:
        if extent.anchor:
            self._anchors[extent.anchor] = extent
        if self._open:
            parent = self._open[-1]
            parent.items.append(extent.value)
            parent.values += extent.values
            parent.characters += extent.characters
            parent.depth = max(parent.depth, extent.depth + 1)
        elif extent.value.content == "":
            return  # a stray `---` holds nothing
        elif self.root is None:
            self.root = extent.value
        else:
            raise Unreadable(
                "a second YAML document starts here: remove the `---` above, or use two files",
                extent.value.line,
            )

    def _check_tag(self, tag: str | None, line: int) -> None:
        if tag not in _JSON_TAGS and tag not in _TEXT_TAGS:
            shown = "!..." if self._in_env else str(tag).replace(_TAG, "!!")
            raise Unreadable(f"the YAML tag {shown!r} is not supported: remove or quote it", line)


def _explain(error: yaml.MarkedYAMLError, lines: list[str], bracket: int | None) -> Unreadable:
    # A bracket or quote left open is noticed lines later, so look where it began too.
    marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark] or [0]
    last = min(marks[0], len(lines) - 1)
    first = marks[-1] if "block" not in (error.context or "") else last
    first = min(first, bracket - 1) if bracket else first
    what = f"not valid YAML ({', '.join(filter(None, (error.context, error.problem)))})"
    for pattern, fix in _HINTS:
        for index in (*range(first, min(last, first + 20)), last):
            if re.search(pattern, lines[index][:500]):
                return Unreadable(f"{what}: {fix}", index + 1)
    since = f" from line {first + 1} on" if first < last else ""
    return Unreadable(f"{what}: check the indentation, brackets and quotes{since}", last + 1)
