"""Joining, changing a card, and leaving.

Where processes share a log, each may join a session that has no handler. It is online until the
last of them lets go, and it keeps its open asks when another process takes over the board.
"""

from attrs import evolve

from .. import commands as cmd
from .. import events as ev
from ..card import Card
from ..errors import AliasTaken, GroupNotAllowed
from ..messages import OPERATOR
from ..names import listed
from ..protocol import DeadLetterAll, GetBudget
from . import jobs
from .context import RouterContext, Routine, routines
from .directory import Directory, Member
from .lifecycle import review
from .stranded import move_pool_mail, take_stranded_mail


@routines(cmd.Join)
def _join(context: RouterContext, join: cmd.Join) -> Routine[None]:
    directory = context.state.directory
    member = directory.members.get(join.alias)
    if member and member.node:
        context.dispatcher.result = AliasTaken(f"{join.alias} lives on node {member.node}.")
    elif join.offline:
        if member is None:
            context.emit(ev.Joined, join.alias, card=Card())
            context.emit(ev.Closed, join.alias)
    elif member and member.online and not (join.takeover or (yield from _is_shared(member, join))):
        context.dispatcher.result = AliasTaken(
            f"{join.alias} is online. Choose another alias, or pass takeover=True to replace it."
        )
    elif error := _forbidden_group(directory, join):
        context.dispatcher.result = error
    else:
        card = _changed(member.card if member else Card(), join)
        context.emit(
            ev.Joined,
            join.alias,
            card=card,
            inbound=join.inbound,
            default_budget=join.default_budget,
            concurrency=join.concurrency,
            process=join.process,
            beside=bool(join.process and member and {*member.processes} - {join.process}),
        )
        yield from review(context, [join.alias])
        yield from take_stranded_mail(context)


def _is_shared(member: Member, join: cmd.Join) -> Routine[bool]:
    """Only other processes have it, with no handler, and as the same kind of session.

    An outside agent joins with a default budget, and a program's own session does not.
    """
    if not member.processes or join.process in member.processes:
        return False
    default = yield join.alias, GetBudget(default=True)
    return (default is None) == (join.default_budget is None)


@routines(cmd.Update)
def _update(context: RouterContext, update: cmd.Update) -> Routine[None]:
    directory = context.state.directory
    card = _changed(old := directory.members[update.alias].card, update)
    context.dispatcher.result = error = _forbidden_group(directory, update)
    if error is None and card != old:
        context.emit(ev.Updated, update.alias, card=card)
        yield from take_stranded_mail(context)


@routines(cmd.Close)
def _close(context: RouterContext, close: cmd.Close) -> Routine[None]:
    member = context.state.directory.members[close.alias]
    if close.process and member.processes != (close.process,):
        if close.process in member.processes:
            context.emit(ev.Detached, close.alias, close.process)
    elif member.online:
        context.emit(ev.Closed, close.alias)
        yield from move_pool_mail(context, close.alias)


@routines(cmd.Depart)
def _depart(context: RouterContext, depart: cmd.Depart) -> Routine[None]:
    state, process = context.state, depart.process
    if any(process in ask.processes for ask in state.asks_of.get(OPERATOR, {}).values()):
        context.emit(ev.Detached, OPERATOR, process)
    for alias, member in state.directory.members.items():
        if process in member.processes:
            yield from _close(context, cmd.Close(alias, process))
        elif any(process in ask.processes for ask in state.asks_of.get(alias, {}).values()):
            context.emit(ev.Detached, alias, process)  # a standby asked as a handler's session


@routines(cmd.Leave)
def _leave(context: RouterContext, leave: cmd.Leave) -> Routine[None]:
    yield leave.alias, DeadLetterAll()
    yield from jobs.fail_those_awaiting(context, leave.alias)
    context.emit(ev.Left, leave.alias)


def _changed(card: Card, update: cmd.Update) -> Card:
    fields = {name: getattr(update, name) for name in ("title", "role", "skills", "groups")}
    return evolve(card, **{name: value for name, value in fields.items() if value is not None})


def _forbidden_group(directory: Directory, update: cmd.Update) -> GroupNotAllowed | None:
    for name in update.groups or ():
        if directory.allows(update.alias, name):
            continue
        if group := directory.config.groups.get(name):
            return GroupNotAllowed(
                f"#{name} is only for {listed(group.members or ())}. Leave it out of groups, or "
                f"have {update.alias} added to groups.{name}.members in the config."
            )
        return GroupNotAllowed(
            f"there is no group #{name}, and the config allows only its own: "
            f"{listed(directory.config.groups)}. Declare one of those, or have it added there."
        )
    return None
