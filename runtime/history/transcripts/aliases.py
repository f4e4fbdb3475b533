"""Who is who in a transcript: an alias for each name, and the name to show for each alias."""

import re
import unicodedata
from collections.abc import Iterable
from hashlib import blake2b

from callboard.actors.config import Config, Group

_LONGEST_ALIAS = 64
_SUFFIX_BYTES = 3


def _unaccented(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).casefold()
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _identity(name: str) -> str:
    """The same for one name in any case, and however its accents are encoded."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def _suffixed(stem: str, name: str) -> str:
    suffix = blake2b(_identity(name).encode(errors="replace"), digest_size=_SUFFIX_BYTES)
    return f"{stem[: _LONGEST_ALIAS - 2 * _SUFFIX_BYTES - 1] or 'name'}-{suffix.hexdigest()}"


def fold(name: str) -> str:
    """Web Surfer is `web-surfer`, and José is `jose`. A name in another script gets a digest."""
    words = re.split(r"[^a-z0-9_-]+", _unaccented(name))
    alias = "-".join(filter(None, (word.strip("-") for word in words)))
    return alias if 0 < len(alias) <= _LONGEST_ALIAS else _suffixed(alias, name)


def is_same_name(one: str, other: str) -> bool:
    return _identity(one) == _identity(other)


def shared_members(configs: Iterable[Config]) -> Config:
    """For several what-ifs: each group's members, from the first config that lists them."""
    groups: dict[str, Group] = {}
    for config in configs:
        for name, group in config.groups.items():
            if name not in groups or not groups[name].members:
                groups[name] = group
    return Config(groups=groups)


class AliasMap(dict[str, str]):
    """By name as written, its address: an alias, or a group with its `#`."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.written: dict[str, str] = {}  # by address, in order of appearance
        self._reserved = frozenset(reserved)
        self._by_identity: dict[str, str] = {}

    def __missing__(self, name: str) -> str:
        spelling = unicodedata.normalize("NFC", name.strip().removeprefix("@"))
        spelling = spelling.encode(errors="replace").decode()
        address = self._by_identity.get(identity := _identity(spelling))
        if address is None:
            address = self._by_identity[identity] = self._new_address(spelling)
            self.written.setdefault(address, spelling)
        self[name] = address
        return address

    def _new_address(self, name: str) -> str:
        if name.startswith("#"):  # a group is the config's, so two spellings of it are one group
            return f"#{fold(name[1:])}"
        alias = fold(name)
        while alias in self.written or alias in self._reserved:
            alias = _suffixed(alias, alias + name)
        return alias

    def hard_to_guess(self) -> dict[str, str]:
        """By alias, the names whose alias lost letters or gained a digest."""
        return {
            address: name
            for address, name in self.written.items()
            if address.removeprefix("#") != fold(name.removeprefix("#"))
            or not any(letter.isalnum() for letter in name)
            or any(letter.isalnum() and not letter.isascii() for letter in _unaccented(name))
        }
