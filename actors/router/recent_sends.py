"""What the router remembers of recent sends: enough to follow a thread, without the bodies."""

from attrs import define

from ..messages import Letter
from ..values import builder


@define
class SendSummary:
    sender: str
    thread: str
    hops: int
    starter: str
    had: tuple[str, ...]  # the recipients that took it
    digest: str
    group: str | None = None
    origin: str | None = None
    cause: str | None = None
    mode: str = "followup"
    answer: bool = False
    root: str | None = None
    ask_key: str | None = None
    answered_by: tuple[str, ...] = ()
    reported: tuple[str, ...] = ()  # recipients whose refused answer the sender has heard of
    relayed_to: tuple[str, ...] = ()
    node: str | None = None
    unanswered_ask: bool = False  # an ask whose caller has not been given a reply
    job: str | None = None
    led_by: str | None = None
    gist: str | None = None
    gathered: bool = False  # a question of an `ask_all`
    trace: str | None = None
    question: bool = False
    withdrawn: bool = False  # a question that its handler no longer asks
    led_on: bool = False  # other mail came of it
    account: str | None = None
    conversation: str | None = None
    approval: bool = False
    forgotten: bool = False

    @property
    def is_question(self) -> bool:
        return bool(self.unanswered_ask or self.ask_key or self.question)

    @classmethod
    def of(cls, letter: Letter, had: tuple[str, ...]) -> "SendSummary":
        message = letter.message
        return builder(cls)(
            message.sender,
            message.thread,
            message.hops,
            letter.starter,
            had,
            letter.digest,
            letter.group,
            message.origin,
            letter.cause,
            message.mode,
            letter.answer,
            letter.root,
            letter.key if letter.ask else None,
            node=letter.node,
            unanswered_ask=letter.ask,
            job=message.job,
            led_by=letter.led_by,
            gist=letter.gist,
            gathered=letter.part > 0,
            trace=letter.trace,
            question=message.question,
            account=message.account,
            conversation=message.conversation,
            approval=letter.approval,
        )


@define
class OpenAsk:
    asker: str
    recipient: str
    digest: str
    blocks: bool
    key: str | None
    started: bool = False
    reply_held: bool = False
    handling: str | None = None
    job: str | None = None
    at: float = 0.0
    processes: tuple[str, ...] = ()  # those that wait for it, unless a handler does
    approval: bool = False


def key_name(alias: str, key: str) -> str:
    return f"{alias} {key}"
