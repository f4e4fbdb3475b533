"""A transcript's names as it writes them, in what a person reads and types."""

import re
from collections.abc import Mapping, Sequence

from attrs import evolve

from .describe import LogLine
from .transcripts.aliases import is_same_name

# A quoted text is matched whole, so that the words in it stay as they are. So is a figure,
# since the alias of a name such as "Агент 1" is a number.
_QUOTED_OR_WORD = re.compile(
    r'"(?:\\.|[^"\\])*"|\d+ (?:turn|token)s?\b|costing \S+|#?[\w-]+(?:[./:][\w-]+)*'
)


def as_written(line: LogLine, names: Mapping[str, str]) -> LogLine:
    """Only `text` changes. The other fields keep their aliases."""

    if "#" not in line.text and names.keys().isdisjoint(line.aliases):
        return line

    def shown(match: re.Match[str]) -> str:
        word = match[0]
        return names.get(word, word) if word[0] == "#" or word in aliases else word

    aliases = () if line.kind == "join" else line.aliases  # a join gives the alias and the name
    return evolve(line, text=_QUOTED_OR_WORD.sub(shown, line.text))


def address_of(word: str, names: Sequence[tuple[str, str]]) -> str:
    """The alias of a name that is typed as it is written. Any other word stays as it is."""
    if any(word == alias for alias, _ in names):
        return word
    return ",".join(alias for alias, name in names if is_same_name(word.strip(), name)) or word
