"""One agent's worktree on a job's branch: committing its files, and merging both ways.

A step is written down before it is taken, so that the next call can finish one that was killed.
"""

import json
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

from attrs import evolve, frozen

from callboard.server.project.git import GitError

from .branch import Branch
from .files import Files
from .left_out import LeftOut, fingerprint
from .merging import marked_files, merged_tree
from .objects import fields, replace


@frozen
class _State:
    at: str  # the commit that its files were last known to be
    set_up_at: str | None = None  # until then, and as it is removed, it holds nobody's work
    is_moving: bool = False  # its files are on their way to `at`
    left_out: LeftOut = LeftOut()  # noqa: RUF009 (frozen)


class Worktree:
    def __init__(self, branch: Branch, name: str) -> None:
        self.branch, self.name, self.top = branch, name, branch.folder / name
        self._objects = branch.objects
        self._files = Files(branch.objects, self.top, f"callboard-{branch.id}-{name}")
        self._state_file = branch.objects.folder / f"{name}.json"

    @classmethod
    def all_of(cls, branch: Branch) -> list["Worktree"]:
        return [cls(branch, file.stem) for file in sorted(branch.objects.folder.glob("*.json"))]

    def set_up_at(self) -> str | None:
        state = self._state()
        return state.set_up_at if state and self.top.is_dir() else None

    def create(self, commit: str, copies: Iterable[str]) -> None:
        """In place of any that is there. It is not ready until `note_set_up`."""
        self.remove()
        self._store(_State(commit))
        self._files.put_at(commit)
        committed = self._objects.entries(commit)
        blobs, private = {entry.id for entry in committed.values()}, set()
        for path in copies:
            source = self.branch.repository.top / path
            is_file = source.is_file() and source.stat().st_size
            if is_file and self._objects.text("hash-object", "--", str(source)) not in blobs:
                private.add(fingerprint(source.resolve()))
            for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
                inner = file.relative_to(self.branch.repository.top)
                target = self.top / inner
                if file.is_file() and str(inner) not in committed and target.resolve() == target:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, target)
        self._store(_State(commit, left_out=LeftOut(copies=frozenset(private))))

    def note_set_up(self) -> None:
        state = self._state()
        assert state
        work = self.branch.marked(f"work/{self.name}") or state.at
        left_out = evolve(self._files.differences(), copies=state.left_out.copies)
        self._go_to(_State(work, state.at, left_out=left_out))

    def catch_up(self) -> list[str]:
        """Give it all of the branch. Returns the files in which that conflicts with its work."""
        state = self._save()
        with self.branch.repository.locked():
            tip = self.branch.tip()
            is_merged = self._objects.contains(tip, state.at)
            at = tip if is_merged else self._merged(state.at, tip)
        self._go_to(evolve(state, at=at))
        return [] if is_merged else self._marked(at)

    def save(self) -> None:
        """Commit its files, and keep them on a ref."""
        self._save()

    def put_at(self, commit: str) -> None:
        """For one in which no agent works."""
        self._files.put_at(commit)

    def deliver(self, message: str, job: str | None) -> list[str]:
        """Commit its files, and merge them into the branch, or else return the conflicted ones."""
        is_merged = False
        try:
            marked = self._deliver(message)
            is_merged = not marked
        finally:
            if job:
                self.branch.note_stuck(job, self.name, not is_merged)
        return marked

    def withheld(self) -> dict[str, str]:
        """Why, for those of `deliver`'s files that have no conflict."""
        state = self._state()
        return self.branch.withheld(state.at) if state else {}

    def missing_submodules(self) -> list[str]:
        return list(self._files.missing_submodules())

    def remove(self) -> None:
        """Its work is committed first. What no commit can hold is moved aside."""
        state = self._state()
        if state is None:
            if self.top.exists():
                self._move_aside(self.top)
            return
        if self.set_up_at():
            state = self._save()
            for path in self._files.missing_submodules():
                folder = self.top / path
                is_used = folder.resolve() == folder and folder.is_dir() and any(folder.iterdir())
                if is_used and not state.left_out.is_as_setup_left_it(path, folder):
                    self._move_aside(folder)
            aside = self.branch.folder / f"{self.name}.ignored-{secrets.token_hex(4)}"
            for path in self._files.ignored(state.left_out):
                (aside / path).parent.mkdir(parents=True, exist_ok=True)
                (self.top / path).rename(aside / path)
        self._store(_State(state.at))
        self._files.remove()
        self._state_file.unlink()

    def discard(self) -> None:
        """For one in which no agent has worked."""
        if state := self._state():
            self._store(_State(state.at))
        self.remove()

    def _deliver(self, message: str) -> list[str]:
        state = self._save(message)
        with self.branch.repository.locked():
            tip = self.branch.tip()
            if self._objects.contains(tip, state.at):
                return []
            if marked := self._marked(state.at):
                return marked
            merged = self._merged(state.at, tip)
            if merged == state.at or not (marked := self._marked(merged)):
                self.branch.advance(merged)
                return []
        self._go_to(evolve(state, at=merged))
        return marked

    def _save(self, message: str = "") -> _State:
        message = message or f"{self.name}: Work of a turn that was cut short"
        if not (self.set_up_at() and (state := self._state())) or self.top.is_symlink():
            raise GitError(f"the worktree {self.top} has gone")
        if state.is_moving:
            state = self._go_to(state)
        objects, head = self._objects, self._files.link.head() or state.at
        own = self._paths_committed(state.at, head)
        tree = self._files.tree(state.left_out, message, {*own} - state.left_out.changed.keys())
        start = state.at if head == state.at else self._start_after_own_git(state, head, own)
        if tree != objects.tree_of(start):
            start = objects.commit(tree, self._parents_after(start), message)
        self._keep_left_behind({state.at, *self._files.link.commits_left()}, head)
        return state if start == state.at == head else self._go_to(evolve(state, at=start))

    def _start_after_own_git(self, state: _State, head: str, paths: list[str]) -> str:
        """The commit that its files are changes to. The agent's own commits stay, if they may."""
        if (shared := self._objects.common_ancestor(state.at, head)) is None:
            return state.at
        left_out = state.left_out
        has_litter = any(
            left_out.covers(path) or path in left_out.changed or left_out.is_copy(self.top / path)
            for path in paths
        )
        own = self._objects.text("rev-list", head, f"^{shared}").split()
        is_unfit = self._marked(shared) or self._marked(head) or any(map(self.branch.withheld, own))
        return shared if has_litter or is_unfit else head

    def _keep_left_behind(self, commits: set[str], head: str) -> None:
        for commit in commits - {head}:
            if not any(self._objects.contains(each, commit) for each in (head, self.branch.tip())):
                self.branch.mark(f"work/{self.name}.{commit[:12]}", commit)

    def _paths_committed(self, since: str, head: str) -> list[str]:
        if head == since:
            return []
        options = ("-z", "--format=", "--name-only", "--no-renames", "--diff-merges=first-parent")
        return sorted(
            {*fields(self._objects.run("log", *options, head, f"^{since}").stdout)} - {""}
        )

    def _merged(self, work: str, tip: str) -> str:
        if self._objects.contains(work, tip):
            return work
        tree = merged_tree(self._objects, work, tip)
        parents = [tip, *self._parents_after(work)]
        return self._objects.commit(tree, parents, f"Merge the work of {self.name}")

    def _parents_after(self, commit: str) -> list[str]:
        """One with markers or secrets is replaced, so that the branch's history has none."""
        is_replaced = self._marked(commit) and not self._objects.contains(self.branch.tip(), commit)
        return self._objects.parents_of(commit) if is_replaced else [commit]

    def _marked(self, commit: str) -> list[str]:
        base = self.branch.base
        if commit == base:
            return []
        return sorted({*marked_files(self._objects, base, commit), *self.branch.withheld(commit)})

    def _go_to(self, state: _State) -> _State:
        self.branch.mark(f"work/{self.name}", state.at)
        self._store(evolve(state, is_moving=True))
        self._files.put_at(state.at)
        self._store(state := evolve(state, is_moving=False))
        return state

    def _move_aside(self, folder: Path) -> None:
        folder.rename(self.branch.folder / f"{self.name}.kept-{secrets.token_hex(4)}")

    def _state(self) -> _State | None:
        try:
            *steps, made, changed, copies = json.loads(self._state_file.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        at, set_up_at, is_moving = steps
        return _State(
            at, set_up_at, is_moving, LeftOut(frozenset(made), changed, frozenset(copies))
        )

    def _store(self, state: _State) -> None:
        left_out = (
            sorted(state.left_out.made),
            state.left_out.changed,
            sorted(state.left_out.copies),
        )
        stored = json.dumps([state.at, state.set_up_at, state.is_moving, *left_out])
        replace(self._state_file, stored.encode())
