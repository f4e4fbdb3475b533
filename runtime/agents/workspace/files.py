"""A worktree's files, and those of each submodule in it: from a commit, and into a tree."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from .left_out import LeftOut, fingerprint, is_made_by_a_tool, without_litter
from .link import Link, delete
from .objects import SUBMODULE, Entry, Objects, fields, joined, short_hash


class Files:
    """Its index is callboard's own, and has what the files were when it last looked."""

    def __init__(self, objects: Objects, folder: Path, id: str, prefix: str = "") -> None:
        """`prefix` is a submodule's path from the worktree's top, with a slash."""
        self._objects, self._folder, self._id, self._prefix = objects, folder, id, prefix
        self._index = objects.folder / f"{id}.index"
        self.link = Link(objects.repository, folder, id)

    def put_at(self, commit: str) -> None:
        """It writes only the files that differ from the index. After a kill, call it again."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._unlock()
        wanted = {p: e.id for p, e in self._objects.entries(commit).items() if e.mode == SUBMODULE}
        for path, _, inner in self._submodules():
            if inner and path not in wanted:
                inner.remove()
        before = [self._write_tree()] if self._index.exists() else []
        self._git("read-tree", "--reset", "-u", *before, commit)
        self.link.write(commit, self._index)
        for path, id in wanted.items():
            inner = self._submodule(path)
            if inner and inner._objects.has(id) and (inner._index.exists() or inner._is_empty()):
                inner.put_at(id)

    def tree(self, left_out: LeftOut, message: str, also: Collection[str] = ()) -> str:
        """`also` is added even if it is ignored. Work in a submodule is committed there."""
        self._unlock()
        self.link.point_to_record()
        gone, changed = list[str](), list[str]()
        for path, status in self._changed().items():
            file = self._folder / path
            if not left_out.is_as_setup_left_it(self._prefix + path, file):
                is_file = status != "D" and (file.is_symlink() or file.is_file())
                (changed if is_file else gone).append(path)
        for path, id, inner in self._submodules():
            if not _is_plain_folder(self._folder, path):
                gone.append(path)
            elif inner and (commit := inner._commit(id, left_out, message)) != id:
                self._objects.stage(self._index, {path: Entry(SUBMODULE, commit)})
        self._update(gone, "--force-remove")
        forced = [path for path in also if _is_plain_file(self._folder, path)]
        new = without_litter(self._folder, [*self._new(left_out), *forced])
        changed += [path for path in new if not left_out.covers(self._prefix + path)]
        own = [path for path in changed if not left_out.is_copy(self._folder / path)]
        self._update(own, "--add", "--remove", "--replace")
        return self._write_tree()

    def differences(self) -> LeftOut:
        """All that is not as in the index."""
        options = ("--ignored=matching", "--untracked-files=all", "--ignore-submodules=all")
        entries = fields(self._git("status", "--porcelain", "-z", "--no-renames", *options))
        made = {self._prefix + each[3:].rstrip("/") for each in entries if each[0] in "?!"}
        paths = [*self._changed(), *(path for path, _, inner in self._submodules() if not inner)]
        changed = {self._prefix + path: fingerprint(self._folder / path) for path in paths}
        for inner in (each.differences() for _, _, each in self._submodules() if each):
            made, changed = made | inner.made, changed | inner.changed
        return LeftOut(frozenset(made), changed)

    def ignored(self, left_out: LeftOut) -> list[str]:
        """The files that git ignores, and that may be work. Paths are from the worktree's top."""
        listed = fields(self._git("ls-files", "-z", "--others", "--ignored", "--exclude-standard"))
        new = [path for path in listed if not left_out.covers(self._prefix + path)]
        found = [
            self._prefix + path
            for path in without_litter(self._folder, new)
            if not (is_made_by_a_tool(path) or left_out.is_copy(self._folder / path))
        ]
        inners = (inner for _, _, inner in self._submodules() if inner)
        return found + [path for inner in inners for path in inner.ignored(left_out)]

    def missing_submodules(self) -> Iterator[str]:
        """Those that the user's checkout cannot supply. No commit can hold what is put in them."""
        for path, _, inner in self._submodules():
            yield from inner.missing_submodules() if inner else [self._prefix + path]

    def remove(self) -> None:
        delete(self._folder)
        self._forget()

    def _forget(self) -> None:
        for _, _, inner in self._submodules():
            if inner:
                inner._forget()
        self.link.remove()
        self._index.unlink(missing_ok=True)

    def _commit(self, parent: str, left_out: LeftOut, message: str) -> str:
        objects, tree = self._objects, self.tree(left_out, message)
        if tree == objects.tree_of(parent):
            return parent
        if (head := self.link.head()) and objects.tree_of(head) == tree:
            return objects.keep(head)  # the agent has checked out another version
        return objects.keep(objects.commit(tree, [parent], message))

    def _changed(self) -> dict[str, str]:
        listed = fields(self._git("diff-files", "-z", "--name-status", "--ignore-submodules=all"))
        return dict(zip(listed[1::2], listed[::2], strict=True))

    def _new(self, left_out: LeftOut) -> list[str]:
        """A repository that an agent has made in here, as `cargo new` may, is just its files."""
        listed = fields(self._git("ls-files", "-z", "--others", "--exclude-standard"))
        nested = [
            p for p in listed if p.endswith("/") and not left_out.covers(f"{self._prefix}{p}_")
        ]
        if not nested:
            return [path for path in listed if not path.endswith("/")]
        # git looks inside such a folder only if the index has something there.
        decoys = dict.fromkeys((f"{path}.callboard" for path in nested), self._objects.write(b""))
        self._objects.stage(self._index, decoys)
        found = self._new(left_out)
        self._update(list(decoys), "--force-remove")
        return found

    def _submodules(self) -> Iterator[tuple[str, str, "Files | None"]]:
        """Each path, its commit, and its files if they were put there."""
        listed = self._objects.run("ls-files", "-z", "--stage", index=self._index).stdout
        for row in fields(listed):
            if row.startswith(SUBMODULE):
                about, path = row.split("\t", 1)
                inner = self._submodule(path)
                yield path, about.split()[1], inner if inner and inner._index.exists() else None

    def _submodule(self, path: str) -> "Files | None":
        if (objects := self._objects.submodule(path)) is None:
            return None
        if (folder := self._folder / path).resolve() != folder:  # a link would lead outside
            return None
        return Files(objects, folder, f"{self._id}-{short_hash(path)}", f"{self._prefix}{path}/")

    def _is_empty(self) -> bool:
        return not (self._folder.exists() and os.listdir(self._folder))

    def _update(self, paths: list[str], *options: str) -> None:
        if paths:
            self._git("update-index", *options, "-z", "--stdin", input=joined(paths))

    def _write_tree(self) -> str:
        return self._objects.text("write-tree", index=self._index)

    def _unlock(self) -> None:
        Path(f"{self._index}.lock").unlink(missing_ok=True)  # which a kill has left

    def _git(self, *arguments: str, input: bytes = b"") -> bytes:
        done = self._objects.run(*arguments, index=self._index, files=self._folder, input=input)
        return done.stdout


def _is_plain_folder(top: Path, path: str) -> bool:
    return (top / path).is_dir() and (top / path).resolve() == top / path


def _is_plain_file(top: Path, path: str) -> bool:
    return (top / path).is_file() and (top / path).resolve() == top / path
