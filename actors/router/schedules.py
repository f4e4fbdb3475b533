"""Starting a schedule's job. The runtime works out the times, since that takes the zone's rules."""

from .. import commands as cmd
from .. import events as ev
from ..config import Schedule
from ..messages import CALLBOARD, OPERATOR, Reason
from ..outcomes import Refusal
from . import notices
from .context import RouterContext, Routine, routines
from .letters import Origin, build_letter
from .routing import route
from .send import send_letter


@routines(cmd.RunSchedule)
def _run_schedule(context: RouterContext, run: cmd.RunSchedule) -> Routine[None]:
    """The result is why it started no job, if it did not."""
    state, schedule = context.state, context.state.config.schedules.get(run.name)
    if schedule is None or run.due <= state.schedules[run.name].since:
        return
    job, last = None, state.schedules[run.name].job
    if state.jobs.is_running(last):
        detail = f"Its last job, {last}, is still running."
    elif node := context.node_of(schedule.to):
        detail = f"{schedule.to} lives on node {node}, and only that node's config starts it."
    elif (detail := (yield from _start(context, run.name, schedule))) == "":
        job = context.dispatcher.message_id
    context.emit(ev.ScheduleRan, CALLBOARD, run.name, run.due, job, detail)
    context.dispatcher.result = detail


def _start(context: RouterContext, name: str, schedule: Schedule) -> Routine[str]:
    """The result is why it was refused, which the operator is told too. If it was not, it is ""."""
    send = cmd.Send(
        OPERATOR,
        to=schedule.to,
        body=schedule.body,
        data=schedule.data,
        starts=True,
        budget=schedule.budget,
        deadline=schedule.deadline,
        account=schedule.account,
        conversation=schedule.conversation,
    )
    found = route(context.state.directory, OPERATOR, send.to)
    if context.state.remote.identity and send.to.startswith("#"):
        why = "In a cluster, each node would start a group's job. Give the schedule one alias."
        found = Refusal(Reason.UNSUPPORTED, why)
    letter = build_letter(context, send, Origin(), found)
    outcome = yield from send_letter(context, send, letter, Origin(), found, name)
    refused = outcome.refusal or outcome.deliveries[0]
    if refused.reason is None:
        return ""
    body = f"The schedule {name} started no job. {refused.detail}"
    yield from notices.tell_sender(context, letter.unstarted(), send.to, refused.reason, body)
    return refused.detail or refused.reason
