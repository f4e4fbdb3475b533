"""What an audit found."""

from attrs import asdict, frozen

from callboard.actors.plain_json import Json

from ..replay.result import plain
from .mail import Kind


@frozen(kw_only=True)
class Finding:
    """Messages that bought nothing, and what they cost. No turn is in two findings."""

    kind: Kind
    log: str
    aliases: tuple[str, ...]  # senders first
    messages: tuple[str, ...]  # the ids of the first 1,000
    count: int
    example: str  # the start of the first one
    turns: int
    tokens: int
    cost: float
    estimated: bool  # its log has no tokens, so `tokens` is an estimate
    share: float  # of the spending, from 0 to 1
    summary: str
    advice: str
    config: Json | None = None  # settings to add, which have been through the what-if


@frozen(kw_only=True)
class Pair:
    """The mail between two sessions, both ways. Being busy is not waste."""

    log: str
    aliases: tuple[str, ...]
    names: tuple[str, ...]  # as a transcript writes them
    turns: int
    tokens: int
    cost: float
    share: float


@frozen(kw_only=True)
class Audit:
    """The most expensive come first. `turns`, `tokens` and `cost` are of all that was read."""

    findings: tuple[Finding, ...]
    pairs: tuple[Pair, ...]
    turns: int
    tokens: int
    cost: float
    estimated: bool
    share_of: str  # "cost" or "tokens"
    notes: tuple[str, ...] = ()

    @property
    def share(self) -> float:
        """Of all findings together."""
        return min(1.0, sum(finding.share for finding in self.findings))

    def to_json(self) -> Json:
        """What `callboard audit --json` prints."""
        return {**plain(asdict(self)), "share": self.share}
