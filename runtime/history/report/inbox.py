"""The operator's own mail: what is open, what has its answer, and the order to read it in."""

import json
from collections import Counter, OrderedDict
from collections.abc import Sequence

from attrs import asdict, frozen

from callboard.actors import events as ev
from callboard.actors.messages import OPERATOR, Letter, Message, Status
from callboard.actors.plain_json import Json
from callboard.actors.usage import trim
from callboard.actors.view import BoardView
from callboard.core.base.permission import PermissionRequest, Verdict, verdict_of

from .size_limits import SizeLimits, message_json
from .sources import Source
from .visible import visible

_REPLIES = (ev.Decided, ev.Answered, ev.Forwarded)
_ANSWER_CHARACTERS = 200
_MOST_MARKED_AT_ONCE = 5_000
_MOST_CLOSED = 10_000
_MOST_APPROVALS = 3  # of one job's. The next show as those are answered.


@frozen
class InboxItem:
    source: Source
    letter: Letter
    state: str
    answer: str | None

    def facts(self, longest: int) -> Json:
        message = self.letter.message
        optional = {
            "answer": self.answer,
            "permission": self.letter.ask and _permission(message, longest),
            "account": message.account,
            "conversation": message.conversation,
        }
        return {"alias": OPERATOR, "state": self.state} | {k: v for k, v in optional.items() if v}


@frozen
class Closed:
    """How a question to the operator ended. With no `answer`, its asker stopped waiting."""

    answer: str | None = None
    grants: bool = False  # if it asked for a permission

    @classmethod
    def by(cls, reply: Message) -> "Closed":
        return cls(reply.body[:_ANSWER_CHARACTERS], verdict_of(reply.body) is not Verdict.NO)


class Endings:
    """How the latest questions to the operator ended."""

    def __init__(self) -> None:
        self._closed: OrderedDict[str, Closed] = OrderedDict()  # by id
        self._asked: OrderedDict[str, BoardView] = OrderedDict()

    def note(self, view: BoardView, event: ev.Event) -> None:
        if reply := _operators_reply(event):
            id, is_awaited = reply.reply_to or "", isinstance(event, ev.Answered) and event.awaited
            if is_awaited or id not in self._closed:
                self._close(id, Closed.by(reply))
        elif isinstance(event, ev.AskEnded) and event.alias == OPERATOR:
            self._close(event.id, Closed())
        elif isinstance(event, ev.Decided) and _asks_operator(event):
            self._asked[event.message.id] = view
            trim(self._asked, _MOST_CLOSED)
        elif isinstance(event, ev.Forgotten):
            for id in [id for id in self._closed if view.may_be_forgotten(id)]:
                del self._closed[id]

    def of(self, id: str) -> Json | None:
        """`is_final` is false for ordinary mail, and if a handler that is run again will ask."""
        if (closed := self._closed.get(id)) is None:
            return None
        view = self._asked.get(id)
        is_final = view and (closed.answer is not None or not view.is_unanswered(id))
        return asdict(closed) | {"is_final": bool(is_final)}

    def _close(self, id: str, how: Closed) -> None:
        self._closed[id] = how
        trim(self._closed, _MOST_CLOSED)


class Inbox:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._answers: dict[tuple[Source, str], str] = {}
        self.endings = Endings()

    def note(self, source: Source, events: Sequence[ev.Event]) -> None:
        for event in events:
            self.endings.note(source.view, event)
            if reply := _operators_reply(event):
                self._answers[source, reply.reply_to or ""] = reply.body[:_ANSWER_CHARACTERS]

    def items(self) -> list[InboxItem]:
        """Open questions, the longest waiting first; then the newest mail; then the answered."""
        letters = {
            (source, letter.message.id): letter
            for source in self._sources
            for letter in source.view.letters(OPERATOR)
        }
        self._answers = {key: text for key, text in self._answers.items() if key in letters}
        items = []
        for (source, id), letter in letters.items():
            answer = self._answers.get((source, id))
            items.append(InboxItem(source, letter, _state(source, letter, answer), answer))
        items.sort(key=lambda item: item.letter.message.at)
        asked = [item for item in items if item.state == "open"]
        rest = [item for item in reversed(items) if item.state != "open"]
        return asked + sorted(rest, key=lambda item: item.state == "answered")


def approvals_in(source: Source, job: str, limits: SizeLimits) -> list[Json]:
    """Those that a running job and its children wait for, as the inbox lists them."""
    found = (source.view.find_mail(OPERATOR, each.id) for each in source.view.open_questions(job))
    letters = [mail.letter for mail in found if mail and mail.letter.approval]
    return [
        message_json(letter, limits.job_approval)
        | {"thread": f"{source.scope}:{letter.message.thread}"}
        | InboxItem(source, letter, "open", None).facts(limits.job_approval)
        for letter in letters[:_MOST_APPROVALS]
    ]


def inbox_totals(items: Sequence[InboxItem]) -> Json:
    """`to_mark` names what "Mark all as read" takes, so that it spares mail that comes later."""
    states = Counter(item.state for item in items)
    to_mark = [item.letter.message.id for item in items if item.state != "open"]
    return {
        "open": states["open"],
        "unread": len(items) - states["open"] - states["answered"],
        "to_mark": to_mark[:_MOST_MARKED_AT_ONCE],
    }


def waits_for_answer(view: BoardView, letter: Letter) -> bool:
    """Of mail in the operator's mailbox, which a question leaves when it is answered."""
    asked_elsewhere = letter.ask and letter.node  # only its asker's node knows if it still waits
    return bool(letter.message.question or asked_elsewhere or view.asker_of(letter.message.id))


def _operators_reply(event: ev.Event) -> Message | None:
    if not isinstance(event, _REPLIES):
        return None
    message = event.letter.message
    is_refused = isinstance(event, ev.Decided) and event.status is Status.REFUSED
    return message if message.sender == OPERATOR and message.reply_to and not is_refused else None


def _asks_operator(event: ev.Decided) -> bool:
    return event.alias == OPERATOR and bool(event.letter.ask or event.message.question)


def _state(source: Source, letter: Letter, answer: str | None) -> str:
    if letter.is_notice:
        return "notice"
    if waits_for_answer(source.view, letter):
        return "open"
    if answer is not None:
        return "answered"
    return "lapsed" if letter.ask else "unread"


def _permission(message: Message, longest: int) -> Json | None:
    """`more` means that the message says something else too, which the operator must see."""
    asked = PermissionRequest.from_data(message.data)
    if asked is None:
        return None
    arguments = asked.arguments
    if arguments and not isinstance(arguments, str):
        arguments = json.dumps(arguments, indent=2, ensure_ascii=False)
    texts = {"tool": asked.tool, "summary": asked.summary, "always": asked.always}
    texts |= {"diff": asked.diff.replace("\r\n", "\n"), "arguments": arguments or ""}
    if arguments and asked.summary == json.dumps(asked.arguments, ensure_ascii=False):
        texts["summary"] = ""  # it says no more than the arguments
    more = message.body != asked.question
    for name in ("arguments", "diff", "summary", "always"):  # the whole message has them
        if sum(map(len, texts.values())) > longest:
            texts[name], more = "", True
    texts["tool"] = asked.tool[:200] if len(asked.tool) > longest else asked.tool
    shown = {name: visible(text) for name, text in texts.items()}
    return shown | {"leaves_sandbox": asked.leaves_sandbox, "more": more}
