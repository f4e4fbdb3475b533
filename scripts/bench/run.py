"""Run the benchmarks. The peers come from the `bench` extra.

    pip install -e '.[bench]'
    python scripts/bench/run.py [TOPIC ...]

Exit 0: all was measured. 1: work went undone. 2: bad input.
"""

import argparse
import importlib
import json
import os
import platform
import sys
from pathlib import Path

from attrs import asdict
from harness import Plan, Result, WrongResult

TOPICS = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure callboard beside its peers.")
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(TOPICS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5, help="trials of each side (default: 5)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the work, as a check")
    parser.add_argument("--json", action="store_true", help="print every sample as JSON")
    options = parser.parse_args()
    if unknown := [topic for topic in options.topics if topic not in TOPICS]:
        parser.error(f"no benchmark {unknown[0]!r}: choose from {', '.join(TOPICS)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    try:
        modules = [importlib.import_module(f"bench_{t}") for t in options.topics or TOPICS]
    except ModuleNotFoundError as error:
        parser.error(f"{error}: run pip install -e '.[bench]'")

    machine = f"Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} CPUs"
    if not options.json:
        print(f"{machine}\nMedians of {options.rounds} interleaved rounds (lowest to highest)")
    results: list[Result] = []
    try:
        for module in modules:
            for result in module.measure(Plan(options.rounds, options.quick)):
                results.append(result)
                if not options.json:
                    print(f"\n{result}", flush=True)
    except WrongResult as error:
        print(f"the benchmark went wrong: {error}", file=sys.stderr)
        return 1
    if options.json:
        rows = [{**asdict(r), "ratio": r.ratio} for r in results]
        print(json.dumps({"machine": machine, "quick": options.quick, "results": rows}, indent=2))
    return 0


if __name__ == "__main__":
    sys.exit(main())
