import pytest

from tests.landing.project import Project
from tests.landing.remote import Remote, RemoteProject


@pytest.fixture
def create_project(shared_server):
    return lambda files=None, **fields: Project(shared_server, files, **fields)


@pytest.fixture
def project(create_project):
    return create_project()


@pytest.fixture
def remote(tmp_path):
    return Remote(tmp_path)


@pytest.fixture
def remote_project(shared_server, remote, tmp_path):
    return RemoteProject(shared_server, remote, local_path=tmp_path / "checkout")
