"""How a served board's config file stands. The reloader writes it, and the console reads it."""

from hashlib import blake2b
from pathlib import Path

from attrs import define


@define
class ConfigStatus:
    path: Path | None = None  # none if the config did not come from a file
    problem: str | None = None  # why the file, as it is now, did not load
    version: int = 0  # changes with the problem, and is 0 while there is none

    def set_problem(self, problem: str | None) -> None:
        """The version follows from the words, so that every process with them has the same."""
        digest = blake2b((problem or "").encode(errors="replace"), digest_size=5).digest()
        self.problem, self.version = problem, 1 + int.from_bytes(digest) if problem else 0
