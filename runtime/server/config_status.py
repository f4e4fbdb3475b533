"""How a served board's config file stands. The reloader writes it, and the console reads it."""

import secrets
from pathlib import Path

from attrs import define


@define
class ConfigStatus:
    path: Path | None = None  # none if the config did not come from a file
    problem: str | None = None  # why the file, as it is now, did not load
    version: int = 0  # changes with the problem, and is 0 while there is none

    def set_problem(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            self.version = 1 + secrets.randbelow(10**14) if problem else 0
