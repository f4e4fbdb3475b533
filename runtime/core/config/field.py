"""A place in a document, read as whatever the reader expects there.

Each method returns its default for a key that was left out. For a wrong value it notes a problem
and returns a placeholder of the right type.
"""

import math
import os
import re
import reprlib
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

from callboard.actors.errors import BadArgument, ConfigError
from callboard.actors.names import listed, nearest

from .parse_yaml import hidden_keys
from .problems import Problems
from .scalars import NULLS, flag_of, json_of, number_of
from .syntax_tree import Pairs, SyntaxNode

T = TypeVar("T")

_CURLY = re.compile("[\u2018\u201c\u201e][^\u201c\u201d]*[\u2019\u201c\u201d]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SIMPLE_KEY = re.compile(r"[\w#$/-]{1,64}")
_VARIABLE = re.compile(r"[A-Za-z_][\w.-]*")
_ABSENT = SyntaxNode(None)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The fix for a name that is not among `known`."""
    every = list(known)
    close = nearest(name[:100].lower(), every)
    return f"did you mean {close[0]!r}?" if close else f"use one of {listed(every)}"


class Field:
    __slots__ = ("_key", "_parent", "_problems", "failed", "line", "syntax")

    def __init__(
        self,
        problems: Problems,
        value: SyntaxNode,
        line: int | None,
        parent: "Field | None" = None,
        key: str | int = "",
    ) -> None:
        self._problems = problems
        self.syntax = value
        self._parent = parent
        self._key = key
        self.line = line
        self.failed = False  # a problem was noted here, so what was read is a placeholder

    @property
    def file(self) -> str:
        return self._problems.file

    @property
    def folder(self) -> Path:
        """What this document's relative paths start from."""
        return self._problems.folder

    @property
    def path(self) -> str:
        """Such as `tools[2].steps[0].op`."""
        if self._parent is None:
            return ""
        above, key = self._parent.path, self._key
        if isinstance(key, int) or not _SIMPLE_KEY.fullmatch(key):
            return f"{above}[{reprlib.repr(key)}]"
        return f"{above}.{key}" if above else key

    @property
    def where(self) -> str:
        """`file:line: path`, as a problem starts."""
        return self._problems.where(self.line, self.path)

    @property
    def present(self) -> bool:
        return self.syntax is not _ABSENT

    @property
    def is_null(self) -> bool:
        """Left out, empty or `null`. `key: #word` is not: every method reports it."""
        value = self.syntax
        if value.bare and value.content in NULLS:
            return bool(value.content) or not value.comment
        return value.content is None

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.syntax.content, Pairs)

    @property
    def is_list(self) -> bool:
        return type(self.syntax.content) is list

    def problem(self, message: str) -> None:
        """Note what is wrong here, as "cause: fix"."""
        self.failed = True
        self._problems.add(self.line, self.path, message)

    def expected(self, what: str) -> None:
        """Note that this value is not `what`, naming the likely typo if there is one."""
        if not self._mistyped():
            self.problem(f"expected {what}, found {self._found()}")

    def text(self, default: str = "") -> str:
        """Free text, exactly as typed: `no`, `007` and `1.10` are text here."""
        text = self._scalar_text("text")
        if text and self.syntax.comment:
            self.problem(
                f"YAML drops {self.syntax.comment} and all after it as a comment: "
                "quote the whole text, or put a space after # if it is a comment"
            )
        return default if text is None else text

    def name(self, clean: Callable[[str], str] = str.strip, default: str = "") -> str:
        """One word, through `clean` (such as `alias_of`), which may raise `BadArgument`."""
        text = self._scalar_text("a name")
        try:
            return default if text is None else clean(text)
        except BadArgument as error:
            self.problem(str(error))
            return default

    def names(self, clean: Callable[[str], str] = str.strip) -> tuple[str, ...]:
        """A list of different names, or one name."""
        found: dict[str, None] = {}
        for item in self.items():
            name = item.name(clean)
            if name in found:
                item.problem(f"{name!r} is listed twice: remove one")
            elif not item.failed:
                found[name] = None
        return tuple(found)

    def choice(self, options: Collection[str], default: str = "") -> str:
        """One of the lower-case `options`, in any case."""
        word = self.name().lower()
        if word in options:
            return word
        if self.present and not self.failed:
            self.problem(f"{reprlib.repr(word)} is not known: {suggestion(word, options)}")
        return default

    def flag(self, default: bool = False) -> bool:
        flag = flag_of(self.syntax.content)
        if flag is None and self.present:
            self.expected("true or false")
        return default if flag is None else flag

    def integer(self, default: int = 0, *, least: int = 0) -> int:
        number = number_of(self.syntax.content)
        if number is not None and number >= least and number == int(number):
            return int(number)
        if self.present:
            self.expected(f"a whole number, {least} or more, in digits alone")
        return default

    def number(self, default: float = 0.0, *, positive: bool = False) -> float:
        """A finite number that is not negative."""
        number = number_of(self.syntax.content)
        if number is not None and (number > 0 if positive else number >= 0):
            return float(number)
        if self.present:
            bound = "above 0" if positive else "0 or more"
            self.expected(f"a number, {bound}, with no unit (such as 30 or 0.5)")
        return default

    def items(self) -> list["Field"]:
        """A list's items. Nothing is an empty list, and any other value a list of one."""
        content = self.syntax.content
        if type(content) is not list:
            return [] if self.is_null else [self]
        return [Field(self._problems, v, v.line, self, index) for index, v in enumerate(content)]

    def absent(self, key: str) -> "Field":
        """Stands for a key that this mapping lacks."""
        return Field(self._problems, _ABSENT, self.line, self, key)

    def entries(self, clean: Callable[[str], str] = str) -> dict[str, "Field"]:
        """A mapping whose keys the user chooses, each through `clean`. Nothing is an empty one."""
        content = self.syntax.content
        if isinstance(content, Pairs):
            return self._entries(content, clean)
        if not self.is_null:
            self.expected("a mapping (`key: value`, with a space after the colon)")
        return {}

    def fields(self, *known: str, required: Iterable[str] = ()) -> "Fields":
        """A mapping with fixed keys: those in `known` and in `required`."""
        needed = tuple(required)
        allowed = known + needed
        fields = Fields(self)
        for key, node in self.entries().items():
            if key in allowed:
                fields[key] = node
            elif ":" in key:
                node.problem("unknown key: put a space after the colon")
            else:
                node.problem(f"unknown key: {suggestion(key, dict.fromkeys(allowed))}")
        if self.is_mapping or self.is_null:
            for key in needed:
                if key not in fields:
                    self.problem(f"{key!r} is missing: add it")
        return fields

    def variables(self) -> dict[str, str]:
        """Environment variables. They may be secrets, so no problem quotes any part of them."""
        unshown = Problems(self.file, self.folder)
        entries = Field(unshown, self.syntax, self.line).entries()
        if unshown:
            self.problem("expected a mapping of `NAME: value`, with each name once")
        variables = {}
        for name, node in entries.items():
            content = node.syntax.content
            variables[name] = str(content).lower() if isinstance(content, bool) else node.text()
            if not _VARIABLE.fullmatch(name):
                fix = "not a variable's name: write `NAME: value`, with a space after the colon"
            elif node.failed or "\0" in variables[name]:
                fix = 'a value is not plain text: put it in straight quotes, or write "" for none'
            else:
                continue
            self._problems.add(node.line, self.path, fix)
        return variables

    def refuse_hidden_keys(self) -> None:
        """For a mapping keyed by group, where YAML would silently drop a `#backend:` line."""
        root = self
        while root._parent:
            root = root._parent
        for line, key in hidden_keys(root.syntax.source, self.line or 1):
            self._problems.add(
                line,
                self.path,
                f"an unquoted {key} is a YAML comment: write {key[1:]}, "
                "or put a space after # to comment it out",
            )

    def json(self) -> Any:
        """This subtree as plain JSON values; `None` if left out."""
        if self.is_mapping:
            return {key: node.json() for key, node in self.entries().items()}
        if self.is_list:
            return [node.json() for node in self.items()]
        content = self.syntax.content
        if self.syntax.bare and not self._mistyped():
            content = json_of(str(content))
        if isinstance(content, str):
            return self.text()
        if isinstance(content, float) and not math.isfinite(content):
            self.problem("JSON has no NaN or infinity: use a finite number, or quote it")
        elif content is None or isinstance(content, int | float):
            return content
        else:
            self.expected("a JSON value")
        return None

    def file_path(self) -> Path:
        """A path, relative to this document's folder."""
        return self._problems.folder / os.path.expanduser(self.name())

    def include(self, load: Callable[[Path], T]) -> T | None:
        """Load the file named here. Its problems join this document's."""
        path = self.file_path()
        if self.failed:
            return None
        if not path.exists():
            self.problem(f"there is no file {str(path)!r}: give a path relative to this file")
            return None
        try:
            return load(path)
        except ConfigError as error:
            self.failed = True
            self._problems.adopt(self.line, error)
            return None

    def _entries(self, pairs: Pairs, clean: Callable[[str], str]) -> dict[str, "Field"]:
        own: dict[str, Field] = {}
        merged: dict[str, Field] = {}
        for key, value in pairs:
            if key.bare and key.content == "<<":
                for base in Field(self._problems, value, key.line, self, "<<").items():
                    if not isinstance(base.syntax.content, Pairs):
                        base.expected("a mapping to merge, such as *defaults")
                        continue
                    for name, node in self._entries(base.syntax.content, clean).items():
                        merged.setdefault(name, node)
                continue
            label = key.content if isinstance(key.content, str) else "?"
            # A key is never null: `null` is a fine alias.
            spelled = SyntaxNode(label) if key.bare and label in NULLS else key
            key_node = Field(self._problems, spelled, key.line, self, label)
            name = key_node.name(clean)
            if key_node.failed:
                continue
            node = Field(self._problems, value, key.line, self, name)
            if name in own:
                first = f" (first on line {own[name].line})" if key.line else ""
                node.problem(f"repeated key{first}: keep one, or merge the two")
            else:
                own[name] = node
        return merged | own if merged else own

    def _scalar_text(self, what: str) -> str | None:
        content = self.syntax.content
        if not self.present or self._mistyped():
            return None
        if self.is_null or isinstance(content, bool) or not isinstance(content, str | int | float):
            self.expected(what)
            return None
        text = str(content)
        if not text.isascii() and _SURROGATE.search(text):
            self.problem("holds half of a surrogate pair: write the character itself")
            return None
        return text

    def _mistyped(self) -> bool:
        value = self.syntax
        if not value.bare:
            return False
        if value.comment and not value.content:
            self.problem(f'an unquoted {value.comment} is a YAML comment: write "{value.comment}"')
        elif _CURLY.fullmatch(str(value.content)):
            self.problem("curly quotes do not quote in YAML: use straight ones")
        else:
            return False
        return True

    def _found(self) -> str:
        if self.is_null:
            return "null (quote it if it is text)" if self.syntax.content else "nothing"
        if self.is_mapping:
            return "a mapping"
        return "a list" if self.is_list else reprlib.repr(self.syntax.content)


class Fields(dict[str, Field]):
    """The keys that were given. Looking up any other gives a field that is not `present`."""

    def __init__(self, owner: Field) -> None:
        self._owner = owner

    def __missing__(self, key: str) -> Field:
        return self._owner.absent(key)
