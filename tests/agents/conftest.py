import pytest

from tests.agents import agent_settings
from tests.agents.driver import AgentDriver
from tests.agents.mock_model import MockModel
from tests.support.server import Server
from workflows.agent_presets import PRESETS


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: the Claude cases that `run.sh --quick` runs")


@pytest.fixture(scope="session")
def model():
    with MockModel() as mock_model:
        yield mock_model


@pytest.fixture(scope="session")
def agent_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("agents")
    with Server(directory, KANDEV_MAX_AGENTS="1", **agent_settings.build_server_environment(directory)) as server:
        yield server


@pytest.fixture(params=PRESETS)
def agent(request, agent_server, model):
    with AgentDriver(request.param, agent_server, model) as driver:
        yield driver


@pytest.fixture
def claude(agent_server, model):
    with AgentDriver("claude", agent_server, model) as driver:
        yield driver
