"""What every benchmark shares: rounds, medians and the report.

A benchmark is a file `bench_<topic>.py` in this folder with a function `measure(plan)` that yields
`Result`s. `run.py` finds it by its name.
"""

import gc
import multiprocessing
import statistics
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from attrs import frozen

Trial = Callable[[], float]  # does the work once, checks it, and gives its figure


class WrongResult(Exception):
    """The work was not all done, so its figure would mean nothing."""


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise WrongResult(f"{what}: expected {expected!r}, got {actual!r}")


def in_a_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """So that neither its memory nor its time owes anything to earlier work."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


@frozen
class Figure:
    label: str
    samples: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@frozen(kw_only=True)
class Result:
    """A figure, beside its peer's or a smaller case's if it has a `baseline`."""

    title: str
    settings: str  # each one that is not callboard's default
    unit: str
    figure: Figure
    baseline: Figure | None = None

    @property
    def ratio(self) -> float | None:
        return self.figure.median / self.baseline.median if self.baseline else None

    def __str__(self) -> str:
        lines = [self.title, f"  settings: {self.settings}"]
        for figure in filter(None, (self.figure, self.baseline)):
            spread = f"{_number(min(figure.samples))} to {_number(max(figure.samples))}"
            lines.append(
                f"  {figure.label:<28}{_number(figure.median):>10} {self.unit}  ({spread})"
            )
        if self.ratio is not None:
            lines.append(f"  ratio {self.ratio:.2f}x")
        return "\n".join(lines)


@frozen
class Plan:
    rounds: int
    quick: bool

    def size(self, full: int) -> int:
        """How often to repeat an operation in one trial."""
        return max(full // 10, 1) if self.quick else full

    def interleaved(self, trials: Mapping[str, Trial]) -> list[Figure]:
        """Each round runs every trial, starting one further on, so that drift favours none."""
        labels = list(trials)
        samples: dict[str, list[float]] = {label: [] for label in labels}
        for n in range(self.rounds):
            first = n % len(labels)
            for label in labels[first:] + labels[:first]:
                gc.collect()
                samples[label].append(trials[label]())
        return [Figure(label, tuple(samples[label])) for label in labels]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
