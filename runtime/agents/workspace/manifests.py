"""The files that decide what `setup` installs."""

from fnmatch import fnmatch
from pathlib import PurePosixPath

_NAMES = (
    *("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "*requirements*.in"),
    *("constraints*.txt", "Pipfile", "uv.toml", "pylock*.toml", "environment.y*ml", "pixi.toml"),
    *("package.json", "package-lock.json", "npm-shrinkwrap.json", "pnpm-*.yaml", "bun.lockb"),
    *("deno.json", "go.mod", "go.sum", "go.work", "Cargo.toml", "rust-toolchain*", "Gemfile"),
    *("*.gemspec", "composer.json", "pom.xml", "*.gradle", "*.gradle.kts", "mix.exs", "*.csproj"),
    *("pubspec.yaml", "Package.swift", "Package.resolved", ".python-version", "*.lock"),
)


def is_manifest(path: str, setup: str) -> bool:
    """So is a script that the command names."""
    file = PurePosixPath(path)
    is_listed = file.parent.name == "requirements" or any(fnmatch(file.name, n) for n in _NAMES)
    return is_listed or path in (word.removeprefix("./") for word in setup.split())
