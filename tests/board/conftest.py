import pytest

from tests.board.server_client import ServerClient
from tests.factories import DONE, WORK, UserFactory, create_workflow
from tests.landing.project import Project


@pytest.fixture
def workflow(run_commit_hooks):
    return create_workflow({"name": "Backlog"}, {"name": "Work", **WORK}, {"name": "Review"}, {"name": "Done", **DONE})


@pytest.fixture
def live_host(settings):
    """The fake runner renews its lease only when it is called, so on a slow machine that lease would expire."""
    settings.KANDEV_LEASE_SECONDS = 3600


@pytest.fixture
def user(workflow):
    member = UserFactory(username="member")
    workflow.workspace.members.add(member)
    return member


@pytest.fixture
def client(client, user):
    client.force_login(user)
    return client


@pytest.fixture(scope="session")
def server_client(shared_server):
    return ServerClient(shared_server)


@pytest.fixture
def project(shared_server):
    return Project(shared_server)
