#!/usr/bin/env python3
"""Put real processes on a log in PostgreSQL through faults, and time each takeover.

It starts servers of its own, and needs the `test` extra.
"""

import argparse
import multiprocessing
import random
import shutil
import statistics
import sys
import tempfile
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from faults.judge import findings, put_on_trial
from faults.trial import FAULTS

FAULTS_PER_SEED = 25
Times = list[tuple[str, float | None]]  # each fault's kind, and the seconds until the next commit


def try_seed(options: argparse.Namespace, seed: int) -> tuple[Times, Counter[str]] | None:
    """None if it failed. Its ledger and its processes' output are then kept."""
    folder = Path(tempfile.mkdtemp(prefix=f"callboard-faults-{seed}-"))
    left = options.faults - (seed - options.seed) * FAULTS_PER_SEED
    kinds = random.Random(seed).choices(options.kind or list(FAULTS), k=min(left, FAULTS_PER_SEED))
    try:
        found = put_on_trial(folder, seed, kinds, speed=options.speed, pause=options.pause)
        wrong = [f"{check}: {each}" for check, all in findings(found).items() for each in all[:5]]
    except Exception:  # a long run goes on, and so finds more than one fault
        wrong = [traceback.format_exc()]
    if wrong:
        print(f"Seed {seed} failed. See {folder}", *wrong, sep="\n  ", flush=True)
        return None
    print(f"Seed {seed} passed.", flush=True)
    shutil.rmtree(folder)
    counts = Counter(f"{call.kind}s" for call in found.returned)
    counts["steps"] = len({(step.name, step.task) for step in found.step})
    counts["steps cut short, and made again"] = len(found.step) - counts["steps"]
    counts["terms"] = sum(each.event == "term" for each in found.witnessed)
    return [(fault.kind, fault.seconds) for fault in found.faults], counts


def report(results: list[tuple[Times, Counter[str]]]) -> None:
    by_kind = defaultdict(list)
    for kind, seconds in (fault for times, _ in results for fault in times):
        by_kind[kind].append(seconds)
    print(f"\n{'fault':<20}{'count':>6}{'median s':>10}{'worst s':>10}")
    for kind in filter(by_kind.get, FAULTS):
        times = [seconds for seconds in by_kind[kind] if seconds is not None]
        figures = f"{statistics.median(times):>10.2f}{max(times):>10.2f}" if times else ""
        print(f"{kind:<20}{len(by_kind[kind]):>6}{figures}")
    print()
    for name, count in sorted(sum((counts for _, counts in results), Counter()).items()):
        print(f"{count:>9,}  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--faults", type=int, default=500, help=f"{FAULTS_PER_SEED} to a seed")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--boards", type=int, default=5, help="seeds that run side by side")
    parser.add_argument("--kind", action="append", choices=FAULTS, help="only these faults")
    parser.add_argument("--speed", type=float, default=1, help="divides the elections' timings")
    parser.add_argument("--pause", type=float, default=0.5, help="seconds between a client's calls")
    options = parser.parse_args()

    seeds = range(options.seed, options.seed - (-options.faults // FAULTS_PER_SEED))
    with ProcessPoolExecutor(options.boards, multiprocessing.get_context("fork")) as pool:
        results = dict(zip(seeds, pool.map(partial(try_seed, options), seeds), strict=True))
    report([result for result in results.values() if result])
    if failed := [seed for seed, result in results.items() if not result]:
        sys.exit(f"These seeds failed: {failed}")
    print("Every check passed.")


if __name__ == "__main__":
    main()
