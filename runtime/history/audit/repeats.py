"""A sender says the same again to the same address, with no new reason to."""

from .mail import Mail, Recent, Waste
from .wording import is_specific

_ROUTINE_SECONDS = 1800  # the same words after this long are a routine, such as an hourly check
_STOCK_WORDS = 12  # a message this short may answer any number of different requests
_LONG_WORDS = 40  # one this long need not be sent twice, whatever came between
_MOST_ADDED = 0.15  # of a near repeat's words
_COMPARED = 3  # of an address's latest messages
_MOST_COMPARED_CHARACTERS = 4000
_MOST_ROUTES = 2000
_NEGATIONS_TEXT = """not no never don't doesn't didn't isn't can't cannot won't without except
    nicht kein keine ne pas non não nie не нет без 不 没 沒 未 别 勿 无 非 な ん 안 لا لم לא नहीं"""
_NEGATIONS = frozenset(_NEGATIONS_TEXT.split())


class Repeats:
    def __init__(self, *, has_times: bool) -> None:
        self._has_times = has_times
        self._said: Recent[tuple[str, str, int], Mail] = Recent()
        self._latest: Recent[tuple[str, str], list[tuple[Mail, str]]] = Recent()
        self._news: Recent[str, int] = Recent()  # by alias: the number of its last useful mail
        self._last_on: Recent[tuple[str, str], int] = Recent()  # by route: its last mail's number
        self._owed: Recent[tuple[str, str], int] = Recent()  # the answers that one owes another

    def find_earlier(self, mail: Mail, words: list[str]) -> None:
        """A near repeat takes the gist of the message that it repeats."""
        route = mail.sender, mail.to
        latest = self._latest.get(route, [])
        if mail.key not in self._said and not mail.idle:
            for other, text in latest:
                if other.data == mail.data and _is_near(other.length, text, words):
                    mail.gist = other.gist
                    break
            else:
                if len(text := " ".join(words)) <= _MOST_COMPARED_CHARACTERS:
                    self._latest.put(route, [(mail, text), *latest[: _COMPARED - 1]], _MOST_ROUTES)
        earlier = self._said.get(mail.key)
        self._said.put(mail.key, mail)
        if earlier and earlier.delivered and not earlier.lost and earlier.job == mail.job:
            is_routine = self._has_times and mail.at - earlier.at > _ROUTINE_SECONDS
            mail.earlier = None if is_routine else earlier

    def judge(self, mail: Mail) -> None:
        if mail.earlier and not mail.waste and not self._has_reason(mail, mail.earlier):
            mail.waste = Waste("repeat", "repeat", mail.key)
            mail.last_answer = mail.earlier.answer
        route = mail.sender, mail.to
        self._last_on.put(route, mail.number)
        if owed := self._owed.get(route):
            self._owed[route] = owed - 1
        elif not (mail.waste or _follows_repeat(mail)):
            back = mail.to, mail.sender
            self._owed.put(back, self._owed.get(back, 0) + 1)
        _note_answer(mail)  # last, since it may take back what the lines above go by

    def delivered(self, mail: Mail, alias: str) -> None:
        if not mail.waste:
            self.heard(alias, mail.number)

    def heard(self, alias: str, number: int) -> None:
        """`alias` learnt something after the message of this number was sent."""
        self._news.put(alias, number)

    def _asks_again(self, mail: Mail, earlier: Mail) -> bool:
        """A request is made again before any answer, or in detail straight after a useless one."""
        is_request = mail.needs_answer or mail.start.casefold().startswith("please")
        if not is_request or self._owed.get((mail.sender, mail.to)):
            return False
        if self._last_on.get((mail.to, mail.sender), 0) < earlier.number:
            return not (mail.names_cause or mail.to.startswith("#") or earlier.acted_on)
        answer = mail.prompt
        is_next = answer is not None and answer.prompt is earlier and answer.sender == mail.to
        return is_next and mail.length > _STOCK_WORDS

    def _has_reason(self, mail: Mail, earlier: Mail) -> bool:
        if self._asks_again(mail, earlier):
            return False
        prompt = mail.prompt
        is_new_cause = mail.cause and mail.cause != earlier.cause and not (prompt and prompt.waste)
        if is_new_cause and (mail.names_cause or mail.length < _LONG_WORDS):
            return True
        if mail.length >= _LONG_WORDS:
            return False
        if self._news.get(mail.sender, 0) > earlier.number:
            return True
        if mail.names_cause or mail.needs_answer or mail.length > _STOCK_WORDS:
            return False
        is_pooled = bool(prompt and prompt.to.startswith("#") and prompt.sender == mail.to)
        return is_pooled or bool(self._owed.get((mail.sender, mail.to)))


def _note_answer(reply: Mail) -> None:
    """An answered request that is made again and gets a new answer was a way to say "go on"."""
    request = reply.prompt
    if request is None or request.answer or reply.idle or reply.to != request.sender:
        return
    request.answer = reply.gist, reply.start
    if (last := request.last_answer) and reply.gist != last[0] and reply.start != last[1]:
        request.waste = None


def _follows_repeat(mail: Mail) -> bool:
    return bool(mail.prompt and mail.prompt.waste and mail.prompt.waste.kind == "repeat")


def _is_near(length: int, text: str, words: list[str]) -> bool:
    """One is the other with a few plain words added. A word replaced may be a new task."""
    added = abs(length - len(words))
    if not 0 < added <= _MOST_ADDED * max(length, len(words)):
        return False
    shorter, longer = sorted((text.split(" "), words), key=len)
    matched = 0
    extra: list[str] = []
    for word in longer:
        if matched < len(shorter) and word == shorter[matched]:
            matched += 1
        elif len(extra) == added:
            return False
        else:
            extra.append(word)
    return not any(word in _NEGATIONS or is_specific(word) for word in extra)
