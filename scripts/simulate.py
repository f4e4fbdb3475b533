#!/usr/bin/env python3
"""Run the simulation of jobs, seed after seed, until it has been through enough crashes."""

import argparse
import gc
import importlib
import logging
import sys
import time
import traceback
from collections import Counter
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument(
        "--judge", action="store_true", help="run teams whose results an outside judge checks"
    )
    parser.add_argument(
        "--upkeep", action="store_true", help="also archive, prune and forget at random moments"
    )
    options = parser.parse_args()

    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
    simulation = importlib.import_module("simulation")
    simulate = simulation.put_on_trial if options.judge else simulation.simulate
    logging.disable()  # the handlers fail on purpose
    gc.set_threshold(50_000)
    counts: Counter[str] = Counter()
    failed: list[int] = []
    while counts["crashes"] < options.crashes and len(failed) < min(options.crashes, 10):
        seed = options.seed + counts["seeds"] + len(failed)
        try:
            counts += simulate(seed, upkeep=options.upkeep)
        except Exception:  # a long run goes on, and so finds more than one fault
            traceback.print_exc()
            failed.append(seed)
    for name, count in sorted(counts.items()):
        print(f"{count:>9,}  {name}")
    if failed:
        sys.exit(f"These seeds failed: {failed}, in {time.process_time():.0f} s of CPU time.")
    print(f"Every check passed, in {time.process_time():.0f} s of CPU time.")


if __name__ == "__main__":
    main()
