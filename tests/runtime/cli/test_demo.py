import json

import pytest

from callboard.cli import main


@pytest.fixture
def demo(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*args):
        with pytest.raises(SystemExit) as end:
            main(["demo", *args])
        out, err = capsys.readouterr()
        assert (end.value.code, err, list(tmp_path.iterdir())) == (0, "", [])
        return out

    return call


def test_the_demo_fits_a_screen_from_any_folder(demo):
    out = demo()
    assert "16 turns as a mesh, 7 as a star" in out
    assert "one hop away: pay" in out
    assert len(out.splitlines()) <= 30
    assert max(map(len, out.splitlines())) <= 100


def test_the_news_that_matters_reaches_the_same_agents_under_both_shapes(demo):
    report = json.loads(demo("--json"))
    assert (report["ok"], report["turns"]) == (True, {"mesh": 16, "star": 7})
    assert [row["body"] for row in report["messages"] if not row["differs"]] == ["schema is frozen"]
