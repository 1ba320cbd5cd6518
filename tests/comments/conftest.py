import pytest

from tests.api.client import Api
from tests.factories import DONE, WORK, TaskFactory, create_workflow


@pytest.fixture
def workflow(run_commit_hooks):
    return create_workflow(WORK, {}, DONE)


@pytest.fixture
def task(workflow):
    return TaskFactory(workflow=workflow)


@pytest.fixture
def api(workflow):
    return Api.for_member(workflow.workspace, username="alice")
