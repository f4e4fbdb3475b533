"""The arguments of a request to the JSON API."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from starlette.requests import Request

from callboard.actors.errors import BadArgument
from callboard.core.base import validation

from .long_polls import LONGEST_WAIT


async def json_fields(
    request: Request, *required: str, optional: Collection[str] = ()
) -> dict[str, Any]:
    try:
        body = json.loads(await request.body() or b"{}")
    except (ValueError, RecursionError) as error:
        raise BadArgument(f"the body is not JSON: {error}") from None
    return validation.fields("the body", body, *required, optional=optional)


def groups_in(fields: Mapping[str, Any]) -> tuple[str, ...]:
    card = validation.card_fields(None, None, None, fields.get("groups"))
    return tuple(card.get("groups", ()))


def query_numbers(request: Request, *texts: str, **defaults: float) -> dict[str, float]:
    """Each is a number from 0 up. `wait` is cut to the longest that a poll may last.

    `texts` are the query's other names, which are required.
    """
    given = validation.fields("the query", request.query_params, *texts, optional=defaults)
    numbers = defaults | {
        name: _number(name, text) for name, text in given.items() if name in defaults
    }
    if "wait" in numbers:
        numbers["wait"] = min(numbers["wait"], LONGEST_WAIT)
    return numbers


def _number(name: str, text: str) -> float:
    try:
        return validation.amount(name, float(text))
    except ValueError:
        raise validation.wrong(name, text, "a number from 0 up") from None
