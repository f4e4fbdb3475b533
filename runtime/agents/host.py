"""The agents of one handler: one for each session, and each branch or customer that it serves."""

import asyncio
from functools import partial

from callboard.actors.errors import RetryLater, SessionClosed
from callboard.actors.messages import Message
from callboard.api.session import Session
from callboard.core.operations.agent import audience_of
from callboard.core.operations.session import SessionOperations
from callboard.models.loops import off_the_loop

from .agent import Agent, Options
from .driver import TurnFailed
from .turn import ProgramTurn
from .workspace.keeper import Keeper, Member
from .workspace.repository import Repository
from .workspace.work import Work

MOST_IDLE_PROGRAMS = 4  # of those for accounts and conversations. Any other is resumed on demand.
_NO_WORKTREE = (
    "an agent with a worktree cannot take a job with an account or a conversation, since it can "
    "read every job's branch, and remembers only one: leave those out, or set worktree to false"
)


class Host:
    """All of it runs on the programs' loop."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._agents: dict[object, Agent] = {}
        self._apart: dict[object, Agent] = {}  # by account and conversation, the latest used last
        self._keepers: set[Keeper] = set()
        self._repository: Repository | None = None

    async def handle(self, session: Session, message: Message) -> object:
        turn = ProgramTurn(session, message)
        self._agents = {key: each for key, each in self._agents.items() if not each.is_over()}
        if audience := audience_of(message):
            return await self._handle_apart(turn, audience)
        if self._options.worktree:
            try:
                agent = await self._agent_on_branch(turn)
            except SessionClosed:
                raise RetryLater(0) from None
        else:
            key = turn.session.engine, session.alias
            agent = self._agents.get(key) or self._agents.setdefault(key, Agent(self._options))
        return await agent.handle(turn)

    async def _handle_apart(self, turn: ProgramTurn, audience: str) -> object:
        if self._options.worktree:
            raise TurnFailed(_NO_WORKTREE)
        key = turn.session.engine, turn.session.alias, audience
        agent = self._apart.pop(key) if key in self._apart else Agent(self._options)
        self._apart[key] = agent
        self._apart = {k: a for k, a in self._apart.items() if k == key or not a.holds_nothing()}
        idle = [each for each in self._apart.values() if each is not agent and each.is_idle()]
        for each in idle[:-MOST_IDLE_PROGRAMS]:
            each.stop_soon()
        return await agent.handle(turn)

    async def join_keeper(self, session: SessionOperations) -> tuple[Keeper, Member]:
        options = self._options
        if self._repository is None:
            self._repository = await off_the_loop(Repository.checked, options.settings.cwd)
        member = Member(session, self._repository, options.settings, options.permission_timeout)
        keeper = Keeper.joined_by(member)
        self._keepers = {keeper, *(each for each in self._keepers if not each.is_over)}
        return keeper, member

    async def close(self) -> None:
        agents = (*self._agents.values(), *self._apart.values())
        await asyncio.gather(*(agent.close() for agent in agents))
        await asyncio.gather(*(keeper.settle() for keeper in self._keepers))

    async def _agent_on_branch(self, turn: ProgramTurn) -> Agent:
        keeper, member = await self.join_keeper(turn.session)
        job = await turn.outermost_job()
        await turn.check()
        turn.raise_if_stopped()
        site = await keeper.open(turn.session, job)
        key = site, turn.session.alias
        if key not in self._agents:
            self._agents[key] = Agent(self._options, Work(keeper, member, site))
            site.programs[self, key] = partial(self._dismiss, key)
        return self._agents[key]

    async def _dismiss(self, key: object) -> None:
        if agent := self._agents.pop(key, None):
            await agent.close()
