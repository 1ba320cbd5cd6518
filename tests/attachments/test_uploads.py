"""Uploading, linking, serving and deleting attachments."""

from datetime import timedelta

import pytest
from django.utils import timezone

from tasks.attachments import storage
from tasks.lifecycle.maintenance.retention import prune_history
from tasks.lifecycle.store import attachments as attachment_store
from tasks.lifecycle.store import history
from tasks.models import Attachment, AttachmentChunk, Run, Task
from tests.attachments.conftest import AttachmentApi
from tests.attachments.helpers import build_image
from tests.board.html_page import HTMX_HEADERS

DOWNLOAD = "application/octet-stream"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>'


def test_only_a_valid_raster_image_is_served_inline_whatever_its_name(api, client):
    client.force_login(api.user)
    cases = [
        ("page.html", b"<script>alert(1)</script>", "text/plain", DOWNLOAD),
        ("drawing.svg", SVG, "text/plain", DOWNLOAD),
        ("drawing.png", SVG, "text/plain", DOWNLOAD),
        ("truncated.png", build_image()[:-20], DOWNLOAD, DOWNLOAD),
        ("report.pdf", b"%PDF-1.7", "application/pdf", DOWNLOAD),
        ("empty", b"", "text/plain", DOWNLOAD),
        ("chunks.bin", bytes(range(256)) * 2049, DOWNLOAD, DOWNLOAD),
        *((f"{kind}.html", build_image(image_format=kind), *[f"image/{kind}"] * 2) for kind in ("png", "jpeg", "webp")),
    ]
    for name, content, expected_mime_type, expected_content_type in cases:
        attachment = api.post_file(name, content).json()
        response = client.get(f"/attachments/{attachment['id']}/content")
        assert (attachment["mime_type"], response["Content-Type"]) == (expected_mime_type, expected_content_type), name
        assert response["Content-Disposition"].startswith("attachment") == (expected_content_type == DOWNLOAD)
        assert "sandbox" in response["Content-Security-Policy"] and response["X-Content-Type-Options"] == "nosniff"
        rest_response = api.send_request("GET", f"/attachments/{attachment['id']}/content")
        assert rest_response["Content-Type"] == DOWNLOAD
        assert response.getvalue() == rest_response.getvalue() == content


def test_an_odd_name_stays_text(api, client, create_task):
    client.force_login(api.user)
    expected_names = {
        '<img src=x onerror="a()">&amp;.log': '<img src=x onerror="a()">&amp;.log',
        "../é $(id).txt": "../é $(id).txt",
        "a\r\nSet-Cookie: b\u202e": "a\ufffd\ufffdSet-Cookie: b\ufffd",
        "x" * 300 + ".log": "x" * 195 + "….log",
    }
    uploads = [api.post_file("upload", b"text", name=name).json() for name in expected_names]
    task = create_task(*({"attachment_id": upload["id"]} for upload in uploads))

    assert api.list_names(f"/tasks/{task}/attachments") == list(expected_names.values())
    assert all(client.get(f"/attachments/{upload['id']}/content").getvalue() == b"text" for upload in uploads)
    for path in ("", "/edit"):
        html = client.get(f"/tasks/{task}{path}").text
        assert "&lt;img src=x" in html and "<img src=x" not in html


def test_a_malformed_upload_is_refused(api):
    responses = [
        api.send_request("POST", "/attachments", {"file": "text"}),
        api.client.post("/api/v1/attachments", {"file": "text"}),
        api.client.post("/api/v1/attachments", {"name": "a"}),
        api.client.generic("POST", "/api/v1/attachments", b"--", "multipart/form-data"),
        api.post_file("a", b"a", unknown="b"),
        api.post_file("a", b"a", name=["a", "b"]),
    ]
    assert [response.status_code for response in responses] == [400] * 6
    assert not Attachment.objects.exists()


