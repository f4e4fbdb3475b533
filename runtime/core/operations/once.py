"""`once`: work that a handler does only once for a message, however often it is handed over."""

import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from attrs import evolve, frozen

from callboard.actors import commands as cmd
from callboard.actors.errors import BadArgument, LogError
from callboard.actors.names import listed
from callboard.core.base import validation
from callboard.core.engine.effects import CallUserCode, Operation

from .code_digests import code_of
from .live_board import LiveBoard
from .live_session import MOST_STEPS, HandlerCall, KeptPath, Tie, Wait, inside_once, tie
from .log_reads import read_log
from .paths import path_in, repeat_move
from .step_marks import Mark, Trail, find_caller, mark_of, step_before, trail, with_sources
from .step_matching import Contested, Doubt, StepMatcher

MOST_RESULT_BYTES = 4_000_000
MOST_BYTES_PER_MESSAGE = 32_000_000
_PATIENCE_SECONDS = 2.0  # how long a branch waits for another to claim a result that may be its own


def once(
    live: LiveBoard,
    alias: str,
    call: HandlerCall,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...] = (),
    *,
    by_order: bool = False,
) -> Operation[Any]:
    """`by_order` is for callboard's own steps, whose code changes with every release."""
    call.check_step_known(f"once({name!r})")
    engine, is_async, came = live.engine, live.driver.is_async(function), trail.get()
    with engine.lock:
        engine.catch_up()
        call.check()
        if (order := call.next_use(name)) is None:
            raise BadArgument(
                f"one message may have {MOST_STEPS} sends and uses of once: split the work"
            )
        matcher = call.matcher = call.matcher or StepMatcher(
            engine.view.finished_steps(alias, call.id)
        )
    use, mark = order, None
    if not (by_order or (matcher.by_order and (not args or matcher.has(order)))):
        use, mark = yield from _identify(live, call, matcher, name, order, function, args)
    try:
        if was_recorded := matcher.has(use):
            result = yield from recorded(live, alias, call.id, use)
            repeat_move(call, matcher.path_after(use))
        else:
            if engine.sharing:
                yield from _until_ours(live, call)
            step = _Step(live, alias, call, name, use, mark)
            result = yield from step.run(function, args, is_async)
        if call.said:
            with engine.lock:
                live.feeds.note_step(call, use, was_recorded=was_recorded)
        return result
    finally:
        trail.set(Trail(came.entry, use if mark and mark.after else ""))


def _until_ours(live: LiveBoard, call: HandlerCall) -> Operation[None]:
    """A step is not begun here if another process may have its message, or is about to."""
    yield from live.engine.until_sure()
    if live.engine.is_handing_over() and call.handle and not inside_once.get():
        with Wait(live.engine, call.handle, call, None) as wait:
            wait.signal = live.work_finished  # which fires at each change, while the runtime closes
            yield from wait.until(lambda: live.handlers.may_begin_work(call.job))
    call.check()


def _identify(
    live: LiveBoard,
    call: HandlerCall,
    matcher: StepMatcher,
    name: str,
    order: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
) -> Operation[tuple[str, Mark]]:
    """The use that the step is logged as, now or in an earlier run, and its mark."""
    engine, full_name = live.engine, inside_once.get() + name
    handler = code_of(call.handle.handler.function) if call.handle and call.handle.handler else None
    caller = find_caller(call.entry())
    codes, known_by = (handler, code_of(function)), canonical(name, args) if args else ""
    if args and not matcher.has_results_without_args(full_name):
        with engine.lock:
            use = matcher.use_for_args(full_name, known_by)
        return use, Mark(name=full_name, order=order, after=step_before(caller))
    if caller.is_branch:
        caller = with_sources(caller, function)
    mark = mark_of(full_name, order, function, caller, codes, matcher.counters)
    found: str | Doubt | Contested | None
    with engine.lock:
        if args:
            use = matcher.use_for_args(full_name, known_by)
            found = use if matcher.has(use) else matcher.doubt_about_args(mark, caller)
            mark = Mark(name=full_name, order=order, after=mark.after)
        else:
            found = matcher.match(use := matcher.use_for(full_name, mark), mark, caller)
    while isinstance(found, Contested):
        # A task that is nothing but the step starts along with its like, or is `wait_for`'s.
        deadline = engine.timers.after(_PATIENCE_SECONDS / (1 if caller.frames else 8))
        is_settled = partial(matcher.is_settled, found)
        if not (yield from engine.until(is_settled, matcher.claimed, deadline)):
            matcher.is_patient = False
        with engine.lock:
            call.check()
            if not call.is_calling():  # nothing would record its result
                raise BadArgument(f"the handler ended before once({name!r}) could begin")
            found = matcher.match(use, mark, caller)
    if isinstance(found, Doubt):
        call.doubted = found.uses
        keep = f"keep={name!r} to use it, or with " if found.may_keep else ""
        call.changed = (
            f"The recorded result of the step {name!r} ({listed(found.uses)}) may be another "
            f"step's, since {found.why}. Retry with {keep}redo={name!r} to run the step again."
        )
        call.check()
    if isinstance(found, str):
        return found, mark
    return (f"{use}~{mark.exact or mark.alike}" if matcher.has(use) else use), mark


