"""`callboard demo`: one team under two topologies, a capped job, and an agent's horizon."""

import tempfile
from importlib import resources
from pathlib import Path

import typer

from callboard.core.config.board import load_config
from callboard.history import in_order, open_history
from callboard.history.report.page import report_page
from callboard.history.report.page_data import report_of
from callboard.history.report.what_ifs import what_if

from .output import FAILED, JsonFlag, print_json, print_line
from .run import comparison_json, print_transcript

_STAR = {"groups": {"backend": {"topology": "star", "lead": "lead"}}}
_SETUP = ("configure", "join")


def demo(as_json: JsonFlag = False) -> None:
    """Show a bundled team under mesh, then star, a capped job, and a tool horizon."""
    from callboard.testing.scenario.runner import run_scenario

    with (
        resources.as_file(resources.files("callboard.testing.scenario") / "demo") as folder,
        tempfile.TemporaryDirectory() as scratch,
    ):
        log = Path(scratch) / "demo.db"
        mesh = run_scenario(folder / "team.yaml", log=log)
        report = _write_report(log)
        star = run_scenario(folder / "team.yaml", _STAR)
        job = run_scenario(folder / "job.yaml")
        horizon = run_scenario(folder / "horizon.yaml")
    ok = mesh.ok and star.ok and job.ok and horizon.ok
    if as_json:
        compared = comparison_json({"mesh": mesh, "star": star}, routine=False)
        others = {"job": job.to_json(), "horizon": horizon.to_json()}
        print_json(compared | others | {"ok": ok, "report": str(report)})
    else:
        print_line("Every message that wakes an agent costs a model turn.")
        print_line()
        print_line("1. Five agents as a mesh: everyone hears everything.", style="bold")
        print_transcript(mesh, skip=_SETUP)
        print_line()
        print_line("2. The same agents as a star: the lead passes on what matters.", style="bold")
        print_transcript(star, skip=_SETUP)
        print_line()
        print_line(
            f"   {mesh.usage.turns} turns as a mesh, {star.usage.turns} as a star. "
            "Only the config changed: {topology: star, lead: lead}"
        )
        print_line()
        print_line(
            "3. Two agents would go on revising. Their job's budget stops them.", style="bold"
        )
        print_transcript(job, skip=(*_SETUP, "refusal", "drop"))
        print_line()
        print_line("4. An agent is shown its view's tools, and those one hop away.", style="bold")
        print_transcript(horizon, skip=_SETUP)
        print_line()
        print_line("Next: script your own team, and `callboard run` it under each topology.")
        print_line(f"This team's report, for a browser: {report.as_uri()}")
    if not ok:
        raise typer.Exit(FAILED)


def _write_report(log: Path) -> Path:
    """Among the temporary files, since the demo may be run in any folder."""
    with open_history(log) as history:
        data = report_of([history], in_order([history.records()]))
        data["what_ifs"] = [what_if(history, history.records(), "star", load_config(_STAR))]
    descriptor, name = tempfile.mkstemp(prefix="callboard-demo-", suffix=".html")
    with open(descriptor, "wb") as file:
        file.write(report_page(data).encode())
    return Path(name)
