import pytest

from mcp_gateway.registry import Mode
from tests.factories import UserFactory, WorkspaceFactory
from tests.mcp_gateway.clients import InProcessClient


@pytest.fixture
def workspace(run_commit_hooks):
    return WorkspaceFactory()


@pytest.fixture
def member(workspace):
    user = UserFactory()
    workspace.members.add(user, through_defaults={"role": "admin"})
    return user


@pytest.fixture
def external(member):
    return InProcessClient.as_user(member)


@pytest.fixture
def config(member):
    return InProcessClient.as_user(member, Mode.CONFIG)
