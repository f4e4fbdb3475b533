import textwrap

import pytest

from callboard.testing import run_scenario


@pytest.fixture
def play(tmp_path):
    def run(text, *args, **options):
        path = tmp_path / "scenario.yaml"
        path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        return run_scenario(path, *args, **options)

    return run


@pytest.fixture
def passes(play):
    def run(text):
        result = play(text)
        assert [str(failure) for failure in result.failures] == []
        assert result.checked
        return result

    return run
