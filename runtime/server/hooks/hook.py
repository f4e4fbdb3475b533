"""One run of a client's hook: report its tokens, then wait for mail to wake it for."""

import math
import time
from contextlib import suppress

from callboard.actors.errors import BadArgument
from callboard.server.project.client import NoServer, ServerRefused
from callboard.server.project.home import Home
from callboard.server.project.wait_for_mail import POLL_SECONDS, Unread, poll, require_board

from .codex_thread import CodexThread
from .codex_transcript import TurnStatus
from .hook_input import HookInput
from .process import ClientProcess
from .program import Program
from .usage_report import UsageReporter
from .wakes import Wakes

_TICK_SECONDS = 0.25
_REPORT_SECONDS = 2
_RECHECK_SECONDS = 5  # while there is mail, but the agent may not be woken yet
_JOIN_SECONDS = 90  # for the client's `callboard mcp` to start the server and add the alias
_CONNECT_SECONDS = 2  # for a starting client to list its tools, which the woken model needs
_START_MARGIN_SECONDS = 2  # the system knows when a process started only to the second
# After a start or an API error, no turn is running that could acknowledge what was read.
_NO_TURN_ENDED = ("SessionStart", "StopFailure")


class _Ended(Exception):
    """The hook is superseded, or its client is gone."""


class Hook:
    def __init__(
        self, home: Home, alias: str, program: Program, given: HookInput, client: ClientProcess
    ) -> None:
        self._home, self._alias, self._given, self._client = home, alias, given, client
        self._program = program
        self._wakes = Wakes(home, alias)
        self._usage = UsageReporter(home, alias)
        self._began = time.monotonic()
        self._report_due = 0.0
        self.codex: CodexThread | None = None
        if program is Program.CODEX:
            if not given.session:
                raise BadArgument("this hook is for Codex to run: its input has no session_id")
            self.codex = CodexThread(given.session, given.transcript)

    def run(self, deadline: float = math.inf) -> int:
        """How many messages to wake the agent for, if any."""
        given = self._given
        if given.event is None:
            require_board(self._home)
        for transcript in filter(None, (given.transcript, given.subagent_transcript)):
            since = self._client.started - _START_MARGIN_SECONDS
            self._usage.follow(self._program, transcript, since)
        if self._only_reports():
            self._report()
            return 0
        with suppress(_Ended):
            return self._wait(deadline)
        return 0

    def _only_reports(self) -> bool:
        given = self._given
        return bool(
            given.event in ("SessionEnd", "SubagentStop")
            or given.subagent
            or given.source == "compact"  # it may be in mid-turn
            or self._client.would_be_held_up(given.event)
        )

    def _wait(self, deadline: float) -> int:
        event, client = self._given.event, _client_name(self._client, self._given.session)
        earlier = self._wakes.read().client
        self._wakes.take_over(client, self.codex.id if self.codex else None)
        unfinished = event in _NO_TURN_ENDED or earlier not in (None, client)
        if event == "SessionStart":
            self._pause(min(deadline, self._began + _CONNECT_SECONDS))
        wait, last_turn = 0.0, TurnStatus()
        while True:
            self._tick()
            if (turn := self._turn()) != last_turn:
                wait, last_turn, unfinished = 0.0, turn, unfinished or turn.failed
            # A running turn may yet read the mail, and after Esc Codex holds back what is queued.
            can_wake = not turn.running and not turn.interrupted
            unread = self._poll(wait) if can_wake or unfinished else None
            if unread is not None and unfinished:
                self._wakes.mark_unfinished(unread)
                unfinished = False
            if unread is not None and can_wake and self._turn() == turn:
                after_error = turn.failed or event == "StopFailure"
                if count := self._wakes.spend(unread, after_error=after_error, turn=turn.id):
                    return count
            if unread is None or not can_wake:
                self._pause(min(deadline, time.monotonic() + _TICK_SECONDS))
            elif self._wakes.read().woken_for:
                self._pause(min(deadline, time.monotonic() + _RECHECK_SECONDS))
            if (left := deadline - time.monotonic()) <= 0:
                return 0
            # Read mail does not end a long poll.
            is_due = unfinished or self._wakes.read().woken_for
            wait = 0 if is_due else min(left, POLL_SECONDS)

    def _turn(self) -> TurnStatus:
        return self.codex.latest_turn() if self.codex else TurnStatus()

    def _poll(self, wait: float) -> Unread | None:
        try:
            return poll(self._home, self._alias, wait, meanwhile=self._tick)
        except ServerRefused as error:
            if self._is_joining(error):
                return None
            raise

    def _is_joining(self, error: ServerRefused) -> bool:
        is_early = time.monotonic() < self._began + _JOIN_SECONDS
        return error.reason == "not_found" and self._given.event is not None and is_early

    def _pause(self, until: float) -> None:
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, _TICK_SECONDS))
            self._tick()

    def _tick(self) -> None:
        if not self._wakes.is_mine():
            raise _Ended
        is_gone = not self._client.is_running()
        if is_gone or time.monotonic() >= self._report_due:
            self._report()
        if is_gone:
            raise _Ended

    def _report(self) -> None:
        """A refused report must not stop the wake-up. The next hook sends it again."""
        with suppress(NoServer, ServerRefused):
            self._usage.send()
        self._report_due = time.monotonic() + _REPORT_SECONDS


def resumed_codex(home: Home, alias: str) -> Hook | None:
    """The SessionStart hook that Codex puts off until a turn. Its MCP server runs this instead.

    Codex does not tell a server which thread it has resumed, so this takes the alias's last.
    """
    record, client = Wakes(home, alias).read(), ClientProcess()
    has_run_a_hook = record.client == _client_name(client, record.codex_thread)
    if not record.codex_thread or has_run_a_hook or "resume" not in client.arguments:
        return None
    given = HookInput(event="SessionStart", session=record.codex_thread)
    return Hook(home, alias, Program.CODEX, given, client)


def _client_name(client: ClientProcess, session: str | None) -> str:
    return f"{client.pid} {session}"
