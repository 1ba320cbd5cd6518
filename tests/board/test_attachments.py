"""Images, resources, links and plans, from an agent's updates to the page and REST."""

from base64 import b64encode

import pytest

from tasks.lifecycle.dispatch import run_reports
from tasks.runner.acp.adapters.registry import get_adapter
from tasks.runner.acp.transcript import Transcript
from tests.api.client import Api
from tests.board.helpers import create_running_task
from tests.board.html_page import get_page

PIXELS = b64encode(b"\x89PNG\x00pixels").decode()
BLOCKS = [
    {"type": "image", "mimeType": "image/png", "data": PIXELS},
    {"type": "image", "mimeType": "image/svg+xml", "data": PIXELS},
    {"type": "resource", "resource": {"uri": "file:///notes.html", "mimeType": "text/html", "text": "<b>Notes</b>"}},
    {"type": "resource_link", "name": "The spec", "uri": "https://example.invalid/spec"},
    {"type": "resource_link", "name": "<i>Script</i>", "uri": "javascript:alert(1)"},
]


@pytest.fixture
def task(workflow):
    task, turn = create_running_task(workflow)
    transcript = Transcript(turn.claim, get_adapter(""))
    for block in BLOCKS:
        transcript.add_update({"sessionUpdate": "agent_message_chunk", "content": block})
    for status in ("pending", "completed"):
        transcript.add_update({"sessionUpdate": "plan", "entries": [{"content": "Read it", "status": status}]})
        run_reports.save_messages(task.id, turn.claim.run_id, transcript.pop_unsaved_messages())
    return task


def test_page_shows_each_block_and_only_a_raster_image_inline(client, task):
    urls = [f"/tasks/{task.id}/messages/{row.seq}/attachment" for row in task.messages.filter(role="attachment")]
    html, text = client.get(f"/tasks/{task.id}").text, get_page(client, f"/tasks/{task.id}").text
    assert [f'<img src="{url}"' in html for url in urls] == [True, False, False, False, False]
    assert 'href="https://example.invalid/spec"' in html and 'href="javascript' not in html
    assert "<i>Script</i>" in text and text.count("Read it") == 1 and "Read it Done" in text
    image, svg, notes, link = map(client.get, urls[:4])
    assert (image["Content-Type"], image.content) == ("image/png", b"\x89PNG\x00pixels")
    assert {svg["Content-Type"], notes["Content-Type"]} == {"application/octet-stream"}
    assert (notes["Content-Disposition"], notes.content) == ('attachment; filename="notes.html"', b"<b>Notes</b>")
    assert link.status_code == 404


def test_rest_returns_an_attachment_that_the_message_list_omits(workflow, task):
    api = Api.for_member(workflow.workspace)
    image = api("GET", f"/task-sessions/{task.sessions.get().id}/messages")["messages"][1]
    assert (image["data"]["is_stored"], "attachment" in image) == (True, False)
    assert api("GET", f"/messages/{image['id']}/attachment")["base64"] == PIXELS