def canonical(name: str, args: tuple[Any, ...]) -> str:
    text = validation.json_text(f"the args of once({name!r})", args)
    return json.dumps(json.loads(text), sort_keys=True)


def recorded(live: LiveBoard, alias: str, id: str, use: str) -> Operation[Any]:
    with live.engine.lock:
        kept = live.engine.view.step_result(alias, id, use)
    yield from live.engine.confirmed()
    if kept and not kept.record:
        return kept.value
    if kept is None or live.log is None:
        raise LogError(f"the result of the step {use} is no longer kept: retry with redo={use!r}")
    return (yield from read_log(live.engine, live.log, lambda log: log.step_result(kept.record)))


@frozen
class _Unfinished:
    """What a plain function gave that has yet to be awaited, as from a lambda, or driven."""

    rest: Any


class _Step:
    """A step that is being made. Whoever runs its function records its result.

    So a thread that outlives a cancelled task still does, and its message is not handed over again
    until then.
    """

    def __init__(
        self, live: LiveBoard, alias: str, call: HandlerCall, name: str, use: str, mark: Mark | None
    ) -> None:
        self._live, self._engine, self._alias, self._call = live, live.engine, alias, call
        self._name, self._use, self._mark = name, use, mark
        self._began_at = kept.path if (kept := path_in(call)) else None
        self._holders = 1  # the operation, and the thread while one runs the function

    def run(
        self, function: Callable[..., Any], args: tuple[Any, ...], is_async: bool
    ) -> Operation[Any]:
        made: Any
        outer, outer_tie = inside_once.get(), tie.get()
        inside_once.set(f"{self._use}/")
        tie.set(Tie.DIRECT)
        trail.set(Trail(code_of(function)))
        with self._engine.lock:
            self._call.open_once += (f"{self._use}/",)
            if outer_tie is Tie.BY_SESSION:
                self._call.queued_once += (f"{self._use}/",)
        try:
            if is_async:
                made = self._record((yield CallUserCode(function, args, True)))
            else:
                made = yield CallUserCode(self._on_thread, (function, args), False)
            if isinstance(unfinished := made, _Unfinished):
                is_awaitable = inspect.isawaitable(unfinished.rest)
                made = self._record((yield CallUserCode(lambda: unfinished.rest, (), is_awaitable)))
        finally:
            self._let_go()
            inside_once.set(outer)
            tie.set(outer_tie)
        yield from self._engine.confirmed()
        return json.loads(made)  # the same as a later hand-over would get

    def _on_thread(self, function: Callable[..., Any], args: tuple[Any, ...]) -> str | _Unfinished:
        with self._engine.lock:
            if not self._holders:  # it was cancelled before it began
                return "null"
            self._holders += 1
        try:
            value = function(*args)
            if inspect.isawaitable(value) or inspect.isgenerator(value):
                return _Unfinished(value)
            return self._record(value)
        finally:
            self._let_go()

    def _record(self, value: object) -> str:
        engine, call, name = self._engine, self._call, self._name
        text = validation.json_text(f"the result of once({name!r})", value, nan_as_null=True)
        size = len(text.encode())
        with engine.lock:
            total = size + engine.view.result_bytes(self._alias, call.id)
            if size > MOST_RESULT_BYTES or total > MOST_BYTES_PER_MESSAGE:
                raise BadArgument(
                    f"the result of once({name!r}) has {size} bytes. One may have "
                    f"{MOST_RESULT_BYTES}, and those of one message {MOST_BYTES_PER_MESSAGE}: "
                    "put it in a file"
                )
            if call.approvals and not f"{self._use}/".startswith(call.finishing):
                raise call.halt_for_approval()  # it has caught that, so this is not its result
            if self._live.handlers.may_record(call):
                mark, kept = self._logged_mark(), json.loads(text)
                said = self._live.feeds.take_said(call, self._use) if call.said else ()
                engine.execute(
                    cmd.Remember(self._alias, call.id, self._use, kept, size, mark, said)
                )
        return text

    def _logged_mark(self) -> dict[str, str] | None:
        mark = self._mark
        if (kept := path_in(self._call)) and self._has_moved(kept):
            mark = evolve(mark or Mark(name=self._name, order=self._use), path=kept.path)
        return mark.logged() if mark else None

    def _has_moved(self, kept: KeptPath) -> bool:
        """A thread's move counts for each step that it may have been working for."""
        may_be_own = kept.moved_by_thread and kept.path != self._began_at
        is_around = self._use.startswith(kept.moved_in)
        return kept.moved_in.startswith(f"{self._use}/") or (may_be_own and is_around)

    def _let_go(self) -> None:
        call = self._call
        with self._engine.lock:
            self._holders -= 1
            if not self._holders:
                call.open_once = tuple(each for each in call.open_once if each != f"{self._use}/")
                call.queued_once = tuple(use for use in call.queued_once if use in call.open_once)
                if call.said:
                    self._live.feeds.note_failed_step(call, self._use)
                self._live.handlers.note_step_ended(call)
