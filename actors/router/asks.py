"""Asks: who waits for whom, and how a wait ends."""

from .. import commands as cmd
from .. import events as ev
from ..messages import Letter, Reason
from ..outcomes import Refusal
from ..protocol import Offer, Recall
from .desk import Desk, Job, jobs
from .state import RouterState


def cycle(state: RouterState, asker: str, recipient: str) -> Refusal | None:
    """Refuse an ask whose recipient is itself waiting, however indirectly, for the asker."""
    waits_for: dict[str, list[str]] = {}
    for ask in state.asks.values():
        if ask.blocks:
            waits_for.setdefault(ask.asker, []).append(ask.recipient)
    chains = [[recipient]]
    while chains:
        chain = chains.pop()
        if chain[-1] == asker:
            detail = (
                f"{' waits for '.join(chain)}, so this ask could never end. "
                "Answer first, or use send."
            )
            return Refusal(Reason.ASK_CYCLE, detail)
        chains += [[*chain, alias] for alias in waits_for.pop(chain[-1], ())]
    return None


def note_reply(desk: Desk, asker: str, offer: Offer) -> None:
    """An answer has entered `asker`'s mailbox: end the ask, or keep the reply under its key."""
    message = offer.letter.message
    id = message.reply_to or ""
    if offer.awaited:
        desk.emit(ev.Answered, asker, offer.letter, True, desk.state.asks[id].key)
        return
    memo = desk.state.memos.get(id)
    if memo and message.sender in memo.had and desk.state.unanswered_key(asker, memo.ask_key, id):
        desk.emit(ev.Answered, asker, offer.letter, False, memo.ask_key)


def fail(desk: Desk, asker: str, id: str, key: str | None, reason: Reason, detail: str) -> bool:
    """End an ask that will get no reply, and free its key. True if someone was waiting for it."""
    if ask := desk.state.asks.get(id):
        desk.emit(ev.AskEnded, ask.recipient, asker, id, ask.digest, reason, detail, ask.key)
    elif used := desk.state.unanswered_key(asker, key, id):
        recipient, memo = used.outcome.deliveries[0].alias, desk.state.memos.get(id)
        desk.emit(
            ev.AskEnded, recipient, asker, id, memo.digest if memo else "", reason, detail, key
        )
    return ask is not None


def unanswered(desk: Desk, alias: str, letter: Letter) -> None:
    """A handler returned from an ask without a reply."""
    ask = desk.state.asks.get(letter.message.id)
    if ask and ask.reply_held:
        return
    detail = (
        f"{alias} handled the message without answering. A handler answers by returning a str, "
        "or by sending with reply_to."
    )
    fail(desk, letter.message.sender, letter.message.id, letter.key, Reason.NO_ANSWER, detail)


@jobs(cmd.Withdraw)
def _withdraw(desk: Desk, command: cmd.Withdraw) -> Job[None]:
    ask = desk.state.asks.get(command.id)
    if ask is None:
        return
    if (yield ask.recipient, Recall(command.id)).letter:
        fail(desk, ask.asker, command.id, ask.key, Reason.WITHDRAWN, "the asker stopped waiting")
    else:  # the work has begun, so the key stays, and asking with it again resumes the wait
        detail = "the asker stopped waiting; a reply will be ordinary mail"
        fields = (ask.asker, command.id, ask.digest, Reason.TIMEOUT, detail)
        desk.emit(ev.AskEnded, ask.recipient, *fields)
