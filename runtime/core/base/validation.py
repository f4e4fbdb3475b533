"""Checks on what callers pass, made before anything is dispatched."""

import dataclasses
import inspect
import json
import math
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from callboard.actors.config import Budget
from callboard.actors.errors import BadArgument
from callboard.actors.messages import Message, Mode
from callboard.actors.names import group_of, listed

MOST_NAME_CHARACTERS = 256  # ids, keys, model names and skills
MOST_CARD_CHARACTERS = 2_000  # a title, a role, and so an address that may be one by mistake
MOST_CARD_ITEMS = 256
MOST_DATA_DEPTH = 64
_LARGEST = 10**15


def _typed(value: Any) -> Any:
    """A pydantic model or a dataclass as plain JSON, from which pydantic can make it again."""
    kind = type(value)
    if not (dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_serializer__")):
        raise TypeError(f"Object of type {kind.__name__} is not JSON serializable")
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    try:
        return to_jsonable_python(value)
    except PydanticSerializationError as error:
        raise ValueError(str(error)) from None


_encode = json.JSONEncoder(allow_nan=False, ensure_ascii=False, default=_typed).encode
_encode_leniently = json.JSONEncoder(ensure_ascii=False, default=_typed).encode
_compact = json.JSONEncoder(allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode
_lenient = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_decode = json.JSONDecoder(parse_constant=lambda _: None).decode
_MODES = {mode.value: mode for mode in Mode}


def wrong(name: str, value: object, wanted: str) -> BadArgument:
    is_huge = isinstance(value, int) and abs(value) > _LARGEST
    shown = "a number that large" if is_huge else reprlib.repr(value)
    return BadArgument(f"{name} must be {wanted}, not {shown}")


def name_problems(
    taker: str, given: Mapping[str, object], known: Collection[str], required: Iterable[str] = ()
) -> list[str]:
    """What is wrong with the names of JSON arguments. A null counts as missing."""
    problems = []
    if unknown := [reprlib.repr(name) for name in given if name not in known]:
        problems.append(f"{taker} takes {listed(known)}, and not {listed(unknown)}")
    return problems + [f"{name} is required" for name in required if given.get(name) is None]


def fields(
    taker: str, value: object, *required: str, optional: Iterable[str] = ()
) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise wrong(taker, value, "a JSON object")
    if problems := name_problems(taker, value, (*required, *optional), required):
        raise BadArgument("; ".join(problems))
    return dict(value)


def text(name: str, value: object, most: int | None = None) -> str:
    if not isinstance(value, str):
        raise wrong(name, value, "text (put other values in data)" if name == "body" else "text")
    if most is not None and len(value) > most:
        raise BadArgument(f"{name} has {len(value)} characters, and may have {most}: shorten it")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise BadArgument(
                f"{name} has a lone surrogate at {error.start}, which is not text: remove it"
            ) from None
    return value if type(value) is str else str.__str__(value[:])


def label(name: str, value: object) -> str | None:
    """An optional key or model name."""
    if value == "":
        raise BadArgument(f"{name} is empty: give one, or leave it out")
    return None if value is None else text(name, value, MOST_NAME_CHARACTERS)


def opaque_name(name: str, value: object) -> str | None:
    """An optional account or conversation. It is the caller's own id, so it is kept as it is."""
    given = label(name, value)
    if given is not None and (not given.isprintable() or given != given.strip() or given == "*"):
        raise wrong(name, value, "printable text with no space at either end, other than *")
    return given


def address(value: object) -> str:
    return text("to", value, MOST_CARD_CHARACTERS).strip().lower()


def recipients(value: object) -> tuple[str, tuple[str, ...]]:
    """A group's address with no aliases, or else the aliases, and those as one address."""
    if isinstance(value, str) and address(value).startswith("#"):
        return address(value), ()
    if not (aliases := _names("to", value, address)) or any(a.startswith("#") for a in aliases):
        raise wrong("to", value, "one #group, or a list of aliases")
    return ", ".join(aliases), aliases


def message_id(name: str, value: object) -> str:
    if isinstance(value, Message):
        value = value.id
    elif not isinstance(value, str):
        raise wrong(name, value, "a message or its id")
    return text(name, value, MOST_NAME_CHARACTERS).strip()


def mode(value: object) -> Mode:
    if isinstance(value, str) and (found := _MODES.get(value.strip().lower())):
        return found
    raise wrong("mode", value, "steer, followup or context")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong(name, value, "True or False")
    return value


def whole(name: str, value: object, least: int = 0) -> int:
    if type(value) is not bool and isinstance(value, Integral) and least <= int(value) <= _LARGEST:
        return int(value)
    raise wrong(name, value, f"a whole number, {least} or more")


def amount(name: str, value: Any) -> float:
    is_number = type(value) is not bool and isinstance(value, Real | Decimal) and value == value
    if is_number and 0 <= value <= _LARGEST:
        return float(value)
    raise wrong(name, value, "a finite number, 0 or more")


def seconds(name: str, value: object) -> float | None:
    """`None` and infinity both mean no limit."""
    return None if value is None or value == math.inf else amount(name, value)


def plain_json(value: object, *, mend: bool = False) -> Any:
    """A copy that shares nothing with the caller's value. `mend` makes NaN null, and mends text."""
    if value is None:
        return None
    try:
        encoded = mended(_encode_leniently(value)) if mend else _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadArgument(
            f"data must be plain JSON, a pydantic model or a dataclass: {error}"
        ) from None
    copy = _decode(text("data", encoded))
    if encoded.count("[") + encoded.count("{") > MOST_DATA_DEPTH:
        level = [copy]
        for _ in range(MOST_DATA_DEPTH):
            level = [child for item in level for child in _children(item)]
        if any(isinstance(item, list | dict) for item in level):
            raise BadArgument(f"data is nested more than {MOST_DATA_DEPTH} deep: flatten it")
    return copy


def mended(words: str) -> str:
    """With U+FFFD for half an emoji, as scraped or cut text may have. UTF-8 cannot hold that."""
    if words.isascii():
        return words
    return words.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def json_text(name: str, value: object, *, nan_as_null: bool = False) -> str:
    """For what a handler has made, so its text is `mended`. A key that is not text is refused."""
    try:
        encoded = (_lenient if nan_as_null else _compact)(value)
        if nan_as_null and ("NaN" in encoded or "Infinity" in encoded):
            encoded = _compact(_decode(encoded))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadArgument(f"{name} must be plain JSON: {error}") from None
    encoded = mended(encoded)
    level = [value] if "{" in encoded or encoded.count("[") > MOST_DATA_DEPTH else []
    for _ in range(MOST_DATA_DEPTH):
        if any(
            not isinstance(key, str) for item in level if isinstance(item, dict) for key in item
        ):
            raise BadArgument(f"{name} must be plain JSON, whose keys are text")
        level = [c for item in level for c in _children(item) if isinstance(c, list | tuple | dict)]
        if not level:
            return encoded
    raise BadArgument(f"{name} is nested more than {MOST_DATA_DEPTH} deep: flatten it")


def job_budget(value: object) -> Budget | None:
    if value is None:
        return None
    names = ("turns", "tokens", "cost")
    if not isinstance(value, Mapping) or not value.keys() <= set(names):
        raise wrong("budget", value, "a mapping of turns, tokens or cost, such as {'cost': 2}")
    turns, tokens, cost = map(value.get, names)
    return Budget(
        turns=None if turns is None else whole("a budget's turns", turns, 1),
        tokens=None if tokens is None else whole("a budget's tokens", tokens),
        cost=None if cost is None else amount("a budget's cost", cost),
    )


def steps(keep: object, redo: object) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of steps that a retry is given, each as one or as a list."""
    kept, redone = (
        () if value is None else _names(name, value, lambda each: text("a step's name", each))
        for name, value in (("keep", keep), ("redo", redo))
    )
    if both := [name for name in kept if name in redone]:
        raise BadArgument(f"{listed(both)} is in both keep and redo: choose one")
    return kept, redone


def _children(item: object) -> Iterable[object]:
    return (
        item.values() if isinstance(item, dict) else item if isinstance(item, list | tuple) else ()
    )


def card_fields(title: object, role: object, skills: object, groups: object) -> dict[str, Any]:
    """The fields that were given."""
    card: dict[str, Any] = {}
    for name, value in (("title", title), ("role", role)):
        if value is not None:
            card[name] = text(name, value, MOST_CARD_CHARACTERS)
    if skills is not None:
        card["skills"] = _names(
            "skills", skills, lambda s: text("a skill", s, MOST_NAME_CHARACTERS)
        )
    if groups is not None:
        card["groups"] = _names("groups", groups, group_of)
    return card


def _names(name: str, value: object, check: Callable[[object], str]) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [value]
    if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes):
        raise wrong(name, value, "a list of names")
    names = [check(item) for item in value]
    if len(names) > MOST_CARD_ITEMS:
        raise BadArgument(f"a card may have {MOST_CARD_ITEMS} {name}, not {len(names)}")
    # A set's order differs from run to run, and must not reach a log.
    return tuple(dict.fromkeys(sorted(names) if isinstance(value, set | frozenset) else names))


def function(name: str, value: object, *parameters: str) -> Callable[..., Any]:
    wanted = f"a function of ({', '.join(parameters)})"
    if not callable(value):
        raise wrong(name, value, wanted)
    try:
        inspect.signature(value, follow_wrapped=False).bind(*parameters)
    except TypeError:
        raise wrong(name, value, wanted) from None
    except ValueError:
        pass  # some built-ins have no signature
    return value


def is_async_function(value: Callable[..., Any]) -> bool:
    if inspect.isgeneratorfunction(value) or inspect.isasyncgenfunction(value):
        raise BadArgument(f"{value!r} is a generator function, so it would never run: use return")
    return inspect.iscoroutinefunction(value) or inspect.iscoroutinefunction(type(value).__call__)


def refuse_blank(body: str, data: object = None) -> None:
    """Keeps a model or a person from sending an empty message."""
    if data is None and not body.strip():
        raise BadArgument(
            "the message is blank, and would tell its reader nothing: write some text, "
            "or send no message"
        )
