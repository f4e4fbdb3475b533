"""What the operator is told before withdrawing a sender's mail."""

from callboard.actors.messages import Letter
from callboard.actors.plain_json import Json
from callboard.actors.view import BoardView

from .inbox import waits_for_answer
from .visible import visible

_MOST_NAMED = 10
_QUESTION_CHARACTERS = 200


def withdrawal(view: BoardView, sender: str) -> Json:
    """How many messages would go, the open questions among them, and the jobs that need them."""
    mail = view.withdrawable(sender)
    questions = [(to, letter) for to, letter in mail if waits_for_answer(view, letter)]
    jobs = dict.fromkeys(letter.message.job for _, letter in mail if letter.wakes)
    running = [job for job in jobs if job and view.job_terms(job)]
    return {
        "count": len(mail),
        "unsent": view.unsent_by_paused()[sender],
        "question_count": len(questions),
        "questions": [_question(to, letter) for to, letter in questions[:_MOST_NAMED]],
        "job_count": len(running),
        "jobs": running[:_MOST_NAMED],
    }


def _question(to: str, letter: Letter) -> Json:
    body = letter.message.body
    text = visible(body[:_QUESTION_CHARACTERS]) + "…" * (len(body) > _QUESTION_CHARACTERS)
    return {"id": letter.message.id, "to": to, "text": text}
