"""Talk after the answer: it only says the answer again, or says goodbye at length."""

import re

from .mail import PEOPLE, Mail, Recent, Waste
from .wording import is_specific

_FINAL = re.compile(r"FINAL ANSWER|\bTERMINATE\W*$")
_CLOSING = re.compile(
    r"\W*(thank|you're welcome|you are welcome|(great|good|excellent|nice) (job|work)|well done)",
    re.IGNORECASE,
)
_MORE_WORK = re.compile(r"\b(but|however|now|next|please|not|wrong|instead)\b|```", re.IGNORECASE)
_MOST_ANSWERS = 500
_MOST_WORDS = 500
_RESTATED = 0.8  # the share of its words that the answer has too


class AfterAnswer:
    """An answer is a job's, or a message to a group that is marked as final."""

    def __init__(self) -> None:
        self._answers: Recent[str, frozenset[str]] = Recent()  # by job or group

    def answered(self, place: str, words: list[str]) -> None:
        self._answers.put(place, frozenset(words[-_MOST_WORDS:]), _MOST_ANSWERS)

    def judge(self, mail: Mail, text: str, words: list[str]) -> None:
        if mail.idle:
            return
        place = mail.job or mail.to
        if (answer := self._answers.get(place)) is not None:
            if _adds_nothing(mail, text, words, answer):
                mail.waste = mail.waste or Waste("empty", "after_answer", ())
                return
            del self._answers[place]  # the work goes on
        if place.startswith("#") and mail.sender not in PEOPLE and _FINAL.search(text[-2000:]):
            self.answered(place, words)


def _adds_nothing(mail: Mail, text: str, words: list[str], answer: frozenset[str]) -> bool:
    if mail.sender in PEOPLE or mail.needs_answer or mail.data:
        return False
    if mail.job and mail.prompt and not (mail.prompt.waste or _CLOSING.match(text)):
        return False  # work that was under way when the job was answered
    new = [word for word in words if word not in answer]
    if any(map(is_specific, new)) or _MORE_WORK.search(text):
        return False
    return bool(_CLOSING.match(text)) or len(new) <= (1 - _RESTATED) * len(words)
