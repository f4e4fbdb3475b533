"""Keeps a served board's config the same as its file, and says what a config cannot do here."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from callboard.actors.config import Budget, Config
from callboard.actors.errors import ConfigError, LogError, RuntimeStopped
from callboard.actors.messages import CALLBOARD
from callboard.actors.raised_budgets import ACCOUNT, keeping_raises
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard
from callboard.core.base.terminal import safe
from callboard.core.config.board import load_config
from callboard.core.config.files import config_files

from .config_status import ConfigStatus

_POLL_SECONDS = 0.25

Warnings = Callable[[Config], Iterable[str]]


def warnings_about(config: Config) -> Iterator[str]:
    budgets: dict[str, Budget | None] = {"budget": config.budget}
    budgets |= {f"sessions.{alias}.budget": each.budget for alias, each in config.sessions.items()}
    for key, budget in budgets.items():
        if budget and (budget.tokens is not None or budget.cost is not None):
            yield (
                f"warning: {key} limits tokens or cost, but agents that join over MCP report "
                "those only after `callboard setup`: limit turns as well"
            )


class Reloader:
    """Make it before the config is first read, so that no edit falls between the two."""

    def __init__(self, path: Path, report: Callable[[str], None], warnings: Warnings) -> None:
        self._path = path
        self._warnings = warnings
        self._report = report
        self._note_catalog()
        self._loaded = self._stamps()

    async def run(self, board: AsyncRuntime, status: ConfigStatus) -> None:
        status.path = self._path
        had_catalog = ServedBoard(board).has_catalog()
        previous = self._loaded
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            stamps = self._stamps()
            # Wait until it stops changing: a file that is half saved may be a valid config.
            if stamps != self._loaded and stamps == previous:
                await asyncio.to_thread(self._note_catalog)
                self._loaded = self._stamps()
                await self._reload(board, status, had_catalog)
            previous = stamps

    async def _reload(self, board: AsyncRuntime, status: ConfigStatus, had_catalog: bool) -> None:
        try:
            config = await asyncio.to_thread(load_config, self._path)
        except ConfigError as error:
            self._report(f"{self._path} was not reloaded, and the last good config stays:\n{error}")
            status.set_problem(str(error))
            return
        status.set_problem(None)
        view, is_shared = ServedBoard(board).view, ServedBoard(board).process
        # Another process may have put it in force, but this one needs it for when it takes over.
        if is_shared or keeping_raises(config, view.config) != view.config:
            try:
                await board.configure(config)
            except RuntimeStopped:
                raise
            except LogError as error:
                self._report(f"{self._path} is not reloaded yet: {error}")
                self._loaded = []
                return
        self._report(f"reloaded {self._path}")
        for owner in view.config.raised_from:
            key = _key_of_budget(owner)
            self._report(f"{key} stays as the operator raised it, until the file changes it")
        for warning in self._warnings(config):
            self._report(warning)
        if (view.config.catalog is not None) != had_catalog:
            self._report("warning: agents' tool list is fixed: restart to add or drop the catalog")

    def _stamps(self) -> list[object]:
        return [_stamp(path) for path in self._files]

    def _note_catalog(self) -> None:
        self._files = config_files(self._path)


def _key_of_budget(owner: str) -> str:
    if owner.startswith(ACCOUNT):
        return f"the budget of the account {safe(owner.removeprefix(ACCOUNT))}"
    return "budget" if owner == CALLBOARD else f"sessions.{owner}.budget"


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
