import pytest

from tests.sandbox.sandbox_server import SandboxServer


@pytest.fixture(scope="session")
def sandbox_server(tmp_path_factory):
    with SandboxServer(tmp_path_factory.mktemp("sandbox")) as server:
        yield server
