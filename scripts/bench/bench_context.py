"""Context: the input characters of a whole task, with every tool offered and with views.

The counts do not vary, so each is taken once.
"""

import json
from collections.abc import Callable, Iterator
from itertools import pairwise, zip_longest
from typing import Any

from frameworks import ANSWER, FRAMEWORKS, Script, compact
from harness import Figure, Plan, Result, WrongResult, expect
from shop import TASKS, VIEWS, Call

from callboard import Runtime, Views
from callboard.tools import as_text

START = "orders"
CACHE_READ, CACHE_WRITE = 0.1, 1.25  # as multiples of the price of input
VIEW_OF = {function.__name__: view for view, functions in VIEWS.items() for function in functions}
# One from each view in turn, so that a smaller catalog is spread as evenly as the whole.
FUNCTIONS = [function for row in zip_longest(*VIEWS.values()) for function in row if function]
Functions = list[Callable[..., Any]]


def mounted(board: Runtime, functions: Functions, *, flat: bool = False) -> None:
    views = Views(start=None if flat else START)
    for function in functions:
        views.add(function, view=None if flat else VIEW_OF[function.__name__])
    board.mount(views)


def with_changes_of_view(calls: list[Call]) -> list[Call]:
    steps: list[Call] = []
    here = START
    for call in calls:
        if VIEW_OF[call[0]] != here:
            here = VIEW_OF[call[0]]
            steps.append(("go_to", {"view": here}))
        steps.append(call)
    return steps


def expect_all_ok(script: Script) -> None:
    succeeded = [json.loads(result)["ok"] for result in script.results]
    expect("calls that succeeded", succeeded, [True] * len(script.calls))


def flat(framework: str, task: str, functions: Functions) -> Script:
    """The framework by itself, with every function as a tool of its own."""
    prompt, calls = TASKS[task]
    script = Script(calls)
    expect("the answer", FRAMEWORKS[framework](script, functions).alone(prompt), ANSWER)
    records = [result[0] in "[{" for result in script.results]  # an error is a sentence
    expect("calls that succeeded", records, [True] * len(calls))
    return script


def in_views(
    framework: str, task: str, functions: Functions, *, peer_tools: bool = False
) -> Script:
    prompt, calls = TASKS[task]
    script = Script(with_changes_of_view(calls))
    with Runtime() as board:
        mounted(board, functions)
        handler = FRAMEWORKS[framework](script, []).handler(peer_tools=peer_tools)
        board.join("agent", on_message=handler)
        expect("the answer", board.operator.start("agent", prompt).result(timeout=60).body, ANSWER)
    expect_all_ok(script)
    return script


def flat_client(task: str, functions: Functions) -> Script:
    """A client of an MCP server that lists every tool, and returns bare results."""
    prompt, calls = TASKS[task]
    script, results = Script(calls), list[str]()
    with Runtime() as board:
        mounted(board, functions, flat=True)
        tools = {tool.name: tool for tool in board.join("agent").scoped_tools()}
        listed = [(t.name, t.description, t.input_schema) for t in tools.values()]
        while call := script.respond(prompt, results, listed):
            results.append(compact(tools[call[0]](**call[1])["result"]))
    return script


def fixed_list_client(task: str, functions: Functions) -> Script:
    """It lists once, and then learns each view's tools from `new_tools`. It never batches."""
    prompt, calls = TASKS[task]
    steps = with_changes_of_view(calls)
    actions = [("exec_actions", {"refs": [name], "args": compact(args)}) for name, args in steps]
    script, results = Script([("get_fragments", {"compact": True}), *actions]), list[str]()
    with Runtime() as board:
        mounted(board, functions)
        tools = {t.name: t for t in board.join("agent").toolset() if not t.name.startswith("peer_")}
        listed = [(t.name, t.description, t.input_schema) for t in tools.values()]
        while call := script.respond(prompt, results, listed):
            results.append(as_text(call[0], tools[call[0]](**call[1])))
    expect_all_ok(script)
    return script


def compared(title: str, settings: str, ours: Script, theirs: Script) -> Result:
    changes = sum(a != b for a, b in pairwise(ours.tool_lists))
    return Result(
        title=f"{title} ({len(ours.tool_lists)} model calls, {changes} changes of tool list)",
        settings=settings,
        unit="characters",
        figure=Figure("views", (ours.characters,)),
        baseline=Figure("flat", (theirs.characters,)),
    )


def price_with_cache(script: Script) -> float:
    """A request reads from the cache all of the last one that had the same tool list."""
    cached: dict[str, int] = {}
    price = 0.0
    for tools, size in zip(script.tool_lists, script.sizes, strict=True):
        read, cached[tools] = cached.get(tools, 0), size
        price += read * CACHE_READ + (size - read) * CACHE_WRITE
    return price


def with_cache(title: str, ours: Script, theirs: Script) -> Result:
    return Result(
        title=f"{title}, priced with a prompt cache that starts empty",
        settings=f"no peer tools; a read costs {CACHE_READ} and a write {CACHE_WRITE}",
        unit="characters' worth",
        figure=Figure("views", (price_with_cache(ours),)),
        baseline=Figure("flat", (price_with_cache(theirs),)),
    )


def smallest_that_pays(task: str, pays: Callable[[Functions], bool]) -> int:
    """The catalog starts as the tools that the task calls, and grows by one at a time."""
    used = {name for name, _ in TASKS[task][1]}
    ordered = sorted(FUNCTIONS, key=lambda function: function.__name__ not in used)
    for size in range(len(used), len(ordered) + 1):
        if pays(ordered[:size]):
            return size
    raise WrongResult(f"views do not pay at any size for {task}")


def _break_even(task: str) -> Iterator[Result]:
    def native(some: Functions) -> bool:
        ours, theirs = in_views("pydantic-ai", task, some), flat("pydantic-ai", task, some)
        return ours.characters < theirs.characters

    def fixed(some: Functions) -> bool:
        return fixed_list_client(task, some).characters < flat_client(task, some).characters

    for way, pays in (("pydantic-ai", native), ("exec_actions", fixed)):
        yield Result(
            title=f"The smallest catalog at which views cost less: {task}, {way}",
            settings="no peer tools",
            unit="tools",
            figure=Figure("views", (smallest_that_pays(task, pays),)),
        )


def measure(plan: Plan) -> Iterator[Result]:
    expect("tools and views", (len(FUNCTIONS), len(VIEWS)), (60, 8))
    for task in TASKS:
        for name in FRAMEWORKS:
            title, theirs = f"{task}, {name}", flat(name, task, FUNCTIONS)
            ours = in_views(name, task, FUNCTIONS)
            yield compared(title, "peer_tools=False", ours, theirs)
            yield with_cache(title, ours, theirs)
            ours = in_views(name, task, FUNCTIONS, peer_tools=True)
            yield compared(f"{title}, with peer tools", "none", ours, theirs)
        ours, theirs = fixed_list_client(task, FUNCTIONS), flat_client(task, FUNCTIONS)
        yield compared(f"{task}, exec_actions", "no peer tools", ours, theirs)
        yield with_cache(f"{task}, exec_actions", ours, theirs)
        if not plan.quick:
            yield from _break_even(task)
