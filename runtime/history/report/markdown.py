"""Markdown as a tree that the page turns into elements. No HTML is made or read on the way.

A node is text, or `[tag, attributes, *children]`. The operator decides on what the page shows, so
text that would lose a word by being formatted is left as it was written.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

Tree = list[Any]

_SIGN = re.compile(
    r"`|\*\w|\*\*\S|\]\(|~~|\| ?:?-|^ {0,3}(?:#{1,6}|[-*+>]|\d{1,9}[.)]) ", re.MULTILINE
)
_MARKS = "\n\r*_`~<>!\\]&#-+:$%=@^{}"  # the parser stops at each
_DEEPEST = 24
_BRACKET_EFFORT = 5  # the parser looks ahead from each one, as deep as it lets brackets nest
_WORD = re.compile(r"[^\W_]+")


def effort_of(text: str) -> int:
    """Roughly how many steps parsing takes. It is 0 for text with no sign of Markdown."""
    if not _SIGN.search(text):
        return 0
    marks = sum(map(text.count, _MARKS)) + len(text) // 100
    return 10 + marks + _BRACKET_EFFORT * text.count("[") + 3 * _most_cells(text)


def _most_cells(text: str) -> int:
    """A table's short rows are filled up to the width of its first."""
    blocks = (block.splitlines() for block in re.split(r"\n\r?\n", text) if "|" in block)
    return sum(len(lines) * max(line.count("|") for line in lines) for lines in blocks)


def tree_of(text: str) -> Tree | None:
    """None if the text is better shown as it is."""
    tree = _nodes(_parser().parse(text))
    is_plain = all(node[0] == "p" and all(isinstance(n, str) for n in node[2:]) for node in tree)
    if is_plain or Counter(_WORD.findall(text)) - Counter(_WORD.findall(" ".join(_texts(tree)))):
        return None
    return tree


@cache
def _parser() -> "MarkdownIt":
    from .markdown_rules import new_parser  # most commands never need it

    return new_parser()


def _nodes(tokens: Sequence["Token"]) -> Tree:
    root: Tree = []
    open_nodes = [root]
    literal: list[bool] = []  # for each open tag, whether its marks are shown as text
    for token in tokens:
        parent = open_nodes[-1]
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.nesting == 1:
            literal.append(len(open_nodes) > _DEEPEST)
            if literal[-1]:
                _add(parent, token.markup)
            else:
                parent.append(node := [token.tag, _attributes(token)])
                open_nodes.append(node)
        elif token.nesting == 0:
            for leaf in _leaves(token):
                _add(parent, leaf)
        elif literal.pop():
            _add(parent, token.markup)
        else:
            open_nodes.pop()
    return root


def _add(parent: Tree, node: Tree | str) -> None:
    if parent and isinstance(node, str) and isinstance(parent[-1], str):
        parent[-1] += node
    else:
        parent.append(node)


def _attributes(token: "Token") -> dict[str, object]:
    if token.tag == "li":
        return {"value": token.info} if token.info else {}
    if token.tag == "ul":
        return {"marker": token.markup}
    if style := token.attrs.get("style"):
        return {"align": str(style).removeprefix("text-align:")}
    return dict(token.attrs) if token.tag in ("a", "img") else {}


def _leaves(token: "Token") -> Tree:
    match token.type:
        case "inline":
            return _nodes(token.children or ())
        case "image":
            return [["img", _attributes(token), token.content]]
        case "fence" | "code_block":
            language = {"language": token.info.strip()} if token.info.strip() else {}
            return [["pre", language, token.content.removesuffix("\n")]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "hr":
            return [["hr", {}]]
        case "unfenced":
            return [["p", {}, token.content]]
    return [token.content] if token.content else []


def _texts(tree: Tree) -> Iterator[str]:
    for node in tree:
        if isinstance(node, str):
            yield node
        else:
            yield from node[1].values()
            yield from _texts(node[2:])
