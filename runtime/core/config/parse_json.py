"""JSON bytes to a tree. YAML parsers refuse some valid JSON, and `json` keeps no line numbers."""

import json
import re

from .syntax_tree import MAX_DEPTH, Pairs, SyntaxNode, Unreadable, check_count, check_depth

_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]|\r\n?|\n|[^\s\[\]{},:"]+')


def parse_json(data: bytes) -> SyntaxNode:
    try:
        text = data.decode(json.detect_encoding(data))
        json.loads(text)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable("not UTF-8 text: save the file as UTF-8", line) from None
    except json.JSONDecodeError as error:
        raise Unreadable(
            f"not valid JSON at column {error.colno} ({error.msg}): JSON takes straight double "
            "quotes, one top-level value, and no comments or trailing commas",
            error.lineno,
        ) from None
    except RecursionError:
        check_depth(MAX_DEPTH + 1)
    except ValueError:
        raise Unreadable("a number has too many digits: quote it") from None
    return _locate(text)


def _locate(text: str) -> SyntaxNode:
    """Walk text that is known to be valid."""
    items: list[SyntaxNode] = []
    enclosing: list[list[SyntaxNode]] = []
    line, count = 1, 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] in "\r\n":
            line += 1
        elif token in "]}":
            inner, items = items, enclosing.pop()
            paired = zip(inner[::2], inner[1::2], strict=True)
            items[-1].content = inner if token == "]" else Pairs(paired)
        else:
            count += 1
            check_count(count, line)
            if token in "[{":
                items.append(SyntaxNode(None, line))
                enclosing.append(items)
                items = []
                check_depth(len(enclosing), line)
            elif token[0] == '"' and "\\" not in token:
                items.append(SyntaxNode(token[1:-1], line))
            else:
                items.append(SyntaxNode(json.loads(token), line))
    return items[0]
