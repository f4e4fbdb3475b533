"""Merges two commits with no worktree, and marks each conflict so that mending it needs no git.

A conflict in a text has the usual markers. Any other has a file beside it that says what happened,
and that the agent deletes. So whether a commit is fit to merge can be read from the commit alone.
"""

import re
from collections.abc import Iterator

from .objects import ABSENT, SUBMODULE, Change, Entry, Objects, fields, replace

NOTE = ".callboard-conflict"  # how the name of such a file ends
YOURS, THEIRS = "your-work", "the-job-branch"
_MARKER = "^(<{7,}|>{7,})( |\r?$)"
_ANY_MARKER = re.compile(_MARKER.encode(), re.MULTILINE)
_OWN_MARKER = re.compile(f"^(<{{7,}} {YOURS}|>{{7,}} {THEIRS})".encode(), re.MULTILINE)


def merged_tree(objects: Objects, yours: str, theirs: str) -> str:
    """Call it under the repository's lock."""
    for label, commit in ((YOURS, yours), (THEIRS, theirs)):  # markers show these names
        replace(objects.folder / "refs/heads" / label, f"{commit}\n".encode())
    options = ("-z", "--write-tree", "--allow-unrelated-histories")
    done = objects.run("merge-tree", *options, YOURS, THEIRS, statuses=(0, 1))
    rows = iter(fields(done.stdout))
    tree = next(rows)
    if not done.returncode:
        return tree
    sides: dict[str, dict[str, Entry]] = {}  # by path and stage: 2 is yours, and 3 theirs
    while row := next(rows):
        about, path = row.split("\t", 1)
        mode, id, stage = about.split()
        sides.setdefault(path, {})[stage] = Entry(mode, id)
    merged, added, notes = objects.entries(tree), {}, dict[str, list[str]]()
    for paths, kind, words in _conflicts(rows):
        path = next((each for each in paths if each in merged), "merge")
        own, other = (sides.get(path, {}).get(stage) for stage in "23")
        if own and other and own.mode == other.mode == SUBMODULE:
            if inner := _merged_submodule(objects.submodule(path), own.id, other.id):
                added[path] = Entry(SUBMODULE, inner)
                continue
        elif own and other and kind in ("CONFLICT (contents)", "CONFLICT (binary)"):
            if _OWN_MARKER.search(objects.read(merged[path].id)):
                continue
            added[f"{path}.theirs{NOTE}"] = other
            words = f"{path} is your version, and {path}.theirs{NOTE} is the branch's."
        notes.setdefault(path, []).append(words.strip())
    for path, lines in notes.items():
        text = "\n".join([*dict.fromkeys(lines), "Put that right, and delete this file.\n"])
        added[path + NOTE] = objects.write(text.encode(errors="replace"))
    return objects.tree_with(tree, added)


def marked_files(objects: Objects, base: str, commit: str) -> list[str]:
    """Those with a conflict that is not mended. Lines like markers that `base` has are none."""
    found = []
    for change in objects.changes(base, commit):
        if change.after.mode != ABSENT and change.path.endswith(NOTE):
            found.append(change.path)
        elif change.before.mode == change.after.mode == SUBMODULE:
            inner, commits = objects.submodule(change.path), (change.before.id, change.after.id)
            if inner and all(map(inner.has, commits)):
                found += [f"{change.path}/{path}" for path in marked_files(inner, *commits)]
    suspects = objects.changes(base, commit, "-M", f"-G{_MARKER}")
    return sorted({*found, *(each.path for each in suspects if _gained_markers(objects, each))})


def _gained_markers(objects: Objects, change: Change) -> bool:
    before, after = (
        b"" if entry.mode in (ABSENT, SUBMODULE) else objects.read(entry.id)
        for entry in (change.before, change.after)
    )
    marker = _OWN_MARKER if _ANY_MARKER.search(before) else _ANY_MARKER
    return len(marker.findall(after)) > len(marker.findall(before))


def _conflicts(rows: Iterator[str]) -> Iterator[tuple[list[str], str, str]]:
    for count in rows:
        if not count.isdigit():  # advice, after the last
            return
        paths = [next(rows) for _ in range(int(count))]
        kind, words = next(rows), next(rows)
        if kind.startswith("CONFLICT"):
            yield paths, kind, words


def _merged_submodule(objects: Objects | None, yours: str, theirs: str) -> str | None:
    if not (objects and objects.has(yours) and objects.has(theirs)):
        return None
    for later, earlier in ((yours, theirs), (theirs, yours)):
        if objects.contains(later, earlier):
            return later
    tree = merged_tree(objects, yours, theirs)
    return objects.keep(objects.commit(tree, [theirs, yours], "Merge two agents' work"))
