"""Keeps an agent's token and `env` out of its program's errors, since those are logged."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ._driver import ProgramCrashed, ProgramUnavailable, TurnFailed

_LEAST_CHARACTERS = 8  # a shorter value, such as "1", is part of too many ordinary words


@contextmanager
def hidden_in_errors(variables: Mapping[str, str]) -> Iterator[None]:
    """Each value becomes `$NAME`."""
    try:
        yield
    except (ProgramCrashed, ProgramUnavailable, TurnFailed) as error:
        text = str(error)
        for name, value in sorted(variables.items(), key=lambda each: -len(each[1])):
            if len(value) >= _LEAST_CHARACTERS:
                text = text.replace(value, f"${name}")
        error.args = (text,)
        raise
