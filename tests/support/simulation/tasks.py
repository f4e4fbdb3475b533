"""A random tree of work, whose right value is known without running it."""

from attrs import Factory, define

OPERATOR = "operator"
WAITING_STYLES = ("ask", "ask_all", "jobs")  # their handlers wait for the parts
LEADING_STYLES = ("lead", "model")  # they send the parts, and reply provisionally
_STYLES = (*WAITING_STYLES, *LEADING_STYLES, *LEADING_STYLES)


@define
class Task:
    name: str  # its path, as in `t3.0.1`
    worker: str
    style: str  # or `plain`, or `answer` for a question that is put to a lead or to the operator
    branches: list[list[int]]  # the values of its own steps
    has_args: bool = False
    parts: list["Task"] = Factory(list)
    delay: float | None = None  # if a lead sends it
    terms: dict = Factory(dict)  # if it is started as a job
    rounds: int = 0  # a lead goes back and forth with its `helper` this often
    helper: str = ""

    def value(self):
        own = sum(n * sum(steps) for n, steps in enumerate(self.branches, 1))
        return own + sum(part.value() for part in self.parts)

    def tree(self):
        yield self
        for part in self.parts:
            yield from part.tree()


def random_task(rng, name, workers):
    """A session's provisional replies in one job replace each other, so each has one task."""
    return _grow(rng, name, rng.sample(workers, len(workers)), rng.choice([1, 1, 2, 2, 3]), None)


def _grow(rng, name, free, depth, boss):
    shape = rng.choice([[], [1], [1], [2], [1, 1], [2, 2, 1]])
    branches = [[rng.randrange(10**9) for _ in range(steps)] for steps in shape]
    style = rng.choice(_STYLES if depth else ["plain", "plain", "model"])
    task = Task(name, free.pop(), style, branches, has_args=rng.random() < 0.4)
    task.delay = rng.choice([None, None, None, 0, 3, 10])
    task.terms = rng.choice([{}] * 6 + [{"deadline": 8}, {"budget": {"tokens": 10}}])
    if style in LEADING_STYLES and depth and free and rng.random() < 0.25:
        task.rounds, task.helper = rng.randint(2, 4), free.pop()
        return task
    for _ in range(rng.randint(1, 3) if depth else 0):
        if free:
            below = rng.choice([0, depth - 1])
            task.parts.append(_grow(rng, f"{name}.{len(task.parts)}", free, below, task))
    if style in ("ask", "model") and rng.random() < 0.35:
        asks_boss = style == "model" and boss and boss.style == "model" and rng.random() < 0.6
        asked = boss.worker if asks_boss else OPERATOR
        task.parts.append(Task(f"{name}.q", asked, "answer", [[rng.randrange(10**9)]]))
    return task


def root_of(name):
    return name.partition(".")[0]
