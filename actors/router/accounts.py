"""Whether a job may start in an account and a conversation, and what a spent account refuses."""

from .. import commands as cmd
from ..advice import for_spent_budget
from ..errors import BadArgument
from ..messages import Letter, Reason
from ..outcomes import Refusal
from .context import RouterContext
from .letters import Origin, names_of


def renaming(context: RouterContext, send: cmd.Send, origin: Origin) -> BadArgument | None:
    """A child may add a name that its parent lacks. It cannot leave its parent's."""
    account, conversation = names_of(context.state, origin)
    if (account or conversation) and send.account not in (None, account):
        part = "account" if account else "conversation, which has no account"
        return BadArgument(f"a child job is in its parent's {part}: leave out account")
    if conversation and send.conversation not in (None, conversation):
        return BadArgument("a child job is in its parent's conversation: leave out conversation")
    return None


def refusal_to_start(context: RouterContext, letter: Letter) -> Refusal | None:
    """A child in its parent's account is work that was accepted, so it waits instead."""
    state, account = context.state, letter.message.account
    if letter.audience and state.remote.identity:
        detail = (
            "Accounts and conversations are not shared between a cluster's nodes. Leave them out, "
            "or run several processes on one log in PostgreSQL."
        )
        return Refusal(Reason.UNSUPPORTED, detail)
    parent = state.jobs.running.get(letter.parent_job or "")
    if parent and parent.terms.account == account:
        return None
    now = context.dispatcher.now
    if account and (exceeded := state.jobs.accounts.exceeded(account, now)):
        advice = for_spent_budget(letter.message.sender, exceeded.until - now)
        detail = f"The budget of the account {account} ({exceeded.allowance}) is spent. {advice}."
        return Refusal(Reason.BUDGET, detail)
    most, waiting = state.config.limits.pending, state.suspended.count_jobs(account)
    would_queue = letter.audience in state.jobs.conversations
    if most is not None and waiting + would_queue > most:
        whose = f"of the account {account}" if account else "with no account"
        detail = (
            f"{waiting} jobs {whose} already wait for their turn, an approval or a budget; "
            f"limits.pending is {most}. Start it once some have ended."
        )
        return Refusal(Reason.BACKLOG_FULL, detail)
    return None
