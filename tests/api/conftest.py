import pytest

from tests.api.client import Api
from tests.factories import DONE, create_workflow


@pytest.fixture
def workflow(run_commit_hooks):
    return create_workflow({}, {}, DONE)


@pytest.fixture
def workspace(workflow):
    return workflow.workspace


@pytest.fixture
def api(workspace):
    return Api.for_member(workspace, is_staff=True)
