"""What the owner of a runtime can do. `Runtime` and `AsyncRuntime` wrap these."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from callboard.actors import commands as cmd
from callboard.actors.errors import BadArgument, RuntimeStopped
from callboard.actors.events import Event
from callboard.actors.messages import CALLBOARD, OPERATOR, Message
from callboard.actors.names import session_alias_of
from callboard.actors.oracle.catalog import Catalog
from callboard.actors.oracle.routes import checked_path
from callboard.actors.oracle.scope import Scope
from callboard.actors.raised_budgets import keeping_raises
from callboard.actors.revisions import LATEST
from callboard.actors.usage import Usage
from callboard.core.base import validation
from callboard.core.base.logger import logger
from callboard.core.config.board import ConfigSource, load_config, load_inbound
from callboard.core.config.files import config_files
from callboard.core.engine.effects import Operation, RunInThread
from callboard.core.engine.timers import NEVER, Deadline
from callboard.core.views.mcp_errors import McpStartError
from callboard.core.views.mcp_servers import McpServers
from callboard.core.views.views import Views, catalog_of

from .archived_usage import usage_of
from .job import JobOperations
from .joining import join_session
from .live_board import LiveBoard
from .live_session import Handler, SessionHandle, handling_in
from .model_requests import charge_open_requests
from .session import SessionOperations
from .table import OperatorOperations
from .waiting_handlers import (
    all_have_paused,
    all_wait_for_a_person,
    all_wait_for_tools,
    none_at_work_elsewhere,
    none_can_finish,
)

_S = TypeVar("_S")  # the class of session that `join` gives


class RuntimeOperations(OperatorOperations, Generic[_S]):
    def __init__(self, live: LiveBoard) -> None:
        super().__init__(live)
        handle = live.handles[OPERATOR] = SessionHandle(OPERATOR)
        self.operator: _S = SessionOperations(live, handle).public_session(True)

    def join(
        self,
        alias: str,
        *,
        title: str | None = None,
        role: str | None = None,
        skills: Iterable[str] | None = None,
        groups: Iterable[str] | None = None,
        inbound: str | Mapping[str, Any] | None = None,
        on_message: Callable[[Any, Message], Any] | None = None,
        retries: int = 0,
        timeout: float | None = None,
        follow: bool = False,
        takeover: bool = False,
        concurrency: int = 1,
    ) -> Operation[_S]:
        """Bring a session online. For a known alias, fields left out keep their stored values."""
        join = cmd.Join(
            session_alias_of(alias),
            **validation.card_fields(title, role, skills, groups),
            inbound=None if inbound is None else load_inbound(inbound),
            takeover=validation.flag("takeover", takeover),
            concurrency=validation.whole("concurrency", concurrency, 1),
        )
        if join.concurrency > 1 and on_message is None:
            raise BadArgument("concurrency is that of a handler: give on_message, or leave it out")
        retries, timeout = (
            validation.whole("retries", retries),
            validation.seconds("timeout", timeout),
        )
        if timeout == 0:
            raise BadArgument("a timeout of 0 would fail every message: use None for no limit")
        handler = None
        if on_message is not None:
            function = validation.function("on_message", on_message, "session", "message")
            driver = self.live.driver
            is_async = driver.is_async(function)
            spawn, by_job = driver.spawner(is_async), getattr(function, "one_call_per_job", False)
            handler = Handler(function, is_async, retries, timeout, spawn, join.concurrency, by_job)
        return (yield from self.join_with(join, handler, validation.flag("follow", follow)))

    def join_with(self, join: cmd.Join, handler: Handler | None, follow: bool) -> Operation[_S]:
        session: _S = yield from join_session(self.live, join, handler, follow)
        return session

    def job(self, id: Message | str) -> Operation[JobOperations]:
        """The job with this id, running or ended."""
        job = JobOperations(self.live, validation.message_id("id", id))
        yield from job.status()
        return job

    def usage(self) -> Operation[Usage]:
        """Usage, in total and by session, group, thread, model, job and account."""
        return (yield from self.query(lambda view: usage_of(view, self.live.log)))

    def configure(self, config: ConfigSource) -> Operation[None]:
        """Swap the config at once. A bad one raises `ConfigError` and changes nothing."""
        settings, files = yield RunInThread(lambda: (load_config(config), config_files(config)))
        live, engine = self.live, self.engine
        with engine.lock:
            live.config_files.update(files)
            live.own_config = settings
            # On a shared log, other commands or a takeover may come before this is decided.
            if not engine.sharing:
                settings = live.tools.with_mounted(keeping_raises(settings, engine.view.config))
            elif engine.active and live.tools.mounted not in (None, engine.view.catalog):
                settings = live.tools.with_mounted(settings)  # an earlier config displaced them
            configure = cmd.Configure(CALLBOARD, settings, LATEST, merges=bool(engine.sharing))
            configuring = engine.submit(configure, lambda _: live.tools.wake())
        yield from configuring

    def mount(self, views: Views) -> Operation[None]:
        """Make these views the board's catalog, bind their tools and start their MCP servers."""
        if not isinstance(views, Views):
            raise validation.wrong("views", views, "a Views")
        live, servers = self.live, McpServers()
        with self.engine.lock:
            self.engine.check()
            live.mcp_servers.append(servers)
        try:
            replaced = yield from self._mount(views, servers)
        except Exception as error:
            yield from self._close_servers(servers)
            if isinstance(error, McpStartError) and handling_in(self.engine):
                raise error.brief from None  # what a handler raises is logged, and told to others
            raise
        except BaseException:  # a cancelled operation cannot wait
            servers.close()
            raise
        if replaced:
            yield from self._close_servers(replaced)
        yield from self.engine.read(lambda: None)

    def _mount(self, views: Views, servers: McpServers) -> Operation[McpServers | None]:
        """Gives the servers of the views that these replace."""
        tools = self.live.tools
        with self.engine.lock:
            tools.mounts_under_way += 1
        try:
            catalog, functions = yield RunInThread(lambda: catalog_of(views, servers))
            return self._adopt(catalog, functions, servers)
        finally:
            with self.engine.lock:
                tools.mounts_under_way -= 1
                tools.wake()

    def _adopt(
        self, catalog: Catalog, functions: Mapping[str, Callable[..., Any]], servers: McpServers
    ) -> McpServers | None:
        bound = {name: (each, self.live.driver.is_async(each)) for name, each in functions.items()}
        with self.engine.lock:
            self.engine.check()
            self.live.tools.mount(catalog, bound)
            replaced, self.live.mounted_servers = self.live.mounted_servers, servers
        return replaced

    def _close_servers(self, servers: McpServers) -> Operation[None]:
        if servers.started:
            yield RunInThread(servers.close)
        servers.close()
        with self.engine.lock:
            self.live.mcp_servers = [each for each in self.live.mcp_servers if each is not servers]

    def scope(self, path: str) -> Operation[Scope]:
        """The tools that a session at this path would be shown."""
        scope: Scope = yield from self._do(cmd.Look(OPERATOR, checked_path(path) or "/"))
        return scope

    def bind(self, name: str, function: Callable[[Any, Any, Any], Any]) -> Operation[None]:
        """Supply `function(session, step, args)` for a tool's `call` step, or for an op."""
        name = validation.text("name", name)
        function = validation.function("function", function, "session", "step", "args")
        binding = function, self.live.driver.is_async(function)
        yield from self.query(lambda _: self.live.tools.bind(name, binding))

    def subscribe(self, callback: Callable[[Event], Any]) -> Operation[Callable[[], None]]:
        """Call back with every logged event from now on. Returns a function that unsubscribes."""
        callback, driver = validation.function("callback", callback, "event"), self.live.driver
        is_async = driver.is_async(callback)
        spawn = driver.spawner(is_async)
        yield from self.query(lambda _: None)  # so that a standby gives nothing from before
        return self.query_uncommitted(
            lambda _: self.live.subscribers.add(callback, is_async, spawn)
        )

    def settle(
        self, timeout: float | None = None, *, allow_waiting: bool = False
    ) -> Operation[None]:
        """Return once no handler or subscriber is running or due, or raise `TimeoutError`.

        With `allow_waiting`, a handler that only waits for a person does not count as running.
        """
        live, engine = self.live, self.engine
        deadline = engine.timers.after(validation.seconds("timeout", timeout))
        live.forbid_in_handler("settle()", "call it from the code that owns the runtime")
        allow_waiting = validation.flag("allow_waiting", allow_waiting)

        def is_settled() -> bool:
            if not engine.active:
                is_idle = none_at_work_elsewhere(live, allow_waiting=allow_waiting)
                return is_idle and not live.subscribers.busy
            return self._is_quiet(partial(all_wait_for_a_person, live) if allow_waiting else None)

        if engine.sharing:
            yield from engine.read(lambda: None)  # a standby may be behind
        while (yield from self._until(is_settled, deadline, watch=allow_waiting)):
            if (yield from engine.still_holds(is_settled)):
                return (yield from engine.flush())
        others = "a subscriber" if engine.active else "the active process"
        busy = ", ".join(sorted(live.handlers.loops)) or others
        raise TimeoutError(f"still busy after {timeout:g} s: {busy}")

    def close(self, timeout: float | None = 10) -> Operation[None]:
        """Let handlers work for up to `timeout` seconds, then stop. Unfinished mail stays."""
        live, engine = self.live, self.engine
        deadline = engine.timers.after(validation.seconds("timeout", timeout))
        if engine.inherited:  # a forked child must not close its parent's runtime
            return
        if sharing := engine.sharing:
            sharing.begin_close(timeout)
        try:
            yield from self._close(deadline)
            for servers in live.mcp_servers:
                yield from self._close_servers(servers)
        finally:
            for servers in live.mcp_servers:  # after a failure, or when cancelled
                servers.close()

    def _close(self, deadline: Deadline) -> Operation[None]:
        live, engine = self.live, self.engine

        def only_waiting() -> bool:
            if engine.is_handing_over():
                return all_have_paused(live)
            return (
                all_wait_for_tools(live) if deadline == NEVER else none_can_finish(live, deadline)
            )

        def is_charged() -> bool:
            """A model's request outlasts a turn that was cut short."""
            is_open = engine.active and any(engine.view.open_requests())
            return bool(live.handlers.count) or not is_open

        try:
            yield from self._until(partial(self._is_quiet, only_waiting), deadline)
            if deadline != NEVER:  # a stream that nobody reads any more may never end
                yield from self._until(is_charged, deadline)
            yield from live.network.drain(deadline)
            if engine.sharing:
                yield from engine.sharing.calls.drain(deadline)
        except RuntimeStopped:
            pass
        except BaseException:
            if engine.sharing:  # what follows blocks, even on an event loop
                engine.sharing.begin_close(0)
            self._stop()
            self._close_log()
            raise
        self._stop()
        yield from live.network.wait_closed()
        if engine.journal or engine.sharing:
            yield RunInThread(self._close_log)
            engine.raise_unreported_log_failure()

    def _close_log(self) -> None:
        self.live.upkeep.join()
        if self.engine.sharing:
            self.engine.sharing.wait_closed()
        elif self.engine.journal:
            self.engine.journal.close()

    def _until(
        self, ready: Callable[[], bool], deadline: Deadline, *, watch: bool = True
    ) -> Operation[bool]:
        """With `watch`, it is tested at every change, and not only as a handler ends."""
        handlers, engine = self.live.handlers, self.engine
        watch = watch or engine.sharing is not None
        with engine.lock:
            handlers.watchers += watch
        try:
            return (yield from engine.until(ready, self.live.work_finished, deadline))
        finally:
            with engine.lock:
                handlers.watchers -= watch

    def _is_quiet(self, only_waiting: Callable[[], bool] | None) -> bool:
        if self._is_idle():
            return True
        return bool(only_waiting and not self.live.subscribers.busy and only_waiting())

    def _is_idle(self) -> bool:
        """True if no handler or subscriber is running, other than the caller."""
        call = handling_in(self.engine)
        in_subscriber = call is not None and call.handle is None
        others = self.live.handlers.count - bool(call and call.handle and call.current)
        return not others and len(self.live.subscribers.busy) <= in_subscriber

    def _stop(self) -> None:
        with self.engine.lock:
            if self.engine.stopped:
                return
            if busy := sorted(self.live.handlers.loops):
                logger.warning("closed_while_busy", aliases=busy)
            self.engine.on_record.clear()
            if self.engine.active:
                charge_open_requests(self.engine)
                staying = self.engine.sharing.others() if self.engine.sharing else ()
                self.engine.execute(cmd.Shutdown(CALLBOARD, staying))
            self.engine.stop()
