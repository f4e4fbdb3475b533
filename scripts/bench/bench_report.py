"""The report of a long log: the time to build it, its size, and the time until it can be used.

It needs Playwright, from the `test` extra, and `chromium` on the PATH.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

from harness import Figure, Plan, Result, WrongResult, expect
from playwright.sync_api import Browser, sync_playwright

from callboard import Runtime
from callboard.testing import ManualClock

SENDS = 100_000
TEAMS, TEAM_SIZE = 25, 8
TOTALS = ("sends", "turns", "bytes", "tokens", "cost", "refusals")
SETTINGS = f'{TEAMS} stars; written on a manual clock with durability="process"'


def measure(plan: Plan) -> Iterator[Result]:
    if not (chromium := shutil.which("chromium")):
        raise WrongResult("there is no chromium on the PATH to open the report in")
    sends = plan.size(SENDS)
    title = f"Report of {sends:,} sends among {TEAMS * TEAM_SIZE} sessions"
    with tempfile.TemporaryDirectory() as folder:
        log, page = Path(folder) / "long.db", Path(folder) / "report.html"
        write_log(sends, log)
        usage = _callboard("usage", log)
        expect("sends", usage["sends"], sends)

        def build() -> float:
            start = perf_counter()
            built = _callboard("report", log, "-o", page)
            seconds = perf_counter() - start
            expect("totals", [built[name] for name in TOTALS], [usage[name] for name in TOTALS])
            return seconds

        (building,) = plan.interleaved({"callboard report": build})
        yield Result(title=f"{title}: building it", settings=SETTINGS, unit="s", figure=building)
        size = Figure("report.html", (page.stat().st_size / 1e6,))
        yield Result(title=f"{title}: its size", settings=SETTINGS, unit="MB", figure=size)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium)
            (opening,) = plan.interleaved({"Chromium": lambda: _open(browser, page, usage)})
        yield Result(
            title=f"{title}: opened and scrubbed", settings=SETTINGS, unit="s", figure=opening
        )


def write_log(sends: int, log: Path) -> None:
    """Stars that talk among themselves, with replies, charges and some mail between teams."""
    chance, clock = random.Random(0), ManualClock()
    stars = {f"team-{n}": {"topology": "star", "lead": f"agent-{n}"} for n in range(TEAMS)}
    with Runtime({"groups": stars}, log=log, clock=clock, durability="process") as board:
        teams = [f"team-{n % TEAMS}" for n in range(TEAMS * TEAM_SIZE)]
        sessions = [board.join(f"agent-{n}", groups=[team]) for n, team in enumerate(teams)]
        for n in range(sends):
            clock.advance(1)
            place = chance.randrange(len(sessions))
            session, body = sessions[place], f"update {n} ".ljust(200, ".")
            mail = session.inbox()
            if mail and n % 2:
                session.charge(chance.randrange(5_000), chance.random() / 50, message=mail[-1])
                session.send(mail[-1].sender, body, reply_to=mail[-1], new_thread=mail[-1].hops > 9)
            elif n % 10:
                session.send(f"#{teams[place]}", body)
            else:
                session.send(sessions[place - chance.randrange(1, len(sessions))].alias, body)
            session.ack(*mail)


def _callboard(*arguments: object) -> Any:
    command = [sys.executable, "-m", "callboard", *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command))


def _open(browser: Browser, file: Path, usage: dict[str, Any]) -> float:
    """From asking for the file until the page has drawn its answer to a key press."""
    with browser.new_context() as context:
        page = context.new_page()
        start = perf_counter()
        page.goto(file.as_uri())
        page.press("#scrub", "ArrowLeft")
        page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
        seconds = perf_counter() - start
        expect("the timeline moved", page.get_by_text("To the end").count(), 1)
        expect("turns on the page", page.text_content("#total-turns"), f"{usage['turns']:,}")
        expect("tokens on the page", page.text_content("#total-tokens"), f"{usage['tokens']:,}")
        return seconds
