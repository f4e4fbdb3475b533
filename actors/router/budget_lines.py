"""Mail that waits for an account's budget goes on one message at a time, oldest first.

A rolling budget frees a little at a time. If all of a backlog were resumed each time, nearly all
would be suspended again, and the log would grow with the square of it.

So an account has a line at each session. Its first message is resumed, and is the line's leader
until it is handed over, suspended again or gone. Then the next is, if there is still budget. That
is in the same command, so a handler's other places fill at once. A session that is offline or
paused keeps its leader, and holds up no other's line.

A message that may have to wait for other mail of its job leads nothing, and the next follows it at
once. A new job joins the back of a line, and the mail of those under way does not. A handler that
skips the leader's job, as under `up`, has the next resumed by trying to start it.
"""

from ..protocol import PassLeader
from . import jobs
from .context import RouterContext, Routine, routines
from .lifecycle import resume_mail
from .state import ACCOUNT_TIMER


def advance(context: RouterContext, account: str, alias: str) -> Routine[None]:
    state = context.state
    first = state.suspended.first_in_line(account, alias)
    if first is None or state.suspended.has_leader(account, alias):
        return
    if context.dispatcher.now < (until := state.jobs.accounts.mail_halted_until(account)):
        state.add_timer(until, ACCOUNT_TIMER + account)
        jobs.set_alarm(context)
    else:
        yield from resume_mail(context, [(alias, first)])


@routines(PassLeader)
def _pass_leader(context: RouterContext, request: PassLeader) -> Routine[None]:
    """If the budget is spent by now, that mail is suspended again, and the line has no leader."""
    if request.id in context.state.suspended.behind_leaders(request.alias).values():
        yield from resume_mail(context, [(request.alias, request.id)])
