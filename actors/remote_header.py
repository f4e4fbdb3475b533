"""What travels with a message to another node, so that its recipients there can decide."""

from attrs import frozen

from .jobs import JobReport, JobTerms


@frozen
class RemoteHeader:
    seq: int  # its place among the sends from one node's log to another node
    recipients: tuple[str, ...]
    had: tuple[str, ...] = ()  # who else has the message, for relays to skip
    sender_groups: tuple[str, ...] = ()
    origin_groups: tuple[str, ...] = ()
    recall: bool = False  # it carries no mail, and withdraws the ask that it replies to
    job: JobTerms | None = None
    report: JobReport | None = None  # with this, it carries no mail
    tracked: bool = False  # its node is to hear when all that it causes is quiet
    unless: tuple[str, ...] = ()  # they wait for its sender, so mail for them is not waited for
    awaited: bool = False  # a handler may be waiting for what it causes
