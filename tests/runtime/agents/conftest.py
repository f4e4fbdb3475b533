import pytest
from real_teams import Team
from repositories import make_repository


@pytest.fixture
def team(tmp_path):
    with Team(make_repository(tmp_path / "project")) as team:
        yield team
