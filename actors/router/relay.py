"""Passing a group's message on to the relayer's own neighbours."""

from attrs import evolve

from .. import commands as cmd
from ..messages import Mode, Reason
from ..outcomes import Outcome, Refusal
from ..protocol import Lookup
from .context import RouterContext, Routine, routines
from .delivery import check_and_deliver
from .letters import Origin, build_letter, digest, encoded, job_was_stopped, unknown_message
from .recent_sends import SendSummary
from .routing import Route, route
from .send import paused_refusal


@routines(cmd.Relay)
def _relay(context: RouterContext, relay: cmd.Relay) -> Routine[None]:
    alias, state = relay.alias, context.state
    cause = yield from context.find_send(alias, relay.id)
    body, data = relay.body, relay.data
    if kept := (yield alias, Lookup(relay.id)).letter:
        body, data = kept.message.body, kept.message.data
    elif cause and not _is_its_content(cause, body, data):
        body = None

    found: Route | Refusal
    if cause is None or body is None or alias not in cause.had:
        cause, body, data = None, "", None
        found = unknown_message(relay.id, "Relay mail that you received, before you ack it.")
    elif cause.group is None:
        detail = f"{relay.id} was sent to you alone, not to a group. To pass it on, send it anew."
        found = Refusal(Reason.NO_RECIPIENTS, detail)
    else:
        found = route(state.directory, alias, f"#{cause.group}")

    to = f"#{cause.group}" if cause and cause.group else ""
    mode = Mode(cause.mode) if cause else Mode.FOLLOWUP
    send = cmd.Send(
        alias, to=to, body=body, data=data, mode=mode, cause=relay.id, trace=relay.trace
    )
    job = cause.job if cause else None
    stopped = job_was_stopped(context, job)
    found = stopped or paused_refusal(context, send) or found
    origin = Origin(cause, job if stopped or state.jobs.is_running(job) else None)
    letter = build_letter(context, send, origin, found)
    if cause:
        root_id = cause.root or relay.id
        message = evolve(letter.message, origin=cause.origin or cause.sender)
        letter = evolve(letter, message=message, answer=False, paid=False, root=root_id)
        root = state.sent(root_id) or cause
        had = {message.origin, cause.sender, *cause.had, *root.had, *root.relayed_to}
        if isinstance(found, Route):
            found = evolve(found, recipients=tuple(a for a in found.recipients if a not in had))
        elif cause.group and found.reason is Reason.NO_RECIPIENTS:
            found = Route((), cause.group, state.directory.group(cause.group))
    if isinstance(found, Route) and found.group and not found.recipients:
        context.dispatcher.result = Outcome(letter.message.id, to, topology=found.group.topology)
    else:
        context.dispatcher.result = yield from check_and_deliver(context, letter, cause, found)


def _is_its_content(sent: SendSummary, body: str | None, data: object) -> bool:
    content = encoded(body or "", data)
    seconds = (sent.cause,) if sent.cause else (sent.job, None)
    return any(digest(sent.sender, second, *content) == sent.digest for second in seconds)
