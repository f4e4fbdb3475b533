"""`callboard doctor`: check this project's set-up, and name each fix."""

from pathlib import Path

import typer
from attrs import asdict

from .live_options import HomeOption
from .output import FAILED, JsonFlag, print_json, print_line


def doctor(home: HomeOption = None, as_json: JsonFlag = False) -> None:
    """Check the set-up of Claude Code and Codex in this folder. Exit 1 if it needs a fix."""
    from callboard.server.project.require_extra import require_extra

    require_extra("tomlkit")
    from callboard.server.hooks.doctor import examine

    findings = examine(Path.cwd(), home)
    ok = not any(finding.fix for finding in findings)
    if as_json:
        print_json({"ok": ok, "findings": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            print_line(f"{'problem' if finding.fix else 'ok':<8}{finding.subject}: {finding.text}")
            if finding.fix:
                print_line(f"{'':<8}fix: {finding.fix}")
    if not ok:
        raise typer.Exit(FAILED)
