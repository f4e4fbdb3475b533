"""Other systems' transcripts, as records. A format is one small file here, and one row below."""

from collections.abc import Callable, Iterable

from attrs import frozen

from . import jsonl_messages
from .entries import Entry
from .input_file import InputFile


@frozen
class Format:
    name: str  # for --format
    description: str
    sniff: Callable[[InputFile], bool]  # by `head` and `document`, which may hold any JSON
    read: Callable[[InputFile], Iterable[Entry]]  # called once for a file


PLAIN = Format(
    "plain",
    "`from`, `to` and `body`, as JSON lines or an array",
    jsonl_messages.sniff,
    jsonl_messages.read,
)

# The first whose `sniff` is true reads the file, so the looser ones come last.
FORMATS: tuple[Format, ...] = (
    PLAIN,
    # Programs' sessions.
    # Traces and frameworks.
    # Lists of chat messages.
)
