"""A transcript's sends and charges in order, each with its record's number, time and cause."""

from collections.abc import Iterator
from typing import Any

from attrs import define

from callboard.actors.model_call import ModelCall
from callboard.actors.tool_call import ToolCall

from .survey import NO_REPLY, Survey
from .team import Route, Team

# Lines with no times are this far apart, so that a what-if invents no `rate` or `duplicate`.
UNTIMED_GAP = 60.0
_PEOPLE = ("user", "human")


@define
class Mail:
    """A send, as the cause of later steps."""

    n: int
    thread: int  # the `n` of its thread's first send
    group: str | None
    place: int  # how many sends came before it
    sender: str


@define
class SendStep:
    at: float
    sender: str
    route: Route
    woken: tuple[str, ...]
    body: str
    data: Any
    mail: Mail
    cause: Mail | None
    is_reply: bool


@define
class ChargeStep:
    at: float
    speaker: str
    call: ModelCall
    cost: float
    unpriced: bool
    cause: Mail | None


@define
class NoteStep:
    n: int
    at: float
    speaker: str
    kind: str
    said: str | ToolCall
    cause: Mail | None


Step = list[SendStep] | ChargeStep | NoteStep


def steps_of(survey: Survey, team: Team) -> Iterator[Step]:
    """A list has the sends of one message. An `Ack` by each recipient follows it."""
    n, place, index = 1 + len(team.sessions()), 0, 0
    at = survey.first_at or 0.0
    people, next_speakers = people_of(survey), iter(survey.next_speakers)
    latest: dict[str, Mail] = {}  # by recipient
    conversations = {0: latest}
    # By a message's index: the copy that each recipient got, and under "" the one for anyone else.
    copies: dict[int, dict[str, Mail]] = {}
    charges: list[ChargeStep] = []  # in the plain form, held back for their line's `reply_to`

    def prompt_of(alias: str) -> Mail | None:
        mail = latest.get(alias)
        return mail if mail and place - mail.place < survey.remember else None

    for row in survey.rows:
        if type(row[1]) is int:
            latest = conversations.setdefault(row[1], {})
            continue
        if row[0] is not None:
            at = row[0] if row[0] > at else at
        elif survey.first_at is None:
            at = index * UNTIMED_GAP
        if row[1] is None:
            n += 1
            yield NoteStep(n, at, row[2], row[3], row[4], prompt_of(row[2]))
            continue
        if isinstance(row[1], str):
            n += 1
            charge = ChargeStep(at, row[1], row[2], row[3], row[4], prompt_of(row[1]))
            if survey.is_plain:
                charges.append(charge)
            else:
                yield charge
            continue
        _, addressing, body, data, replied = row
        sender, cause, answered = addressing[0], None, {}
        if is_reply := replied != NO_REPLY:
            answered = (
                copies.pop(replied) if survey.last_reply[replied] == index else copies[replied]
            )
            cause = answered.get(sender) or answered.get("")
            is_reply = cause is not None
        elif not survey.is_plain:
            cause = prompt_of(sender)
            if cause and sender in people and addressing[1] and cause.sender not in addressing[1]:
                cause = None  # a person may have several sessions open
        while charges:
            charge = charges.pop()
            charge.cause = cause or charge.cause
            yield charge
        thread = cause.thread if cause and (is_reply or sender not in people) else None
        sends, got = [], {}
        for route in team.routes[addressing]:
            n += 1
            mail = Mail(n, thread or n, route.to[1:] if route.to[0] == "#" else None, place, sender)
            woken = route.woken
            if not addressing[1]:
                speaker = next(next_speakers)
                woken = (speaker,) if speaker and speaker in woken else ()
            sends.append(SendStep(at, sender, route, woken, body, data, mail, cause, is_reply))
            place += 1
            for alias in route.recipients:
                got[alias] = latest[alias] = mail
        for send in sends:
            n += len(send.route.recipients)
        if survey.last_reply[index] != NO_REPLY:
            if got:
                got[""] = next(send.mail for send in sends if send.route.recipients)
            copies[index] = got or answered
        index += 1
        yield sends


def people_of(survey: Survey) -> set[str]:
    """Of those who are no model, the user and whoever spoke first. The rest run code."""
    first = next((sender for sender, *_ in survey.addressings), "")
    return survey.not_models & {first, *_PEOPLE}
