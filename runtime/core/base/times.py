"""Times as people write them, in a transcript or on the command line."""

import re
import reprlib
import time
from datetime import UTC, datetime

from attrs import frozen

from callboard.actors.errors import BadArgument

_NUMBER = re.compile(r"\d+(\.\d+)?(E\+?\d+)?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.](\d\d)")
_ZONE = re.compile(r" ?(?:UTC|GMT)$| (?=[+-]\d\d(:?\d\d)?$)")
_AGE = re.compile(r"(?:\d+(?:\.\d+)? ?[smhdw] ?)+")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LAST_EPOCH = 10**10  # in the year 2286
_FORMS = "epoch seconds or ISO 8601, such as 2026-03-01T09:30:00Z"


@frozen
class Moment:
    at: float
    has_zone: bool = True  # without one, it was taken as UTC


def moment_of(value: object) -> Moment:
    """Epoch seconds, milliseconds, microseconds or nanoseconds, or ISO 8601."""
    text = str(value).strip().upper() if type(value) in (str, int, float) else ""
    if _COMPACT_DATE.fullmatch(text):
        raise BadArgument(f"{text} may be a date or epoch seconds: write {_FORMS}")
    if _NUMBER.fullmatch(text):
        number = float(text)
        if number < _LAST_EPOCH:
            return Moment(number)
        # A finer unit is believed only from 2001 on, so that 20260301093000 is not taken for one.
        for scale in (10**3, 10**6, 10**9):
            if 10**9 <= number / scale < _LAST_EPOCH:
                return Moment(number / scale)
    else:
        text = _YEAR_FIRST.sub(r"\1-\2-\3", text)
        text = _ZONE.sub(lambda zone: "Z" if zone[0].strip() else "", text)
        try:
            date = datetime.fromisoformat(text)
        except ValueError:
            pass
        else:
            at = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
            if 0 <= at < _LAST_EPOCH:
                return Moment(at, has_zone=date.tzinfo is not None)
    raise BadArgument(f"{reprlib.repr(value)} is not a time from 1970 on: write {_FORMS}")


def parse_time(option: str, text: str) -> float:
    """A command line's TIME: a moment, `now`, or an age such as 7d or 1h30m."""
    age = text.strip().removesuffix("ago").strip()
    if age == "now" or _AGE.fullmatch(age):
        parts = re.findall(r"([\d.]+) ?(\w)", age)
        return max(0.0, time.time() - sum(float(n) * _SECONDS_IN[unit] for n, unit in parts))
    try:
        return moment_of(text).at
    except BadArgument as error:
        raise BadArgument(f"{option}: {error}, or an age such as 90s, 30m, 12h, 7d or 2w") from None


def shown(at: float) -> str:
    """In a form that `parse_time` takes back."""
    try:
        return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (OverflowError, ValueError, OSError):  # a runtime's own clock may give any number
        return repr(at)
