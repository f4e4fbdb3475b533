"""The functions behind a board's catalog: those that this run has, and those that it expects.

The log keeps the catalog and the mail through a restart, but no function. So a handler that joins
first may get its mail before `mount` or `bind`. Told that `refund` is unbound, its model would
apologise, and the job would end `done`. The handler must wait instead, for what an earlier run had
or a running `mount` will bring. A name that nobody ever bound is still refused at once.
"""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.config import Config
from callboard.actors.messages import CALLBOARD
from callboard.actors.oracle.catalog import Catalog, index_of
from callboard.actors.oracle.execute.errors import ExecutionRefused
from callboard.actors.oracle.execute.plan import functions_needed, unknown_refs
from callboard.actors.oracle.execute.refs import Ref, read_args, read_refs
from callboard.actors.oracle.origin import may_have_been_mounted, was_mounted
from callboard.actors.revisions import LATEST
from callboard.core.engine.engine import Engine

from .live_session import Wait

Binding = tuple[Callable[..., Any], bool]  # a function, and whether it is an `async def`


class Toolbox:
    """Its methods are called under the engine's lock."""

    def __init__(self, engine: Engine) -> None:
        self.bound: dict[str, Binding] = {}
        self.mounted: Catalog | None = None  # in this run
        self.mounts_under_way = 0
        self.waits: dict[Wait, None] = {}
        self._engine, self._view = engine, engine.view
        self._stored = Catalog()  # as the last run left it
        self._expected: set[str] = set()  # an earlier run bound these, and this one has not yet
        self._unmounted: set[str] = set()  # of those, the ones that `mount` bound
        self._named: set[str] = set()  # the names that `bind` has been given
        self._is_old_log = False  # it does not say what was bound at first

    def reopen(self, config: Config | None) -> Config:
        """Learn what to expect from the log. Gives the config to go on with."""
        view, stored = self._view, self._view.config.catalog
        config = config or view.config
        if stored:
            self._stored, self._is_old_log = stored, stored.mounted is None
            if was_mounted(stored):
                self._unmounted = {tool.name for tool in stored.tools}
        if config.catalog and config.catalog != stored:  # what the stored one tells would be lost
            if self._unmounted:
                self._engine.execute(cmd.Bind(CALLBOARD, tuple(sorted(self._unmounted))))
            elif self._is_old_log and view.bound.since is None:
                config = evolve(config, catalog=evolve(config.catalog, mounted=None))
        self._expected = {*view.bound.names, *self._unmounted}
        return self.with_mounted(config)

    def with_mounted(self, config: Config) -> Config:
        """Mounted views outlast a config that has no tools, even those of an earlier run."""
        is_active = self._engine.active  # a standby's own views are not the board's
        stored = self._stored if is_active else self._view.catalog
        is_unsure = self._view.bound.since is None and may_have_been_mounted(stored)
        kept = (self.mounted if is_active else None) or (
            stored if stored.tools and (was_mounted(stored) or is_unsure) else None
        )
        return config if config.catalog else evolve(config, catalog=kept)

    def bind(self, name: str, binding: Binding) -> None:
        if self._engine.active:
            self._engine.execute(cmd.Bind(CALLBOARD, (name,)))
        self.bound[name] = binding
        self._named.add(name)
        self._expected.discard(name)
        self._unmounted.discard(name)
        self.wake()

    def mount(self, catalog: Catalog, bindings: Mapping[str, Binding]) -> None:
        for tool in self.mounted.tools if self.mounted else ():
            self.bound.pop(tool.name, None)  # else it might be taken for an op's function
        self.mounted = catalog
        self.bound.update(bindings)
        self._publish(catalog)

    def take_over(self) -> None:
        """After `reopen`: what was mounted and bound in a standby is now the board's."""
        for name in sorted(self._named & self.bound.keys()):
            self.bind(name, self.bound[name])
        if self.mounted is not None:
            self._publish(self.mounted)

    def _publish(self, catalog: Catalog) -> None:
        config = self._view.config
        if self._engine.active and (config.catalog != catalog or not self._view.catalog.mounted):
            self._engine.execute(cmd.Configure(CALLBOARD, evolve(config, catalog=catalog), LATEST))
        self._expected, self._unmounted = set(), set()

    def wake(self) -> None:
        for wait in self.waits:
            wait.signal.fire()

    def has_all(self) -> bool:
        """Nothing is expected, so no call need be looked into."""
        return not (self._expected or self._is_old_log or self.mounts_under_way)

    def still_expected(self) -> list[str]:
        """What an earlier run had for today's catalog, and this one has not."""
        tools = self._view.catalog.tools if self._expected else ()
        needed = (self._needs(tool.name, None)[1] for tool in tools)
        return sorted(self._expected.intersection(name for each in needed for name in each))

    def lacking(self, refs: object, args: object) -> list[str]:
        """The tools and functions that this call needs, and that this run does not have."""
        unknown, needed = self._needs(refs, args)
        return unknown or sorted(needed - self.bound.keys())

    def expected(self, refs: object, args: object, sent_at: float) -> list[str]:
        """What it lacks, if all of that is expected. `sent_at` is the time of the mail in hand."""
        unknown, needed = self._needs(refs, args)
        if unknown:  # the new code's views may have more tools
            is_stale = self._unmounted and self._view.catalog == self._stored
            return unknown if is_stale or self._unmounted.issuperset(unknown) else []
        lacking, since = needed - self.bound.keys(), self._view.bound.since
        may_be_any = self._is_old_log and (since is None or sent_at < since)
        return sorted(lacking) if may_be_any or lacking <= self._expected else []

    def dropped(self, refs: object) -> list[str]:
        """The refs that the last run's catalog had, and that this one's does not."""
        if not self._stored.tools:
            return []
        asked = _refs(refs)
        never_known = unknown_refs(index_of(self._stored), asked)
        return [
            n for n in unknown_refs(index_of(self._view.catalog), asked) if n not in never_known
        ]

    def advice(self, names: list[str]) -> str:
        """What the host must call for these to come."""
        if self._unmounted or self.mounts_under_way or self._view.config.catalog is None:
            return "call mount(views), or if no tool is wanted any more, mount(Views())"
        binds = ", ".join(f"bind({name!r}, function)" for name in names)
        return f"call {binds}" + (
            ", or mount(views)" if may_have_been_mounted(self._stored) else ""
        )

    def _needs(self, refs: object, args: object) -> tuple[list[str], set[str]]:
        """Its unknown refs, or else the functions that it would use once the expected have come."""
        index, asked = index_of(self._view.catalog), _refs(refs)
        if unknown := unknown_refs(index, asked):
            return unknown, set()
        try:
            return [], functions_needed(
                index, asked, read_args(args), {*self.bound, *self._expected}
            )
        except ExecutionRefused:
            return [], set()


def _refs(refs: object) -> list[Ref]:
    """None for a malformed call, which `execute` refuses at once."""
    try:
        return read_refs(refs)
    except ExecutionRefused:
        return []
