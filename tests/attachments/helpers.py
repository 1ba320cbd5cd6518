"""Images and uploads for the tests of attachments."""

import json
from io import BytesIO

from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart
from PIL import Image

from tests.support.server import wait_until


def build_image(size=(40, 30), image_format="PNG", color="tomato"):
    Image.new("RGB", size, color).save(file := BytesIO(), image_format)
    return file.getvalue()


def encode_upload(name, content):
    return encode_multipart(BOUNDARY, {"file": SimpleUploadedFile(name, content)})


def upload_file(server, name, content):
    """Return an item of `attachments`."""
    headers = {"Content-Type": MULTIPART_CONTENT}
    status, attachment = server.request("POST", "/api/v1/attachments", encode_upload(name, content), headers)
    assert status == 201, attachment
    return {"attachment_id": attachment["id"]}


def download_files(server, task):
    """The content of each attachment of `task`, by name."""
    attachments = server.list_history(task, "attachments")
    return {row["name"]: server.call_api("GET", f"/attachments/{row['id']}/content") for row in attachments}


def wait_for_echoes(server, task, count):
    """The blocks that the scripted agent has echoed, one list per turn."""
    wait_until(lambda: len(server.list_messages(task, "agent")) >= count, 60, lambda: server.format_task_history(task))
    return [json.loads(text) for text in server.list_messages(task, "agent")]
