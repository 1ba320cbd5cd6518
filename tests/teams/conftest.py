import pytest
from django.core.cache import cache

from tests.api.client import Api
from tests.factories import DONE, create_workflow


@pytest.fixture(autouse=True)
def clear_sign_in_failures():
    yield
    cache.clear()


@pytest.fixture
def workflow(run_commit_hooks):
    return create_workflow({}, DONE)


@pytest.fixture
def workspace(workflow):
    return workflow.workspace


@pytest.fixture
def admin_api(workspace):
    """A workspace admin who is not staff."""
    return Api.for_member(workspace, role="admin")
