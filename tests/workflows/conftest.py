import pytest

from tests.factories import WorkspaceFactory


@pytest.fixture
def workspace(db):
    return WorkspaceFactory()
