"""One question to several sessions: bounded as one send, and then an ordinary ask to each."""

from .. import commands as cmd
from ..messages import Letter, Reason
from ..outcomes import Outcome, Refusal
from ..values import copy_with
from . import forgetting
from .context import RouterContext, Routine, routines
from .delivery import refuse, refuse_past_budget
from .letters import build_letter, origin_of
from .limits import over_thread_limit, too_large
from .retry import earlier_failure
from .routing import Route, route, too_wide
from .send import paused_refusal, send_letter


@routines(cmd.AskAll)
def _ask_all(context: RouterContext, ask: cmd.AskAll) -> Routine[None]:
    """The result is the `Outcome` that refused it all, or a list of alias, key and outcome."""
    state, directory = context.state, context.state.directory
    if state.has_forgotten and (refusal := forgetting.refusal_of(state, ask)):
        context.dispatcher.result = Outcome(context.dispatcher.message_id, ask.to, refusal=refusal)
        return
    if failed := earlier_failure(context, ask):
        context.dispatcher.result = failed
        return
    origin = yield from origin_of(context, ask)
    whole = Route(ask.aliases) if ask.aliases else route(directory, ask.alias, ask.to)
    letter = build_letter(context, ask, origin, whole)
    if isinstance(whole, Refusal):
        context.dispatcher.result = yield from refuse(context, letter, None, whole)
        return

    aliases = (ask.to,) if whole.pooled else whole.recipients
    if ask.only:
        aliases = tuple(alias for alias in aliases if alias in ask.only)
    keys = {alias: ask.key and f"{ask.key}\t{alias}" for alias in aliases}
    used = {alias: state.used_key(ask.alias, key) for alias, key in keys.items()}
    has_enough = ask.need is not None and ask.need <= sum(
        bool(u and u.reply) for u in used.values()
    )
    new = () if has_enough else tuple(alias for alias in aliases if not used[alias])
    if new:
        if refusal := too_large(state, letter):
            letter = letter.emptied()
        refusal = refusal or origin.refusal or paused_refusal(context, ask)
        if refusal := refusal or _out_of_bounds(context, letter, whole, len(new)):
            context.dispatcher.result = yield from refuse(context, letter, None, refusal)
            return
        if refused := (yield from refuse_past_budget(context, letter, Route(new))):
            context.dispatcher.result = refused
            return

    outcomes: list[tuple[str, str | None, Outcome | None]] = []
    for part, alias in enumerate(aliases, 1):
        outcome = None
        if used[alias] or alias in new:
            one = copy_with(ask, key=keys[alias], to=alias if ask.aliases else ask.to)
            if ask.aliases:
                asked = route(directory, ask.alias, alias)
            else:
                asked = whole if whole.pooled else copy_with(whole, recipients=(alias,))
            id = context.dispatcher.notice_id() if part > 1 else None
            own = build_letter(context, one, origin, asked, id=id, part=part, whole=letter)
            outcome = yield from send_letter(context, one, own, origin, asked)
        outcomes.append((alias, keys[alias], outcome))
    context.dispatcher.result = outcomes


def _out_of_bounds(
    context: RouterContext, letter: Letter, whole: Route, count: int
) -> Refusal | None:
    state = context.state
    most = state.config.limits.fanout
    if whole.group is None and most is not None and len(whole.recipients) > most:
        detail = f"This would wake {count} sessions; the limit is {most}. Ask fewer at a time."
        return Refusal(Reason.FANOUT, detail)
    return too_wide(state.directory, whole, ask=False) or over_thread_limit(
        state, letter, 2 * count
    )
