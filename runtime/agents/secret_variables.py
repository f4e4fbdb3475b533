"""Which variables look like secrets, and which of their values are kept out of the log."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from urllib.parse import unquote

from callboard.core.base.hiding import Secrets
from callboard.core.log.location import Database, Location
from callboard.server.project.defaults import LOG_VARIABLE, OPERATOR_TOKEN_VARIABLE

_SECRET_NAME = re.compile(
    r"""
      (?: KEYS? | TOKEN | SECRETS? | PASSWORDS? | PASSWD | PASSPHRASE | CREDENTIALS? | CREDS
        | AUTH | AUTHORIZATION | BEARER | COOKIES? | JWT | DSN | WEBHOOK | HEADERS
        | CONNECTION_?STRINGS? ) (?: _ | \d | $ )
    | (?: ^ | _ ) (?: PASS | PAT | PW | SALT ) (?: _ | $ )
    | _PWD$ | ^(?: BW | OP )_SESSION | ^GPG_AGENT_INFO$
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PASSWORD = re.compile(
    r"""
      :// [^\s/@:]* : ( [^\s/]+ ) @                  # in a URL
    | :// ( [\w-]{20,} ) @                           # a token in place of the user
    | (?: password | passwd | pwd | secret | token | api_?key | accountkey | \bkey | \bsig )
      "? \s* [=:] \s* "? ( [^\s;&,"/:]{4} [^\s;&,"]* )  # in a query or a connection string
    | \b (?: bearer | basic ) [ ] ( [\w.~+/=-]{16,} )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_KNOWN_KEY = re.compile(
    r"""
      (?<! [\w/.-] ) (?: sk- | [sr]k_(?:live|test)_ | gh[pousr]_ | github_pat_ | glpat-
        | xox[a-z]- | npm_ | pypi- | hf_ | AIza | cb_ ) [\w-]{20,}
    | \b A[KS]IA [A-Z0-9]{16} \b
    | \b eyJ [\w-]{8,} \. [\w-]{8,} \. [\w-]*
    | PRIVATE[ ]KEY----- | hooks\.slack\.com/ | discord\.com/api/webhooks/
    """,
    re.VERBOSE,
)
# As in AUTH_URL or COOKIE_NAME, which are about a secret.
_ABOUT_ONE = re.compile(
    r"(?<!WEBHOOK)_(UR[LI]|ENDPOINT|HOST|DOMAIN|NAME|USER(NAME)?|PATH|FILE|DIR|PREFIX|HEADER"
    r"|PROVIDER|BACKEND|METHOD|MODE|TYPE|ALGORITHM|ISSUER|AUDIENCE|TTL|EXPIR\w+)$",
    re.IGNORECASE,
)
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)")
_SHORT = 8
_LONGEST_WORD = 12


def secret_variables(env: Mapping[str, str], own: Collection[str] = ()) -> list[str]:
    """Those that look like secrets by name or by value, but for those that are named in `own`."""
    names = {name for name, value in env.items() if _looks_secret(name, value)}
    if any(map(_GIT_SETTING.fullmatch, names)):  # git fails if it has only some of them
        names.update(filter(_GIT_SETTING.fullmatch, env))
    return sorted(names.difference(own))


def secrets_in(env: Mapping[str, str], own: Collection[str] = ()) -> Secrets:
    """The values that look like secrets, and those of `own` unless they are plainly harmless."""
    return Secrets(
        (name, part)
        for name, value in env.items()
        if _looks_secret(name, value) or (name in own and not _is_plain_setting(value))
        for part in (value, *_passwords(value))
        if not _is_ordinary_text(part)
    )


def sure_secrets(variables: Iterable[tuple[str, str]]) -> Secrets:
    """Fewer than `secrets_in`, for where a mistake would hold up good work."""

    def parts(name: str, value: str) -> Iterator[str]:
        passwords = list(_passwords(value))
        is_named_so = _looks_secret(name, "") and not _ABOUT_ONE.search(name)
        if _KNOWN_KEY.search(value) or (is_named_so and not passwords):
            yield value
        yield from passwords

    found = ((name, part) for name, value in variables for part in parts(name, value))
    return Secrets((name, part) for name, part in found if not _is_plain_setting(part))


def less_board_secrets(
    env: Mapping[str, str], log: Location | None, own: Collection[str] = ()
) -> dict[str, str]:
    """Without what would let a program act as the operator, unless it is named in `own`."""
    passwords = {*log.passwords, env.get("PGPASSWORD")} if isinstance(log, Database) else set()

    def opens_board(name: str, value: str) -> bool:
        has_password = _looks_secret(name, value) and passwords & {value, *_passwords(value)}
        return bool(has_password) or name in (LOG_VARIABLE, OPERATOR_TOKEN_VARIABLE)

    return {n: value for n, value in env.items() if n in own or not opens_board(n, value)}


def _looks_secret(name: str, value: str) -> bool:
    by_name = _SECRET_NAME.search(name) and not _GIT_SETTING.fullmatch(name)
    return bool(by_name or _KNOWN_KEY.search(value) or _PASSWORD.search(value))


def _passwords(value: str) -> Iterator[str]:
    """A program may print only this part of the value."""
    for found in _PASSWORD.finditer(value):
        password = next(filter(None, found.groups()))
        yield from (password, unquote(password))


def _is_plain_setting(value: str) -> bool:
    """Such as 3.12, production or a PATH."""
    is_word = value.isalpha() and value.islower() and len(value) <= _LONGEST_WORD
    return len(value) < _SHORT or is_word or any(map(_is_path, value.split(os.pathsep)))


def _is_ordinary_text(value: str) -> bool:
    """With API_KEY=test, `pytest` must not be shown as `py$API_KEY`."""
    is_short_word = len(value) < _SHORT and (value.isalpha() or value.isdecimal())
    return is_short_word or _is_path(value)


def _is_path(text: str) -> bool:
    return text.startswith("/") and not text.startswith("//") and os.path.exists(text)
