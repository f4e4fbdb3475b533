"""The changed files that would put a secret on a branch. Like markers, they are never merged."""

from collections.abc import Iterator

from callboard.core.base.hiding import Secrets

from .objects import ABSENT, SUBMODULE, Change, Objects

_LEAST_CHARACTERS = 8


def withheld_files(objects: Objects, base: str, commit: str, secrets: Secrets) -> dict[str, str]:
    """Why, by path. The words go on from the file's name."""
    changes = [each for each in objects.changes(base, commit) if each.after.mode != ABSENT]
    files, found = [each for each in changes if each.after.mode != SUBMODULE], {}
    if files:
        found = dict(_unfiltered(objects, base, files)) | dict(
            _with_secrets(objects, base, files, secrets)
        )
    for change in changes:
        if change.before.mode == change.after.mode == SUBMODULE:
            inner, before, after = objects.submodule(change.path), change.before.id, change.after.id
            if inner and inner.has(before) and inner.has(after):
                inside = withheld_files(inner, before, after, secrets)
                found |= {f"{change.path}/{path}": why for path, why in inside.items()}
    return found


def _unfiltered(objects: Objects, base: str, files: list[Change]) -> Iterator[tuple[str, str]]:
    """As in a checkout where git-crypt is locked."""
    for path, name in objects.filters_of(base, (each.path for each in files)).items():
        if name not in objects.filters:
            yield path, f"needs the git filter {name}, which the checkout has not set up"


def _with_secrets(
    objects: Objects, base: str, files: list[Change], secrets: Secrets
) -> Iterator[tuple[str, str]]:
    """A value that is already committed, as in a .env.example, is none."""
    if not secrets.longest:
        return
    for change, content in zip(files, objects.read_all([f.after.id for f in files]), strict=True):
        for text, name in secrets.found_in(content.decode(errors="replace")).items():
            is_telling = len(text) >= _LEAST_CHARACTERS and not text.startswith("-----")
            if is_telling and not objects.has_text(base, text):
                yield change.path, f"has the value of {name}, which is a secret"
                break
