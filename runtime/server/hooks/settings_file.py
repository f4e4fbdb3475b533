"""A program's settings file, in JSON or TOML, edited so that the rest of it stays as it was."""

import codecs
import copy
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from callboard.actors.errors import CallboardError


class SettingsError(CallboardError):
    """The message names the file and the fix."""


class SettingsFile:
    """`data` is empty for a file that does not exist. Nothing is written until `save`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.existed = path.exists()
        raw = path.read_bytes() if self.existed else b""
        self._bom = codecs.BOM_UTF8 if raw.startswith(codecs.BOM_UTF8) else b""
        self._newline = "\r\n" if b"\r\n" in raw else "\n"
        self._is_toml = path.suffix == ".toml"
        try:
            self._text = raw.decode("utf-8-sig").replace("\r\n", "\n")
            self.data: Any = self._parse()
        except UnicodeDecodeError:
            raise SettingsError(f"{path} is not UTF-8 text: save it as that") from None
        except (ValueError, TOMLKitError, RecursionError) as error:
            kind = "TOML" if self._is_toml else "JSON"
            raise SettingsError(f"{path} is not valid {kind} ({error}): correct it") from None
        if not isinstance(self.data, dict):
            raise SettingsError(f"{path} must hold an object: correct it")
        self._original = self._plain()

    def _parse(self) -> Any:
        if self._is_toml:
            return tomlkit.parse(self._text)
        return json.loads((self._text.strip() and self._text) or "{}", object_pairs_hook=_unique)

    def _plain(self) -> Any:
        return self.data.unwrap() if self._is_toml else copy.deepcopy(self.data)

    def table(self, *keys: str) -> Any:
        """The mapping under `keys`. If there is none, an empty one that is not in the file."""
        return self._find(keys, dict)

    def items(self, *keys: str) -> list[Any]:
        return list(self._find(keys, list))

    def _find(self, keys: tuple[str, ...], kind: type) -> Any:
        value = self.data
        for depth, key in enumerate(keys, 1):
            expected = kind if depth == len(keys) else dict
            value = value.get(key, expected())
            if not isinstance(value, expected):
                name = "a list" if expected is list else "a mapping"
                raise SettingsError(
                    f"{self.path}: {'.'.join(keys[:depth])} must be {name}: correct it"
                )
        return value

    def put(self, keys: tuple[str, ...], value: Any) -> None:
        """An empty value removes the key, and each mapping that this leaves empty."""
        *above, last = keys
        parent = self.table(*above)
        if not value:
            if parent.get(last):
                del parent[last]
                if above and not parent:
                    self._remove_empty(tuple(above))
        elif parent:
            if parent.get(last) != value:
                parent[last] = value
        elif above:
            self.put(tuple(above), {last: value})
        else:
            self.data[last] = value

    def _remove_empty(self, keys: tuple[str, ...]) -> None:
        while keys and not self.table(*keys):
            self.table(*keys[:-1]).pop(keys[-1], None)
            keys = keys[:-1]

    def changes(self) -> list[str]:
        """Such as `added hooks.Stop`."""
        return list(_differences(self._original, self._plain(), ()))

    def save(self) -> None:
        """A file that is left with nothing in it is deleted."""
        target = self.path.resolve()  # a link stays a link
        text = self._render()
        if text.strip() in ("", "{}") and not self.path.is_symlink():
            target.unlink(missing_ok=True)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            draft.touch()
            if self.existed:
                shutil.copymode(target, draft)
            draft.write_bytes(self._bom + text.replace("\n", self._newline).encode())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def _render(self) -> str:
        if self._is_toml:
            return tomlkit.dumps(self.data).rstrip("\n") + "\n"
        indent = re.search(r"^[ \t]+", self._text, re.MULTILINE)
        return json.dumps(self.data, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Saving would drop one of two equal keys."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is there twice")
        found[key] = value
    return found


def _differences(old: Any, new: Any, keys: tuple[str, ...]) -> Iterator[str]:
    if old == new:
        return
    if len(keys) < 2 and all(value is None or isinstance(value, dict) for value in (old, new)):
        old, new = old or {}, new or {}
        for key in new | old:
            yield from _differences(old.get(key), new.get(key), (*keys, key))
    else:
        verb = "added" if old is None else "removed" if new is None else "changed"
        yield f"{verb} {'.'.join(keys)}"
