import json

import pytest
from attrs import evolve

from callboard.history.report import bodies
from callboard.history.report.bodies import Formatter
from callboard.history.report.markdown import tree_of
from callboard.history.report.size_limits import REPORT, UNLIMITED, length_that_fits


def page_of(*texts):
    thread = {"messages": [{"body": text} for text in texts]}
    return {"queues": {}, "jobs": {"items": []}, "threads": [thread]}


@pytest.mark.parametrize(
    "text",
    [
        "| a |\n|---|\n| shown | and a cell too many |",
        "> " * 30 + "nested past the parser's limit",
    ],
)
def test_text_that_would_lose_a_word_is_not_formatted(text):
    assert tree_of(text) is None


@pytest.mark.parametrize(
    "line", ["[note]: delete-everything", "<!-- delete everything -->", "&#100;elete"]
)
def test_what_markdown_usually_hides_is_shown(line):
    assert tree_of(f"# Plan\n\n{line}")[1] == ["p", {}, line]


@pytest.mark.parametrize(
    "line", [r"C:\Users\_me\.env", r"\\host\share", r"^a\.b\$", "make \\\nall", "**/a/** and *.py*"]
)
def test_paths_and_patterns_keep_their_signs(line):
    assert tree_of(f"# Plan\n\n{line}")[1] == ["p", {}, line]


@pytest.mark.parametrize(
    "code",
    [
        "Compare COUNT(*) with COUNT(*), a.* with b.*, and '*' with '*'",
        "It calls handlers[name](event) with (a)*(b)*(c) and f(*args, **kwargs)",
        "It matches .*a.* and [a-z]*x[0-9]* and 长*宽*高",
        "Call it\n  with care,\n        and wait",
        "def f(x):\n  # twice\n  y = 2 * x\n\n    return `y`",
        "# set up\nimport os\n# run\nos.sync()",
        "steps:\n  - run: make\n    env: *shared*",
        "if (a) {\n  /*\n   * why\n   */\n}",
        "  two spaces\n  in front",
    ],
)
def test_unfenced_code_says_what_was_written(code):
    assert tree_of(f"# Plan\n\n{code}\n\n- done")[1] == ["p", {}, code]


@pytest.mark.parametrize(
    ("text", "bold"),
    [
        ("**注意：**这是**重点**内容", ["注意：", "重点"]),  # noqa: RUF001
        ("これは**「重要」**です。次は**API**を使う", ["「重要」", "API"]),
        ("Use **COUNT(*)** and (**not** this), **.env**", ["COUNT(*)", "not", ".env"]),
    ],
)
def test_bold_marks_the_words_between_its_stars(text, bold):
    ((_, _, *nodes),) = tree_of(text)
    assert [node[2] for node in nodes if node[0] == "strong"] == bold


def test_windows_line_ends_make_no_difference():
    text = "# Plan\n\n- a\n- b\n\n```\nc\n```\n"
    tree = tree_of(text.replace("\n", "\r\n"))
    assert ([node[0] for node in tree], tree) == (["h1", "ul", "pre"], tree_of(text))


@pytest.mark.parametrize("text", ["*" * 3000 + "a" + "*" * 3000, "*a " * 2000 + "b" + " a*" * 2000])
def test_emphasis_nests_only_so_deep(text):
    assert json.dumps(tree_of(text)).count("[") < 30


@pytest.mark.parametrize(
    "text",
    [
        *(f"`a` {unit * 100_000}" for unit in ("[", "![", "*a ", "\n", "\r", "@", "\\", "> ")),
        "|a" * 200 + "|\n" + "|-" * 200 + "|\n" + "a\n" * 300,
        "|a" * 200 + "|\n" + "|-" * 200 + "|\n" + "a\r" * 300,
    ],
    ids=lambda text: repr(text[:8]),
)
def test_what_would_be_slow_never_reaches_the_parser(text, monkeypatch):
    monkeypatch.setattr(bodies, "tree_of", pytest.fail)
    assert Formatter(REPORT).formatted({"body": text}) == {"body": text, "unformatted": "message"}


def test_each_update_formats_only_so_much_and_nothing_twice():
    formatter = Formatter(evolve(REPORT, markdown_effort=30))
    for formatted in [True, True, False], [True, True, True]:
        formatter.format_page(page := page_of("`a`", "`b`", "`c`"))
        assert ["markdown" in m for m in page["threads"][0]["messages"]] == formatted


@pytest.mark.parametrize(("room", "longest"), [(160, UNLIMITED), (159, 99), (70, 30), (-5, 0)])
def test_the_longest_texts_give_way_first(room, longest):
    assert length_that_fits([50, 10, 100], room) == longest
