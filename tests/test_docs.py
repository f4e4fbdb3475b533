"""The examples in the README and docs/ run, and their links and source paths lead somewhere.

A page's `python` blocks run in order, as one program, in an empty folder. One fenced
`python notest` is skipped. Any block with `title="team.yaml"` is first written to that file.
A `text output` block is what the block before it prints. A `console run` block is one `callboard`
command and what it prints, in the same folder once the program has ended.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parent.parent
MANUAL = [ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [ROOT / "README.md", *MANUAL, ROOT / "scripts/bench/README.md"]


def blocks(page):
    return [token for token in MarkdownIt().parse(page.read_text("utf-8")) if token.type == "fence"]


def fenced(page, info):
    return [block.content for block in blocks(page) if block.info == info]


def runs(block):
    words = block.info.split()
    return words[:1] == ["python"] and "notest" not in words


def run_page(page, folder):
    """In a process of its own, so that an example's threads and logging stay out of the tests."""
    program = []
    for block in blocks(page):
        if title := re.search(r'title="([^"]+)"', block.info):
            program.append(f"_write({title[1]!r}, {block.content!r})")
        if runs(block):
            padded = "\n" * (block.map[0] + 1) + block.content  # tracebacks show the page's lines
            program.append(f"exec(compile({padded!r}, {str(page)!r}, 'exec'))")
    prelude = (
        "def _write(name, text):\n"
        "    from pathlib import Path\n"
        "    Path(name).parent.mkdir(parents=True, exist_ok=True)\n"
        "    Path(name).write_text(text, 'utf-8')\n"
    )
    return subprocess.run(
        [sys.executable, "-"],
        input=prelude + "\n".join(program),
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        timeout=100,
    )


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.integration
@pytest.mark.parametrize("page", [page for page in PAGES if any(map(runs, blocks(page)))], ids=name)
def test_examples_run(page, tmp_path):
    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stderr
    if promised := fenced(page, "text output"):
        assert result.stdout == "".join(promised)
    for block in fenced(page, "console run"):
        command, _, shown = block.removeprefix("$ ").partition("\n")
        printed = subprocess.check_output(
            [sys.executable, "-m", *shlex.split(command)], cwd=tmp_path, encoding="utf-8"
        )
        assert printed == shown


def inline(page):
    tokens = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    return [child for token in tokens for child in token.children or ()]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_name_files_and_headings_that_exist(page):
    links = [str(token.attrs.get("href", token.attrs.get("src", ""))) for token in inline(page)]
    assert [link for link in links if ":" not in link and not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_source_paths_exist(page):
    source_path = r"(?<![\w/.-])(?:actors|runtime|scripts|tests|topologies|docs|\.ci)/[\w/.*-]*"
    paths = [path.rstrip("./") for path in re.findall(source_path, page.read_text("utf-8"))]
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def test_the_reference_lists_every_event_that_is_logged():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "runtime").rglob("*.py"))
    logged = re.findall(r'(?:logger\.(?:info|warning|error)|self\._warn)\(\s*"(\w+)"', source)
    table = (ROOT / "docs/reference/api.md").read_text("utf-8").partition("| level | `event=` |")[2]
    assert set(re.findall(r"`(\w+)`", table.partition("\n\n")[0])) == set(logged)


def test_the_readme_lists_every_page():
    linked = {token.attrs.get("href") for token in inline(PAGES[0])}
    assert [page for page in map(name, MANUAL) if page not in linked] == []


def test_a_failing_example_is_reported_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        '```yaml title="a.yaml"\nsaved\n```\n'
        "```python\ntext = open('a.yaml').read()\n```\n"
        "```python notest\nraise SystemExit(0)\n```\n"
        "```python\nraise ValueError(text)\n```\n"
    )
    result = run_page(page, tmp_path)
    assert result.returncode == 1
    assert 'page.md", line 11' in result.stderr
    assert "ValueError: saved" in result.stderr


@pytest.mark.integration
def test_a_failed_job_becomes_a_test_that_the_fix_passes_with_no_model_call(tmp_path):
    page = ROOT / "docs/guides/testing.md"

    def python(*words):
        command = [sys.executable, "-B", "-m", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    assert run_page(page, tmp_path).returncode == 0

    failing = python("pytest", "test_pear.py")
    assert (failing.returncode, "1 failed" in failing.stdout) == (1, True), failing.stdout
    for line in fenced(page, "text failure")[0].splitlines():
        assert line in failing.stdout

    fix = "PRICES[message.body.lower()]"
    assert fix in page.read_text("utf-8")
    team = tmp_path / "team.py"
    team.write_text(team.read_text().replace("PRICES[message.body]", fix))
    passing = python("pytest", "test_pear.py")
    assert (passing.returncode, "1 passed" in passing.stdout) == (0, True), passing.stdout

    command, _, shown = fenced(page, "console differs")[0].removeprefix("$ ").partition("\n")
    differing = python(*shlex.split(command))
    assert (differing.returncode, differing.stdout[: len(shown)]) == (1, shown)
    assert (tmp_path / "bill.txt").read_text() == "one call\n"
