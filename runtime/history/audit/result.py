"""What an audit found."""

from attrs import asdict, frozen

from callboard.actors.plain_json import Json

from ..replay.result import plain
from .mail import Kind


@frozen(kw_only=True)
class Finding:
    """Messages or calls that bought nothing, and what they cost. No cost is in two findings."""

    kind: Kind
    log: str
    aliases: tuple[str, ...]  # senders first
    messages: tuple[str, ...]  # the ids of the first 1,000; for calls, of the mail that led to them
    count: int  # of messages, cache misses or tool calls
    example: str  # the start of one
    turns: int
    model_calls: int = 0  # whose cost it has, for the kinds that are not of messages
    tokens: int
    cost: float
    estimated: bool  # its log has no tokens, so `tokens` is an estimate
    share: float  # of the spending, from 0 to 1
    summary: str
    advice: str
    config: Json | None = None  # the log's config with one limit changed, whose what-if `saves`


@frozen(kw_only=True)
class KindTotal:
    """All the findings of one kind."""

    kind: Kind
    findings: int
    count: int
    tokens: int
    cost: float
    share: float


@frozen(kw_only=True)
class CarriedResult:
    """A tool's result, and an estimate of what later calls paid to read it. It is not waste."""

    log: str
    alias: str
    name: str  # of the alias, as a transcript writes it
    tool: str
    example: str  # the call
    size: int  # in tokens
    model_calls: int
    tokens: int
    cost: float
    share: float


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

    kinds: tuple[KindTotal, ...] = ()
    findings: tuple[Finding, ...]
    carried: tuple[CarriedResult, ...] = ()
    pairs: tuple[Pair, ...]
    turns: int
    tool_calls: int = 0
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
