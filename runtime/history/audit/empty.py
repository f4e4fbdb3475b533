"""Messages that say nothing: blanks, stop words, thanks, acknowledgements and idle notices."""

import json
import re

from callboard.actors.messages import Message

from .mail import PEOPLE, Mail, Waste
from .wording import words_of

_LONGEST = 400  # characters
# Words that may be an answer or an order, such as "yes", "done" and "stop", are in no list.
_PHRASES = {
    "stop_word": "terminate|exit_loop|end_of_conversation",
    "idle": """idle|standing by|on standby|nothing to do|nothing to add|nothing to report|
        nothing new|nothing further|nothing else|no update|no updates|no news|no action needed|
        no response needed|no response requested|waiting|waiting for instructions|
        awaiting instructions|awaiting further instructions|waiting for the next task|heartbeat|
        let me know if you need anything|let me know if you need anything else|待命|待機中""",
    "thanks": """thanks|thank you|thx|ty|cheers|much appreciated|appreciated|appreciate it|
        you're welcome|you are welcome|you're most welcome|you are most welcome|no thank you|
        you're very welcome|you are very welcome|likewise|same to you|glad i could help|
        no problem|no worries|my pleasure|anytime|any time|happy to help|
        glad to help|great work|great job|good job|nice work|well done|bye|goodbye|take care|
        have a great day|have a nice day|🙏|gracias|muchas gracias|de nada|merci|merci beaucoup|
        de rien|danke|danke schön|vielen dank|grazie|obrigado|obrigada|dziękuję|dzięki|teşekkürler|
        спасибо|большое спасибо|спасибо большое|благодарю|не за что|дякую|ευχαριστώ|谢谢|谢谢你|
        謝謝|多谢|感谢|不客气|ありがとう|ありがとうございます|ありがとうございました|
        どういたしまして|감사합니다|고맙습니다|شكرا|شكراً|תודה|धन्यवाद|ขอบคุณ""",
    "acknowledgement": """ok|okay|k|ack|acknowledged|got it|noted|understood|roger|roger that|
        copy that|received|will do|sounds good|great|perfect|cool|nice|awesome|excellent|👍|👌|
        vale|entendido|d'accord|verstanden|ок|хорошо|понял|поняла|принято|好的|收到|明白|了解|
        了解しました|了解です|承知しました|알겠습니다""",
    "": """i|i'm|am|is|still|now|and|you|too|again|so much|very much|a lot|many|all|everyone|team|
        for the update|for your help|for the help|for confirming|for letting me know""",
}
_VARIETIES = {
    tuple(words_of(phrase)): variety
    for variety, phrases in _PHRASES.items()
    for phrase in phrases.split("|")
}
_MOST_WORDS = max(map(len, _VARIETIES))
# As in "Thanks for the quick review!", where what is thanked for ends the clause.
_THANKS_FOR = re.compile(
    r"\b(?:thanks|thank you)(?: so much| very much| again)? for (?:the|your|[a-z]+ing)"
    r"(?: (?!but\b|now\b)[a-z]+){0,2}(?=[.,!]|$)",
    re.IGNORECASE,
)
_APPROVAL = re.compile(
    r"\b((confirm|approv|acknowledg|review)(?!ed)|permission|sign.off|go.ahead|shall i|may i"
    r"|should i|unless you|propos|reply with|say ok|подтверд|можно)|确认|批准|確認|承認",
    re.IGNORECASE,
)


def seeks_approval(text: str) -> bool:
    """Only its start and end are read, which is where a request is put."""
    return bool(_APPROVAL.search(text if len(text) < 600 else f"{text[:300]} {text[-300:]}"))


def idle_variety(message: Message, names: tuple[str, ...]) -> str | None:
    """How the message says nothing. It may call its recipients by their `names`."""
    body = message.body.strip()
    if _is_idle_notice(message.data) or (body.startswith("{") and _is_idle_notice(_parsed(body))):
        return "idle"
    if message.data not in (None, {}, []) or len(body) > _LONGEST:
        return None
    if not body.strip(" .…\u200b"):
        return "blank"
    words, found = words_of(_THANKS_FOR.sub("thanks", body)), set()
    while words:
        for size in range(min(len(words), _MOST_WORDS), 0, -1):
            if (variety := _VARIETIES.get(tuple(words[:size]))) is not None:
                found.add(variety)
                break
        else:
            if words[0].lstrip("@") not in names:
                return None
        del words[:size]
    return next((variety for variety in _PHRASES if variety and variety in found), None)


def _parsed(body: str) -> object:
    try:
        return json.loads(body) if len(body) <= _LONGEST else None
    except ValueError:
        return None


def _is_idle_notice(value: object) -> bool:
    return isinstance(value, dict) and value.get("type") == "idle_notification"


def is_an_answer(mail: Mail, variety: str) -> bool:
    """An "ok" is an answer where one was asked for, and from a person it is a go-ahead."""
    if mail.needs_answer or (variety == "acknowledgement" and mail.sender in PEOPLE):
        return True
    prompt = mail.prompt
    asked = prompt is not None and prompt.needs_answer and not prompt.acted_on
    return asked and variety not in ("blank", "stop_word")


def judge(mail: Mail) -> None:
    if mail.idle:
        mail.waste = Waste("empty", mail.idle, (mail.sender,))
