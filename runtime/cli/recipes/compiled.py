"""Go and Rust. What `setup` downloads is only read afterwards."""

from .project import Project, Recipe


def go_recipe(project: Project) -> Recipe | None:
    if "go.mod" not in project.files:
        return None
    # Go cannot build without writing to its cache.
    setup = "go mod download && mkdir -p .gocache && echo '*' > .gocache/.gitignore"
    return Recipe("Go", "go", setup, 'GOCACHE="$PWD/.gocache" go test ./...')


def rust_recipe(project: Project) -> Recipe | None:
    if "Cargo.toml" not in project.files:
        return None
    manifest = project.toml("Cargo.toml")
    # Beside a package at the top, cargo would leave the other members out.
    members = " --workspace" if {"package", "workspace"} <= manifest.keys() else ""
    return Recipe("Rust", "cargo", "cargo fetch", f"cargo test --offline{members}")