def test_an_upload_is_private_until_it_is_attached_and_is_attached_once(api, workflow, create_task):
    colleague, outsider = AttachmentApi.for_member(workflow.workspace), AttachmentApi.for_member()
    upload = api.upload_file()
    path, body = f"/attachments/{upload['attachment_id']}", {"workflow_id": workflow.id, "title": "B"}
    colleague.assert_error(404, "GET", path)
    colleague.assert_error(400, "POST", "/tasks", {**body, "attachments": [upload]})

    task = create_task(upload, external_id="once")

    assert create_task(upload, external_id="once") == colleague("GET", path)["task_id"] == task
    outsider.assert_error(404, "GET", f"{path}/content")
    api.assert_error(400, "POST", "/tasks", {**body, "attachments": [upload]})
    api.assert_error(409, "DELETE", path)
    assert Task.objects.count() == 1


def test_a_repeated_message_keeps_its_attachment_and_a_refused_one_is_not_queued(api, create_task):
    task, upload = create_task(), api.upload_file()
    path, body = f"/tasks/{task}/messages", {"content": "Look.", "attachments": [upload]}
    run = api("POST", path, body, idempotency_key="1")
    assert api("POST", path, body, idempotency_key="1")["id"] == run["id"]
    api.assert_error(400, "POST", path, body)
    assert Run.objects.filter(cause="message").get().number == Attachment.objects.get().run_number


def test_each_limit_refuses_the_request_whole(api, create_task, monkeypatch):
    path, uploads = f"/tasks/{create_task()}/messages", [api.upload_file(content=b"123") for _ in range(11)]
    api.assert_error(400, "POST", path, {"content": "Look.", "attachments": uploads})
    monkeypatch.setattr(attachment_store, "MAX_ATTACHMENT_BYTES", 8)
    api.assert_error(413, "POST", path, {"content": "Look.", "attachments": uploads[:3]})
    monkeypatch.setattr(attachment_store, "MAX_TASK_COUNT", 1)
    api.assert_error(409, "POST", path, {"content": "Look.", "attachments": uploads[:2]})
    assert len(api.list_names("/attachments")) == 11

    monkeypatch.setattr(storage, "MAX_UNUSED_BYTES", 35)
    assert api.post_file("a", b"123").status_code == 409
    api("DELETE", f"/attachments/{uploads[0]['attachment_id']}")
    assert api.post_file("a", b"123").status_code == 201


def test_a_patch_replaces_the_descriptions_attachments_and_the_form_merges_them(api, client, create_task):
    client.force_login(api.user)
    first, second, third, fourth = (api.upload_file(name) for name in "abcd")
    task = create_task(first, second)
    api("PATCH", f"/tasks/{task}", {"attachments": [second, third]})
    assert api.list_names(f"/tasks/{task}/attachments") == ["b", "c"]
    data = {"removed_attachment_id": second["attachment_id"], **fourth}
    assert client.post(f"/tasks/{task}/edit", data, headers=HTMX_HEADERS).status_code == 200
    assert api.list_names(f"/tasks/{task}/attachments") == ["c", "d"]
    assert AttachmentChunk.objects.count() == 2


@pytest.mark.parametrize("max_row_count", [1000, 1])
def test_deleting_a_task_deletes_the_content_of_its_subtree(api, create_task, monkeypatch, max_row_count):
    monkeypatch.setattr(history, "MAX_ROW_COUNT", max_row_count)
    task = create_task(api.upload_file())
    create_task(api.upload_file(), api.upload_file(), parent_id=task)
    api("DELETE", f"/tasks/{task}?cascade=true")
    assert not (Task.objects.exists() or Attachment.objects.exists() or AttachmentChunk.objects.exists())


def test_pruning_deletes_expired_uploads_and_the_files_of_old_conversations(api, create_task):
    task = create_task(api.upload_file("description"))
    api("POST", f"/tasks/{task}/messages", {"content": "Look.", "attachments": [api.upload_file("message")]})
    api.upload_file("expired")
    Attachment.objects.update(created_at=timezone.now() - timedelta(hours=25))
    api.upload_file("recent")
    storage.prune_unused_uploads()
    prune_history(timezone.now())
    assert {row.name for row in Attachment.objects.all()} == {"description", "message", "recent"}
    api("PATCH", f"/tasks/{task}", {"state": "COMPLETED"})
    prune_history(timezone.now())
    assert {row.name for row in Attachment.objects.all()} == {"description", "recent"}
