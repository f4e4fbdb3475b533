"""Tells a provider's errors apart, without importing its client."""

from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import suppress

_RETRY_SECONDS = 30.0
_MOST_SECONDS = 86_400
_STATUSES = (429, 529)  # the second is Anthropic's "overloaded"
_CLASS_NAMES = ("RateLimitError", "ThrottlingException", "OverloadedError")  # by their endings
_BROKEN_OFF = ("ReadTimeout", "ReadTimeoutError", "ReadError", "RemoteProtocolError")


def retry_delay(error: BaseException) -> float | None:
    """The seconds to wait, or `None` if waiting would not help."""
    errors = list(with_causes(error))
    # OpenAI answers 429 to an account that is out of credit, too.
    if any(getattr(each, "code", None) == "insufficient_quota" for each in errors):
        return None
    if not any(map(_is_rate_limit, errors)):
        return None
    for source in (*errors, *(getattr(each, "response", None) for each in errors)):
        headers = getattr(source, "headers", None) or {}
        with suppress(ValueError):
            if 0 < (seconds := float(headers.get("retry-after", ""))) <= _MOST_SECONDS:
                return seconds
    return _RETRY_SECONDS


def may_have_been_billed(error: BaseException) -> bool:
    """Whether the request went out, and the end of its response was never read."""
    return any(
        isinstance(each, CancelledError | GeneratorExit) or type(each).__name__ in _BROKEN_OFF
        for each in with_causes(error)
    )


def _is_rate_limit(error: BaseException) -> bool:
    sources = error, getattr(error, "response", None)
    statuses = [getattr(s, key, None) for s in sources for key in ("status_code", "status", "code")]
    if any(status in _STATUSES for status in statuses):
        return True
    return any(c.__name__.endswith(_CLASS_NAMES) for c in type(error).__mro__)


def with_causes(error: BaseException | None, depth: int = 8) -> Iterator[BaseException]:
    if error is not None and depth:
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for each in (error.__cause__, *members):
            yield from with_causes(each, depth - 1)
