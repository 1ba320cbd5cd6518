import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.api.client import Api
from tests.factories import DONE, WORK, create_workflow


class AttachmentApi(Api):
    def post_file(self, name, content, /, **fields):
        return self.client.post("/api/v1/attachments", {"file": SimpleUploadedFile(name, content), **fields})

    def upload_file(self, name="build.log", content=b"failed"):
        """Return an item of `attachments`."""
        response = self.post_file(name, content)
        assert response.status_code == 201, response.content
        return {"attachment_id": response.json()["attachment_id"]}

    def list_names(self, path):
        return [row["name"] for row in self("GET", path)["attachments"]]


@pytest.fixture
def workflow(run_commit_hooks):
    return create_workflow(WORK, DONE)


@pytest.fixture
def api(workflow):
    return AttachmentApi.for_member(workflow.workspace)


@pytest.fixture
def create_task(api, workflow):
    def create_with_attachments(*attachments, **fields):
        body = {"workflow_id": workflow.id, "title": "A task", "attachments": attachments, **fields}
        return api("POST", "/tasks", body)["id"]

    return create_with_attachments
