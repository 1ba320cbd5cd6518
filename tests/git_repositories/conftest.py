import pytest

pytest.register_assert_rewrite("tests.git_repositories.driver", "tests.git_repositories.scenario")

from tests.git_repositories.driver import GitServer, Repository  # noqa: E402


@pytest.fixture(scope="session")
def git_server(tmp_path_factory):
    with GitServer(tmp_path_factory.mktemp("git-server"), KANDEV_MAX_AGENTS="32") as server:
        yield server


@pytest.fixture
def repository(git_server, tmp_path):
    return Repository(git_server, tmp_path)
