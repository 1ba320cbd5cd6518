"""Which attachments each turn gets, and in what form."""

import pytest

from tasks.attachments.delivery import deliver_files
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.models import Run
from tasks.runner.acp.prompt_blocks import MAX_MEDIA_BYTES, build_attachment_blocks
from tests.attachments.helpers import build_image
from tests.support.fake_runner import claim_next_turn


@pytest.fixture
def list_deliveries(tmp_path):
    def list_for_turn(turn):
        """By name: whether it may be a block."""
        assert turn.claim.may_have_attachments
        return {item.attachment.name: item.is_inline for item in deliver_files(turn.claim.run_id, tmp_path)}

    return list_for_turn


def send_file(api, task, name):
    api("POST", f"/tasks/{task}/messages", {"content": "Look.", "attachments": [api.upload_file(name)]})


def test_a_turn_gets_its_own_files_also_as_a_retry_and_a_new_conversation_gets_all(api, create_task, list_deliveries):
    task = create_task(api.upload_file("task"))
    turn = claim_next_turn()
    send_file(api, task, "first")
    send_file(api, task, "second")
    assert list_deliveries(turn) == {"task": True}
    turn.end()
    turn = claim_next_turn()
    assert list_deliveries(turn) == {"first": True}
    turn.end(RunOutcome.FAILED, error="A timeout.", was_prompt_sent=True, keeps_conversation=True)
    Run.objects.update(not_before=Run.objects.earliest("created_at").created_at)
    turn = claim_next_turn()
    assert list_deliveries(turn) == {"first": True}
    turn.end()
    Run.objects.get(id=turn.claim.run_id).task.sessions.update(acp_session_id="")
    assert list_deliveries(claim_next_turn()) == {"task": True, "first": False, "second": True}


def test_a_parked_messages_file_goes_with_the_next_message(api, create_task, list_deliveries):
    task = create_task()
    turn = claim_next_turn()
    send_file(api, task, "parked")
    api("POST", f"/tasks/{task}/cancel")
    turn.end(RunOutcome.LOST, was_prompt_sent=True)
    assert Run.objects.get(cause="message").status == "parked"
    send_file(api, task, "next")
    assert list_deliveries(claim_next_turn()) == {"parked": True, "next": True}


def test_a_subtask_gets_its_ancestors_files_even_later_ones_and_not_its_siblings(api, create_task, list_deliveries):
    root = create_task(start_agent=False)
    parent = create_task(parent_id=root, start_agent=False)
    child = create_task(parent_id=parent)
    turn = claim_next_turn()
    assert not turn.claim.may_have_attachments
    turn.end()
    api("PATCH", f"/tasks/{root}", {"attachments": [api.upload_file("root")]})
    create_task(api.upload_file("sibling"), parent_id=parent, start_agent=False)
    api("POST", f"/tasks/{child}/messages", {"content": "Continue."})
    assert list_deliveries(claim_next_turn()) == {"root": False}
    adopted_task = create_task()
    api("PATCH", f"/tasks/{adopted_task}", {"parent_id": parent})
    assert list_deliveries(claim_next_turn()) == {"root": False}


def test_only_content_that_the_agent_and_the_model_apis_accept_is_a_block(api, create_task, tmp_path):
    contents = {
        "small.png": build_image(),
        "small.log": b"failed",
        "wide.png": build_image((8001, 1)),
        "large.png": build_image() + bytes(MAX_MEDIA_BYTES),
        "corrupt.png": build_image()[:-20],
        "animation.gif": build_image(image_format="GIF"),
        "large.log": b"line\n" * 20_000,
        "note.wav": b"RIFF\0\0\0\0WAVE",
        "$(id) `x`.bin": b"\0",
    }
    create_task(*(api.upload_file(name, content) for name, content in contents.items()))
    run_id = claim_next_turn().claim.run_id
    deliveries = deliver_files(run_id, tmp_path)
    for capabilities, expected_types in (
        ({}, []),
        ({"image": True}, ["image"]),
        ({"image": True, "audio": True, "embeddedContext": True}, ["image", "resource", "audio"]),
    ):
        listing, *blocks = build_attachment_blocks(deliveries, capabilities)
        assert [block["type"] for block in blocks] == expected_types
        assert all(f"- {item.path} (" in listing["text"] for item in deliveries)
    _, quoted_block = build_attachment_blocks(deliveries, {"embeddedContext": True}, quotes_text=True)
    assert quoted_block == {"type": "text", "text": f"{deliveries[1].path}:\n> failed"}
    assert deliveries[-1].path.name.endswith("-_id_x_.bin") and "\n> $(id) `x`.bin" in listing["text"]

    deliveries[1].path.write_text("edited")
    assert {item.attachment.name: item.path.read_bytes() for item in deliver_files(run_id, tmp_path)} == contents
