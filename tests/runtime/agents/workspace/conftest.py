import pytest
from repositories import make_repository


@pytest.fixture
def repo(tmp_path):
    return make_repository(tmp_path / "my project")
