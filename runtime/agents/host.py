"""The agents of one handler: one for each session, or with worktrees for each branch as well."""

import asyncio
from functools import partial

from callboard.actors.errors import RetryLater, SessionClosed
from callboard.actors.messages import Message
from callboard.api.session import Session
from callboard.core.operations.session import SessionOperations
from callboard.models.loops import off_the_loop

from .agent import Agent, Options
from .turn import ProgramTurn
from .workspace.keeper import Keeper, Member
from .workspace.repository import Repository
from .workspace.work import Work


class Host:
    """All of it runs on the programs' loop."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._agents: dict[object, Agent] = {}
        self._keepers: set[Keeper] = set()
        self._repository: Repository | None = None

    async def handle(self, session: Session, message: Message) -> object:
        turn = ProgramTurn(session, message)
        self._agents = {key: each for key, each in self._agents.items() if not each.is_over()}
        if self._options.worktree:
            try:
                agent = await self._agent_on_branch(turn)
            except SessionClosed:
                raise RetryLater(0) from None
        else:
            key = turn.session.engine, session.alias
            agent = self._agents.get(key) or self._agents.setdefault(key, Agent(self._options))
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
        await asyncio.gather(*(agent.close() for agent in self._agents.values()))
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
