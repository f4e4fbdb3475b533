"""A repository's commits, through a git folder that only callboard writes.

An agent may have written its worktree's `.git` file, and through that hooks and config. So whatever
reads or writes files runs from this folder, which shares the repository's objects and has neither.
"""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from uuid import uuid4

from attrs import frozen

from callboard.server.project.git import GitError

from .filters import filter_names, filter_options, filter_variables
from .repository import Repository

SUBMODULE = "160000"  # a mode
ABSENT = "000000"
# These say how files are stored, and name no program.
_KEPT_SETTINGS = (
    *("core.autocrlf", "core.eol", "core.filemode", "core.symlinks", "core.ignorecase"),
    *("core.precomposeunicode", "core.excludesfile", "core.attributesfile"),
    "core.sharedrepository",
)


@frozen
class Entry:
    mode: str
    id: str


@frozen
class Change:
    path: str
    before: Entry
    after: Entry


class Objects:
    def __init__(self, repository: Repository, folder: Path, refs: str) -> None:
        """`refs` begins the name of each ref that it makes in the repository."""
        self.repository, self.folder, self._refs = repository, folder, refs
        settings = repository.settings()
        self._options = [f"{name}={settings[name]}" for name in _KEPT_SETTINGS if name in settings]
        self._env = {
            **{k: v for k, v in os.environ.items() if k == "GIT_EXEC_PATH" or k[:4] != "GIT_"},
            "GIT_DIR": str(folder),
            "GIT_OBJECT_DIRECTORY": str(repository.git_dir / "objects"),
            "GIT_SHALLOW_FILE": str(repository.git_dir / "shallow"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_LITERAL_PATHSPECS": "1",
            "GIT_OPTIONAL_LOCKS": "0",
            "LC_ALL": "C",
            **filter_variables(repository),
        }
        self.filters = filter_names(settings)
        self._options += filter_options(settings, self._env)
        for role in ("AUTHOR", "COMMITTER"):
            self._env[f"GIT_{role}_NAME"] = settings.get("user.name") or "callboard"
            self._env[f"GIT_{role}_EMAIL"] = settings.get("user.email") or "callboard@localhost"
        self._submodules: dict[str, Objects] = {}
        self._object_format = settings.get("extensions.objectformat")
        self.make_folder()

    def run(
        self,
        *arguments: str,
        index: Path | None = None,
        files: Path | None = None,
        input: bytes = b"",
        statuses: Sequence[int] = (0,),
    ) -> subprocess.CompletedProcess[bytes]:
        env = self._env | ({"GIT_INDEX_FILE": str(index)} if index else {})
        place = ["-C", str(files), f"--work-tree={files}"] if files else ["-C", str(self.folder)]
        options = [word for option in self._options for word in ("-c", option)]
        command = ["git", *place, *options, *arguments]
        done = subprocess.run(command, input=input, capture_output=True, env=env, check=False)
        if done.returncode not in statuses:
            said = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise GitError(f"git {arguments[0]} failed: {said}")
        return done

    def text(self, *arguments: str, index: Path | None = None, input: bytes = b"") -> str:
        return (
            self.run(*arguments, index=index, input=input).stdout.decode(errors="replace").rstrip()
        )

    def has(self, commit: str) -> bool:
        return not self.run("cat-file", "-e", commit, statuses=(0, 1)).returncode

    def contains(self, later: str, earlier: str) -> bool:
        asked = ("merge-base", "--is-ancestor", earlier, later)
        return later == earlier or not self.run(*asked, statuses=(0, 1)).returncode

    def common_ancestor(self, one: str, other: str) -> str | None:
        return self.run("merge-base", one, other, statuses=(0, 1)).stdout.decode().strip() or None

    def tree_of(self, commit: str) -> str:
        return self.text("rev-parse", f"{commit}^{{tree}}")

    def parents_of(self, commit: str) -> list[str]:
        return self.text("rev-parse", f"{commit}^@").split()

    def read(self, blob: str) -> bytes:
        return self.run("cat-file", "blob", blob).stdout

    def write(self, content: bytes) -> Entry:
        return Entry("100644", self.text("hash-object", "-w", "--stdin", input=content))

    def entries(self, tree: str) -> dict[str, Entry]:
        rows = (row.split("\t", 1) for row in fields(self.run("ls-tree", "-r", "-z", tree).stdout))
        return {path: Entry(*about.split()[::2]) for about, path in rows}

    def changes(self, before: str, after: str, *options: str) -> list[Change]:
        listed = self.run("diff-tree", "-r", "-z", "--raw", *options, before, after).stdout
        found, rows = [], iter(fields(listed))
        for row in rows:
            old_mode, new_mode, old, new, status = row[1:].split()
            paths = [next(rows) for _ in range(2 if status[0] in "RC" else 1)]
            found.append(Change(paths[-1], Entry(old_mode, old), Entry(new_mode, new)))
        return found

    def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        options = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
        said = message.replace("\0", "").encode(errors="replace")
        return self.text("commit-tree", *options, tree, input=said + b"\n")

    def keep(self, commit: str) -> str:
        """Nothing in a submodule's own repository would keep it from `git gc`."""
        self.repository.set_ref(f"{self._refs}/{commit}", commit)
        return commit

    def stage(self, index: Path, entries: Mapping[str, Entry]) -> None:
        rows = joined(f"{entry.mode} {entry.id}\t{path}" for path, entry in entries.items())
        self.run("update-index", "-z", "--index-info", index=index, input=rows)

    def tree_with(self, tree: str, entries: Mapping[str, Entry]) -> str:
        with self._index_of(tree) as index:
            self.stage(index, entries)
            return self.text("write-tree", index=index)

    def filters_of(self, tree: str, paths: Iterable[str]) -> dict[str, str]:
        """Those that the tree's `.gitattributes` name, by path."""
        with self._index_of(tree) as index:
            asked = ("check-attr", "--cached", "-z", "--stdin", "filter")
            rows = fields(self.run(*asked, index=index, input=joined(paths)).stdout)
        named = zip(rows[::3], rows[2::3], strict=True)
        return {path: name for path, name in named if name not in ("unspecified", "unset", "set")}

    def read_all(self, blobs: Sequence[str]) -> Iterator[bytes]:
        asked = "".join(f"{blob}\n" for blob in blobs).encode()
        output = BytesIO(self.run("cat-file", "--batch", input=asked).stdout)
        while about := output.readline():
            yield output.read(int(about.split()[2]) + 1)[:-1]

    def has_text(self, tree: str, text: str) -> bool:
        """In any file. It is not an argument, which other processes could see."""
        asked = ("grep", "-qF", "-f", "-", tree)
        return not self.run(*asked, input=text.encode(errors="replace"), statuses=(0, 1)).returncode

    def submodule(self, path: str) -> "Objects | None":
        if path not in self._submodules and (repository := self.repository.submodule(path)):
            folder = self.folder / "modules" / short_hash(path)
            self._submodules[path] = Objects(repository, folder, self._refs)
        return self._submodules.get(path)

    def make_folder(self) -> None:
        for inner in list(self._submodules.values()):
            inner.make_folder()
        for part in ("objects", "refs/heads", "info"):
            (self.folder / part).mkdir(parents=True, exist_ok=True)
        config = "[core]\nrepositoryformatversion = 1\nbare = true\n"
        if self._object_format == "sha256":
            config += "[extensions]\nobjectformat = sha256\n"
        replace(self.folder / "config", config.encode())
        replace(self.folder / "HEAD", b"ref: refs/heads/none\n")
        for file in ("info/exclude", "info/attributes"):
            with suppress(FileNotFoundError):
                replace(self.folder / file, (self.repository.git_dir / file).read_bytes())

    @contextmanager
    def _index_of(self, tree: str) -> Iterator[Path]:
        index = self.folder / f"{uuid4().hex}.index"
        try:
            self.run("read-tree", tree, index=index)
            yield index
        finally:
            index.unlink(missing_ok=True)


def fields(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def short_hash(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()[:12]


def replace(path: Path, content: bytes) -> None:
    """A kill leaves it either as it was, or whole."""
    draft = path.with_name(f".{uuid4().hex}")
    draft.write_bytes(content)
    draft.replace(path)
