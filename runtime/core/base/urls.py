"""Telling a database's URL from a path, which errors quote, and finding its password."""

import os
import re
from collections.abc import Iterator

# Also one with a wrong beginning, and libpq's other form, as in `host=db password=...`.
_LIKE_A_URL = re.compile(r"://|^(postgres\w*/+|//)?[^/]*:.*@|password\s*=", re.I | re.DOTALL)
_LOGIN = re.compile(r"(?:.*?//|.*?:/)?([^/]*:.*(?=@)|[^/@]*:\d*[^\d/?,][^/]*)", re.DOTALL)
_PASSWORD_OPTION = re.compile(r"password\s*=.*", re.IGNORECASE | re.DOTALL)


def is_like_a_url(text: str) -> bool:
    """If so, it may hold a password."""
    return bool(_LIKE_A_URL.search(text)) and not (text.startswith("./") or os.path.lexists(text))


def secrets_in(text: str) -> Iterator[tuple[str, str]]:
    """For `Secrets`. Each has what comes before the password, which may be a common word."""
    if is_like_a_url(text):
        if login := _LOGIN.match(text):
            yield "USER:$PASSWORD", login[1]
        if option := _PASSWORD_OPTION.search(text):
            yield "PASSWORD", option[0]
