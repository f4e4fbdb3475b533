"""Tells the threads that a handler uses, which inherit no context, whose work they are doing.

`context_choice.py` makes use of that when they call the handler's session. Nothing else of the
context goes along, but for what the adapters ask for, and outside a handler nothing changes.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar
from functools import wraps
from threading import Lock, Thread, Timer
from types import MethodType
from typing import Any

from attrs import evolve

from .context_choice import context_for_thread
from .handler_context import thread_starter
from .live_session import Tie, handling, inside_once, tie
from .paths import tool_path
from .step_marks import trail
from .worker_hooks import hook_workers

_Values = dict[ContextVar[Any], Any]
_OF_THE_JOB: tuple[ContextVar[Any], ...] = (handling, inside_once, tie, tool_path)
_POOL_METHODS = "apply_async map map_async starmap starmap_async imap imap_unordered"
_of_a_turn: list[ContextVar[Any]] = []
_hooking = Lock()
_is_hooked = False


def carry_to_threads(*variables: ContextVar[Any]) -> None:
    """Each must be falsy outside a model's turn."""
    _of_a_turn.extend(variables)
    hook_threads()


def hook_threads() -> None:
    """Wrap the ways in which the standard library gives work to a thread, for the whole process."""
    global _is_hooked
    if _is_hooked:
        return
    from multiprocessing.pool import ThreadPool  # slow to import, and a command may never need it

    with _hooking:
        if not _is_hooked:
            _hook_start(Thread)
            if "start" in vars(Timer):  # OpenTelemetry puts one there, which goes past `Thread`'s
                _hook_start(Timer)
            _hook_work(ThreadPoolExecutor, "submit", {"": 0})
            _hook_work(Future, "add_done_callback", {"fn": 0})
            for name in _POOL_METHODS.split():
                _hook_work(ThreadPool, name, {"func": 0, "callback": 3, "error_callback": 4})
            hook_workers()
            _is_hooked = True


def _hook_start(kind: type[Thread]) -> None:
    start = kind.start

    @wraps(start)
    def starting(self: Thread, *args: Any, **options: Any) -> None:
        if (values := _values(Tie.BY_THREAD)) and self.ident is None:
            _run_with(values, self)
        start(self, *args, **options)

    kind.start = starting  # type: ignore[method-assign]


def _run_with(values: _Values, thread: Thread) -> None:
    attributes, carrying = vars(thread), _with(values, thread.run)
    own = {"run": attributes["run"]} if "run" in attributes else {}

    def run(_: Thread) -> None:
        del attributes["run"]  # or the thread would keep the handler's message in memory
        attributes.update(own)
        carrying()

    attributes["run"] = MethodType(run, thread)  # Sentry's wrapper of `start` expects a method


def _hook_work(kind: type, name: str, functions: dict[str, int]) -> None:
    """`functions` has the keyword and the position of each argument that a thread will call."""
    give = getattr(kind, name)

    @wraps(give)
    def giving(owner: Any, /, *args: Any, **options: Any) -> Any:
        # Another interpreter could not be sent the values.
        is_local = type(owner).__name__ != "InterpreterPoolExecutor"
        if not (is_local and (values := _values(Tie.DIRECT))):
            return give(owner, *args, **options)
        if _is_in_turn():  # a framework's tool may call a model, with no session to see to this
            values |= {variable: variable.get() for variable in _OF_THE_JOB}
        given = list(args)
        for keyword, position in functions.items():
            if position < len(given) and callable(given[position]):
                given[position] = _with(values, given[position])
            elif callable(options.get(keyword)):
                options[keyword] = _with(values, options[keyword])
        if kind is not ThreadPoolExecutor:
            return give(owner, *given, **options)
        # A worker that starts now will serve other handlers too.
        unset = {variable: Context().run(variable.get) for variable in (*values, *_OF_THE_JOB)}
        return _with(unset, give)(owner, *given, **options)

    setattr(kind, name, giving)


def _is_in_turn() -> bool:
    return any(variable.get() for variable in _of_a_turn)


def _values(closest: Tie) -> _Values:
    """Empty outside a handler."""
    if starter := context_for_thread():
        starter = evolve(starter, tie=max(starter.tie, closest))
    elif not _is_in_turn():
        return {}
    return {each: each.get() for each in (trail, *_of_a_turn)} | {thread_starter: starter}


def _with(values: _Values, function: Callable[..., Any]) -> Any:
    def carrying(*args: Any, **options: Any) -> Any:
        tokens = [variable.set(value) for variable, value in values.items()]
        try:
            return function(*args, **options)
        finally:
            for token in tokens:
                token.var.reset(token)

    return carrying
