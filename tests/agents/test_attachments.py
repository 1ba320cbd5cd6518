"""A real agent passes an attached image to its model."""

from base64 import b64encode

import pytest

from tests.agents.driver import AGENT_PARAMS
from tests.attachments.helpers import build_image, upload_file


@pytest.mark.parametrize("agent", AGENT_PARAMS, indirect=True)
def test_the_models_request_carries_the_image_and_the_log(agent):
    image = build_image()
    uploads = [upload_file(agent.server, "screen.png", image), upload_file(agent.server, "a.log", b"quince failed")]
    task = agent.create_task(["say", "Seen."], attachments=uploads)
    agent.wait_for_reason(task, "signal")
    bodies = [str(request.body) for request in agent.model.requests if "quince failed" in str(request.body)]
    assert any(b64encode(image).decode() in body for body in bodies)
