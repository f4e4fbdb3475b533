"""A job's branch in one repository. All that must outlive its worktrees is in refs."""

import os
import re
import secrets
from contextlib import suppress
from functools import lru_cache, partial

from attrs import frozen

from callboard.core.base.hiding import Secrets
from callboard.server.project.git import GitError

from .link import delete
from .objects import SUBMODULE, Objects
from .repository import Repository
from .withheld import withheld_files

# No alias has a dot, so none of these is the branch that an earlier release gave an agent.
_NAME = re.compile(r"callboard/([\w-]+\.[0-9a-f]+)")
# How the lines of a closed branch's diffstat begin that name work which is not on it.
NOT_MERGED, NOT_COMMITTED = "Not merged, and kept: ", "Not committed, and kept: "
NOT_REMOVED = "Not removed: "
_OWN = ".own"
_MOST_STAT_FILES = 100
_MOST_DIFF_CHARACTERS = 100_000


def new_name(job: str) -> str:
    """Another log has jobs with the same ids."""
    return f"callboard/{_plain(job)}.{secrets.token_hex(4)}"


def _plain(job: str) -> str:
    return re.sub(r"[^\w-]", "-", job, flags=re.ASCII)


@frozen
class Changes:
    commit: str = ""  # empty if there are none
    diffstat: str = ""
    diff: str = ""


class Branch:
    """Its methods block, as do those of everything that it is made of.

    Under refs/callboard/NAME/ are `base`, the commit that it was cut from; `setup`, a later one on
    which the operator has let `setup` run; `work/`, what each worktree last had, and commits that
    an agent walked away from; and `stuck/JOB/`, the agents whose finished work did not merge.
    """

    def __init__(
        self,
        repository: Repository,
        name: str,
        start: str | None = None,
        private: Secrets | None = None,
    ) -> None:
        """If it does not exist, it is cut from `start`, or else from the checkout's HEAD.

        No file that has one of `private` is merged into it.
        """
        if not (named := _NAME.fullmatch(name)):
            raise GitError(f"{name} is not a job's branch")
        self.repository, self.name, self.id = repository, name, named[1]
        self.folder = repository.worktrees.resolve() / self.id
        self._ref, self._refs = f"refs/heads/{name}", f"refs/callboard/{self.id}"
        with repository.locked():
            repository.hide_worktrees()
            # `git clean` spares a folder that has a `.git`.
            self.objects = Objects(repository, self.folder / _OWN / ".git", self._refs)
            base, tip = self.marked("base"), repository.commit_at(self._ref)
            if not (base and tip):
                # If the user has deleted it, its work may be in HEAD, and `start` is out of date.
                start = (not base and start and repository.commit_at(start)) or repository.head()
                base = self._cut((tip and self.objects.common_ancestor(tip, start)) or start, tip)
        self.base = base
        self._withheld = lru_cache(8)(
            partial(withheld_files, self.objects, secrets=private or Secrets())
        )

    @staticmethod
    def exists(repository: Repository, name: str) -> bool:
        return bool(_NAME.fullmatch(name) and repository.commit_at(f"refs/heads/{name}"))

    def tip(self) -> str:
        if tip := self.repository.commit_at(self._ref):
            return tip
        raise GitError(f"the branch {self.name} was deleted while its job ran")

    def check_free(self) -> None:
        if checkouts := self.repository.checkouts_of(self.name):
            raise GitError(
                f"{self.name} is checked out at {checkouts[0]}, which callboard never changes: "
                "run `git switch --detach` there, and retry the job"
            )

    def advance(self, commit: str) -> None:
        """Call it under the repository's lock."""
        self.check_free()
        self.repository.set_ref(self._ref, commit)

    def follow_head(self) -> None:
        """Start again from the checkout's HEAD, if that has all that this has."""
        with self.repository.locked():
            head, tip = self.repository.head(), self.tip()
            if head != tip and self.objects.contains(head, tip):
                self.check_free()
                self.base = self._cut(head, None)

    def follow_head_if_merged(self) -> None:
        """Or a follow-up would be tested without all that came after the merge."""
        is_in_use = any(self.objects.folder.glob("*.json")) or self.repository.checkouts_of(
            self.name
        )
        if self.tip() != self.base and not is_in_use:
            self.follow_head()

    def is_behind(self) -> bool:
        return not self.objects.contains(self.tip(), self.repository.head())

    def withheld(self, commit: str) -> dict[str, str]:
        return self._withheld(self.base, commit)

    def mark(self, name: str, commit: str | None) -> None:
        self.repository.set_ref(f"{self._refs}/{name}", commit)

    def marked(self, name: str) -> str | None:
        return self.repository.commit_at(f"{self._refs}/{name}")

    def marks(self, kind: str) -> dict[str, str]:
        prefix = f"{self._refs}/{kind}/"
        return {ref.removeprefix(prefix): id for ref, id in self.repository.refs(prefix).items()}

    def note_stuck(self, job: str, alias: str, is_stuck: bool) -> None:
        if is_stuck != (alias in self.stuck_in(job)):
            self.mark(f"stuck/{_plain(job)}/{alias}", self.base if is_stuck else None)

    def stuck_in(self, job: str) -> list[str]:
        return list(self.marks(f"stuck/{_plain(job)}"))

    def ref_of_work(self, name: str) -> str:
        return f"{self._refs}/work/{name}"

    def unmerged(self) -> list[str]:
        tip, work = self.tip(), self.marks("work")
        return [self.ref_of_work(n) for n, id in work.items() if not self.objects.contains(tip, id)]

    def diffstat(self, tip: str) -> str:
        options = ("--stat=100", f"--stat-count={_MOST_STAT_FILES}")
        return self.objects.text("diff-tree", "-r", "-M", *options, self.base, tip)

    def changes(self) -> Changes:
        if not (changed := self.objects.changes(self.base, tip := self.tip())):
            return Changes()
        stat = [self.diffstat(tip)] + [
            f"The submodule {each.path} is at {each.after.id[:12]}, which may be only in your copy."
            for each in changed
            if each.after.mode == SUBMODULE
        ]
        return Changes(tip, "\n".join(stat), self.diff(self.base, tip))

    def diff(self, before: str, after: str, *paths: str) -> str:
        diff = self.objects.text("diff-tree", "-p", "-M", before, after, "--", *paths)
        if len(diff) <= _MOST_DIFF_CHARACTERS:
            return diff
        # At the end of a line, since a secret that is cut in two can no longer be hidden.
        start = diff[:_MOST_DIFF_CHARACTERS].rpartition("\n")[0]
        return f"{start}\n… the rest: git diff {before[:12]} {after[:12]}"

    def tidy(self) -> None:
        """Once its worktrees are gone. It is of no more use after this."""
        tip = self.tip()
        for name, commit in self.marks("work").items():
            if self.objects.contains(tip, commit):
                with suppress(GitError):  # the user's git may hold the lock that deleting needs
                    self.mark(f"work/{name}", None)
        if os.listdir(self.folder) == [_OWN]:
            delete(self.folder)

    def discard(self) -> None:
        """For one that was only tried out."""
        self.tidy()
        self.repository.set_ref(self._ref, None)
        self.mark("base", None)

    def _cut(self, base: str, tip: str | None) -> str:
        if self.marked("setup"):
            self.mark("setup", None)
        self.mark("base", base)
        self.repository.set_ref(self._ref, tip or base)
        return base
