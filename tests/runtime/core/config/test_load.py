import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from callboard.actors.errors import ConfigError
from callboard.core.config.load import Field, load, load_value
from callboard.core.config.syntax_tree import MAX_BYTES, MAX_DEPTH


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, reader=Field.json, name="f.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(name, reader, kind="file")

    return read


@pytest.fixture
def error(read):
    def error(*args, **options):
        with pytest.raises(ConfigError) as caught:
            read(*args, **options)
        return str(caught.value)

    return error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encoding_and_line_ends_change_neither_values_nor_line_numbers(
    read, error, encoding, newline
):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    assert read(saved("a: é🎭\nb: [1]\n")) == {"a": "é🎭", "b": [1]}
    assert error(saved("a: 🎭\nb: #team\n")).startswith("f.yaml:2: b: an unquoted #team")
    assert error(saved('{\n"a": 1,\n"a": 2}'), name="f.json").startswith("f.json:3: a: repeated")


def test_every_problem_comes_at_once_in_line_order(error):
    def reader(node):
        fields = node.fields("size", "open", required=("lead",))
        return fields["open"].flag(), fields["size"].integer()

    assert error("size: many\nopne: true\nopen: maybe\nsize: 2\n", reader).splitlines() == [
        "f.yaml:1: 'lead' is missing: add it",
        "f.yaml:1: size: expected a whole number, 0 or more, in digits alone, found 'many'",
        "f.yaml:2: opne: unknown key: did you mean 'open'?",
        "f.yaml:3: open: expected true or false, found 'maybe'",
        "f.yaml:4: size: repeated key (first on line 1): keep one, or merge the two",
    ]


def test_the_reader_decides_what_a_scalar_is(read):
    assert read("[no, on, 007, 1.10, 12:30]", Field.names) == ("no", "on", "007", "1.10", "12:30")
    assert read("no", Field.flag) is False
    assert read("010", Field.integer) == 10
    assert read("1e5", Field.integer) == read("100_000", Field.integer) == 100_000
    assert read("solo", Field.names) == ("solo",)


def test_json_subtrees_keep_text_as_text(read):
    got = read("{on: no, null: ~, 1: 007, d: 2024-01-02, n: -1.5e2, t: True, q: '3', s: !!str 4}")
    assert got == {
        "on": "no",
        "null": None,
        "1": "007",
        "d": "2024-01-02",
        "n": -150.0,
        "t": True,
        "q": "3",
        "s": "4",
    }


def test_own_keys_beat_merged_ones_and_the_first_merge_wins(read):
    got = read("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}")
    assert got["c"] == {"x": 3, "y": 1, "z": 2}


def test_document_markers_around_one_document_are_fine(read):
    assert read("---\na: 1\n---\n") == {"a": 1}


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("a: 1\nto: #backend\n", 2, 'write "#backend"'),
        ("to:\n  - a\n  - #backend\n", 3, 'write "#backend"'),
        ("to: [a, #backend]\nb: 1\n", 1, "unquoted # starts a comment"),
        ("- {to: #backend, body: hi}\n- b\n", 1, "unquoted # starts a comment"),
        ("body: fix issue #12 today\n", 1, "YAML drops #12"),
        ("a:\n\tb: 1\n", 2, "not tabs"),
        ("a:\n\xa0\xa0b: 1\n", 2, "non-breaking"),
        ("a: \u201c#backend\u201d\n", 1, "curly quotes"),
        ("a: 1\nb: note: this\n", 2, "has a colon"),
        ('a: "\\d+"\n', 1, "single quotes"),
        ("a: 1\n---\nb: 2\n", 3, "second YAML document"),
        ("a: !!python/object:os.system x\n", 1, "not supported"),
        ("a: &a [*a]\n", 1, "no finished &a"),
        ("```yaml\na: 1\n```\n", 1, "Markdown fence"),
        ("a: .nan\n", 1, "no NaN"),
        ("? [a]\n: 1\n", 1, "expected a name, found a list"),
        ("a: 1\nb: caf\xe9\n".encode("cp1252"), 2, "UTF-8"),
    ],
)
def test_a_slip_is_named_with_its_line(error, content, line, cause):
    message = error(content)
    assert message.startswith(f"f.yaml:{line}: ")
    assert cause in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"a": 1,}', "trailing commas"), ("[NaN]", "no NaN"), ('["\\ud83c"]', "surrogate")],
)
def test_bad_json_names_its_cause(error, content, cause):
    assert cause in error(content, name="f.json")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@settings(
    derandomize=True, max_examples=60, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(JSON, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_any_json_file_loads_as_json_would_load_it(tmp_path_factory, value, indent, escaped):
    path = tmp_path_factory.getbasetemp() / "any.json"
    value = [value, "🎭"]
    path.write_bytes(json.dumps(value, indent=indent, ensure_ascii=escaped).encode())
    assert load(path, Field.json, kind="file") == value
    assert load_value(value, Field.json, kind="value") == value


@pytest.mark.parametrize("name", ["f.yaml", "f.json"])
def test_nesting_is_limited(read, error, name):
    assert read("[" * MAX_DEPTH + "]" * MAX_DEPTH, name=name)
    for depth in (MAX_DEPTH + 1, 200_000):
        assert "levels deep" in error("[" * depth + "]" * depth, name=name)


def test_nesting_through_aliases_counts(error):
    chain = "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(MAX_DEPTH))
    assert "levels deep" in error("a0: &a0 []\n" + chain)


def test_a_mapping_that_holds_itself_is_refused():
    loop = {}
    loop["a"] = loop
    with pytest.raises(ConfigError, match="levels deep"):
        load(loop, Field.json, kind="config")


def test_alias_expansion_is_limited_in_values_and_in_text(error):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    assert "each YAML alias in full" in error("a0: &a0 x\n" + levels)
    assert "aliases expand past" in error(f"a0: &a0 {'x' * 100_000}\n" + levels)


def test_size_is_limited(error):
    assert "larger than 32 MiB" in error(b" " * (MAX_BYTES + 1))


def test_a_flood_of_problems_is_cut_short(error):
    lines = error("- .nan\n" * 150).splitlines()
    assert lines[100:] == ["f.yaml: and 50 more problems"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("missing.yaml", "cannot read"), (".", "cannot read"), (7, "not int"), ("a: 1\n", "is text")],
)
def test_a_source_that_is_no_file_says_so(source, cause):
    with pytest.raises(ConfigError, match=cause):
        load(source, Field.json, kind="config")
