"""Whether a session takes a message. The rules are in order: the first that applies decides.

A bound on a mailbox is there to refuse new work. Work that was accepted earlier must not be lost
to it, or an overloaded lead would never hear from its coders. So the replies and questions of a
running job always get in. Its other mail, and a send that was delayed, queue past the bound, by
as many as `limits.pending`. Mail that is about to be suspended takes no room at all.
"""

from math import ceil, inf

from ..advice import for_spent_budget, operator_can
from ..budgets import BudgetExceeded, Meter
from ..card import Inbound, Policy
from ..events import Decided
from ..messages import CALLBOARD, OPERATOR, Letter, Reason, Status
from ..outcomes import Delivery
from ..protocol import Offer
from .recent_mail import MINUTE
from .state import SessionState

_NOTHING_YET = Meter()
_ROOM_SECONDS = 1.0  # between the tries of a child job's start that waits for room
_ACCEPT, _REFUSE = Policy.ACCEPT, Policy.REFUSE  # looking a member up on its enum is slow


def check_admission(session: SessionState, offer: Offer, now: float) -> Delivery | None:
    """The verdict that keeps a message out of the mailbox, or `None` to let it in."""
    letter, limits = offer.letter, session.limits
    sender = letter.message.sender
    if sender == CALLBOARD or offer.restored:
        return None

    hold = False
    sent = now if letter.judged_at is None else letter.judged_at
    if offer.recorded_as is Decided:  # the operator's release or retry overrides these three
        # What a letter may skip is asked last each time, since most pass without it.
        if inbound := session.inbound:
            policy = inbound.policy_for(sender, offer.sender_groups)
            if letter.message.origin != sender and _refuses_origin(inbound, offer):
                policy = _REFUSE
            if policy is not _ACCEPT and not letter.skips_controls:
                if policy is _REFUSE:
                    return _not_from_you(session, offer)
                hold = True

        if limits.duplicate_seconds and not offer.awaited:
            taken_at = session.recent_mail.digests.get(letter.digest)
            if (
                taken_at is not None
                and abs(sent - taken_at) < limits.duplicate_seconds
                and not letter.skips_duplicate
            ):
                return _duplicate(session, taken_at + limits.duplicate_seconds - sent)

        if limits.rate_per_minute is not None and not offer.awaited:
            meter = session.recent_mail.rates.get(
                letter.rate_key if letter.message.job else sender, _NOTHING_YET
            )
            frees_at = meter.frees_at(limits.rate_per_minute, MINUTE)
            if sent < frees_at and not letter.skips_rate:
                return _too_fast(session, sender, frees_at - sent)

    own = session.budget and session.spending.exceeded(session.budget, now)
    if (exceeded := own or offer.board_exceeded) and _needs_turn(session, offer):
        whose = f"sessions.{session.alias}.budget" if own else "the board's budget"
        return _spent(session, sender, exceeded, whose, now)

    if hold:
        if limits.held is not None and len(session.held) >= limits.held:
            return _full(session, f"{limits.held} held messages", "some are released or rejected")
        return _held(session, sender)
    if not letter.wakes:
        if has_most_notes(session, letter) and not (letter.waits_for_budget and letter.message.job):
            return _full(session, f"{limits.notes} context notes", "it has read them")
    elif not (offer.awaited or offer.queues) and session.mailbox.is_full(limits.mailbox):
        if _queues_past_bound(session, letter):
            return None
        wait = _ROOM_SECONDS if letter.parent_job else inf
        return _full(session, f"{limits.mailbox} unacknowledged messages", "it has caught up", wait)
    return None


def _needs_turn(session: SessionState, offer: Offer) -> bool:
    is_exempt = session.alias == OPERATOR or offer.awaited or offer.letter.skips_budget
    return offer.letter.wakes and not is_exempt


def _queues_past_bound(session: SessionState, letter: Letter) -> bool:
    job, limits = letter.sent_from_job, session.limits
    if letter.approval or (job and (letter.answer or letter.ask or letter.message.question)):
        return True
    if not (job or letter.waited):
        return False
    beyond = session.mailbox.waking() - (limits.mailbox or 0)
    return limits.pending is None or beyond < limits.pending


def has_most_notes(session: SessionState, letter: Letter) -> bool:
    """Notes wait for their own conversation's mail, so those of others do not count."""
    mailbox, bound, in_all = session.mailbox, session.limits.notes, session.limits.pending
    if bound is None or len(mailbox.notes) < bound:
        return False
    own = sum(mailbox.queue[id].letter.audience == letter.audience for id in mailbox.notes)
    return own >= bound or (in_all is not None and len(mailbox.notes) >= in_all)


def _refuses_origin(inbound: Inbound, offer: Offer) -> bool:
    return inbound.policy_for(offer.letter.message.origin, offer.origin_groups) is _REFUSE


def _refused(session: SessionState, reason: Reason, detail: str, wait: float = inf) -> Delivery:
    return Delivery(session.alias, Status.REFUSED, reason, detail, None if wait == inf else wait)


def _held(session: SessionState, sender: str) -> Delivery:
    release = "you release" if sender == OPERATOR else "the operator releases"
    detail = f"{session.alias} will not see it unless {release} it. Do not resend it."
    return Delivery(session.alias, Status.HELD, None, detail)


def _not_from_you(session: SessionState, offer: Offer) -> Delivery:
    message = offer.letter.message
    source = message.sender
    if message.origin != source:
        source = f"{message.origin} by way of {source}"
    advice = "Send to another session. The operator can change its inbound policy."
    if message.sender == OPERATOR:
        advice = "Change its inbound policy, or skip that by sending with force."
    detail = f"{session.alias} takes no mail from {source}. {advice}"
    return _refused(session, Reason.INBOUND, detail)


def _duplicate(session: SessionState, wait: float) -> Delivery:
    detail = f"{session.alias} already has this message. Wait for its answer, or say something new."
    return _refused(session, Reason.DUPLICATE, detail, wait)


def _too_fast(session: SessionState, sender: str, wait: float) -> Delivery:
    advice = operator_can(sender, "raise rate_per_minute")
    if wait < inf:
        advice = f"Wait {ceil(wait)} s, and put what you have to say in fewer messages"
    detail = (
        f"{session.alias} takes {session.limits.rate_per_minute} messages a minute from one "
        f"sender. {advice}."
    )
    return _refused(session, Reason.RATE, detail, wait)


def _spent(
    session: SessionState, sender: str, exceeded: BudgetExceeded, whose: str, now: float
) -> Delivery:
    wait = exceeded.until - now
    advice = for_spent_budget(sender, wait)
    detail = (
        f"{session.alias} cannot be woken: {whose} ({exceeded.allowance}) is spent. "
        f"{advice}. Or send with mode context, which costs no turn."
    )
    return _refused(session, Reason.BUDGET, detail, wait)


def _full(session: SessionState, contents: str, until: str, wait: float = inf) -> Delivery:
    detail = f"{session.alias} is at its limit of {contents}. Send again once {until}."
    return _refused(session, Reason.MAILBOX_FULL, detail, wait)
