"""What becoming the active process, or a standby again, means for sessions, handlers and asks."""

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.errors import ConfigError
from callboard.actors.messages import Reason
from callboard.actors.outcomes import Refusal
from callboard.core.base.logger import logger
from callboard.core.engine.effects import unawaited
from callboard.core.engine.engine import TAKEN_OVER

from .joining import JoinAware
from .live_board import LiveBoard
from .live_session import SessionHandle, handling_in
from .session import SessionOperations

_REPLACED = Refusal(Reason.INTERRUPTED, TAKEN_OVER)


class Roles:
    """Its methods are called under the engine's lock."""

    def __init__(self, live: LiveBoard) -> None:
        self._live = live
        self.feeds = live.feed_copies
        live.engine.is_replaced = self._is_replaced

    def _is_replaced(self) -> bool:
        call = handling_in(self._live.engine)
        return call is not None and call.ended_job is _REPLACED

    def take_over(self, staying: tuple[str, ...]) -> None:
        """The config and the tools come first, so that no handler starts without them."""
        live = self._live
        self.feeds.note_role()
        live.begin_run(staying)
        live.tools.take_over()
        live.network.note_role()
        for handle in list(live.handles.values()):
            try:
                self._join(handle)
            except ConfigError as error:  # its config has changed since it joined
                logger.error("join_failed", alias=handle.alias, why=str(error))
                live.handles.pop(handle.alias).end(f"could not join ({error})")

    def _join(self, handle: SessionHandle) -> None:
        live, join, handler = self._live, handle.join, handle.handler
        if join and handler:
            live.engine.execute(evolve(join, takeover=True))
            handle.stands_by, handle.is_quick = False, False
            live.handlers.start_if_mail(handle)
            if isinstance(handler.function, JoinAware):
                work = handler.function.after_join(SessionOperations(live, handle))
                handler.spawn(work, lambda: None, unawaited)
        elif join and join.groups and handle.groups_wait:
            handle.groups_wait = False
            live.engine.execute(cmd.Update(handle.alias, groups=join.groups))

    def note_outage(self) -> None:
        for handle in self._live.handles.values():
            self._live.handlers.note_pauses(handle.alias)
            for wait in handle.waits:
                wait.note_change()

    def note_gap(self) -> None:
        self._live.recover_from_gap()

    def step_down(self) -> None:
        live = self._live
        live.network.note_role()
        live.handlers.halt_all(_REPLACED)
        self.feeds.note_role()
        for handle in live.handles.values():
            handle.stands_by = handle.handler is not None
            for id, ask in list(handle.asks.items()):
                if any(wait.call for wait in ask.waits):
                    live.interrupt_ask(handle, id, TAKEN_OVER)

    def roll_back(self, kept: int) -> None:
        """A lost reply is waited for again. A lost question is asked again, under another id."""
        live = self._live
        while live.ended_asks:
            n, handle, id, ask = live.ended_asks.pop()
            if n > kept and ask.waits and not any(wait.call for wait in ask.waits):
                ask.result, handle.asks[id] = None, ask
        for handle in live.handles.values():
            for id in [id for id, ask in handle.asks.items() if ask.asked_in > kept]:
                live.interrupt_ask(handle, id, TAKEN_OVER)
            handle.mail.fire()
            for wait in handle.waits:
                wait.note_change()
        for wait in (wait for waits in live.job_waits.values() for wait in waits):
            wait.signal.fire()
        live.upkeep.changed.fire()
        live.ended_at_once = {}
        live.cards.read_anew()
        live.network.note_role(kept)
