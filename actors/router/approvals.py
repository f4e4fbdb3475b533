"""A handler that needs the operator's approval ends, and is run again once there is an answer.

So any number of approvals hold no thread and no place in `concurrency`. The question is an ask that
nobody waits in: it stays open through restarts, and its reply is kept under its key, for the next
run to find. Meanwhile the handler's message is suspended, with its finished steps.
"""

from .. import commands as cmd
from .. import events as ev
from ..messages import WaitsFor
from ..protocol import IsInHandler, Lookup
from .context import RouterContext, Routine, routines
from .lifecycle import resume_mail


@routines(cmd.AwaitApproval)
def _await_approval(context: RouterContext, wait: cmd.AwaitApproval) -> Routine[None]:
    if not (yield wait.alias, IsInHandler(wait.id)):
        return
    message = (yield wait.alias, Lookup(wait.id)).letter.message
    context.emit(
        ev.MailSuspended, wait.alias, wait.id, WaitsFor.APPROVAL, message.job, message.account
    )
    if not all(id in context.state.asks for id in wait.asks):  # the answer came first
        context.state.approved.append((wait.alias, wait.id))


def resume_if_waiting(context: RouterContext, alias: str, id: str) -> Routine[None]:
    if context.state.suspended.reason(alias, id) is WaitsFor.APPROVAL:
        yield from resume_mail(context, [(alias, id)])
