import contextlib

import pytest

from tasks.integrations.code_hosts import CodeHostKind, create_code_host
from tasks.integrations.code_hosts import gitea as gitea_client
from tests.code_hosts.gitea_project import GiteaProject
from tests.code_hosts.gitea_server import gitea  # noqa: F401
from tests.code_hosts.github_mock import GitHubProject
from tests.code_hosts.gitlab_mock import GitLabProject


@pytest.fixture(params=[kind.value for kind in CodeHostKind])
def project(request, monkeypatch):
    if request.param == "gitea":
        monkeypatch.setattr(gitea_client, "CONFLICT_CONFIRMATION_SECONDS", 0)
        yield GiteaProject(request.getfixturevalue("gitea"))
    else:
        with {"github": GitHubProject, "gitlab": GitLabProject}[request.param]() as mock_project:
            yield mock_project


@pytest.fixture
def connect(project):
    with contextlib.ExitStack() as stack:
        yield lambda token: stack.enter_context(create_code_host(project.kind, project.url, token))


@pytest.fixture
def host(project, connect):
    return connect(project.bot.token)
