"""Routes for a task's pull requests, and the webhook that code hosts call."""

from functools import partial
from typing import Any, Self
from uuid import UUID

from pydantic import model_validator
from rest_framework.request import Request
from rest_framework.response import Response

from kandev.core.api.routing import BaseApiView, Routes
from kandev.core.pagination import Page, PageQuery
from kandev.core.types import RequestModel, ShortText
from tasks import lifecycle, models, permissions
from tasks.api.actions import IdempotencyHeaders, run_action
from tasks.authentication import TaskPrincipal
from tasks.schemas import responses
from tasks.schemas.pull_requests import PullRequest, serialize_pull_request
from tasks.services import pull_requests
from tasks.services.pull_requests import NewPullRequest, PullRequestNumber, PullRequestPatch
from workflows.permissions import get_visible

routes = Routes()


class PullRequestOptions(NewPullRequest):
    number: PullRequestNumber | None = None
    repository_id: UUID | None = None

    @model_validator(mode="after")
    def _reject_mixed_fields(self) -> Self:
        if self.number and (names := self.model_fields_set & NewPullRequest.model_fields.keys()):
            raise ValueError(f"`number` links an existing pull request, so it takes no `{min(names)}`")
        if self.repository_id and not self.number:
            raise ValueError("`repository_id` needs a `number`. Without one, each repository with work gets its own")
        return self


class PullRequestMergeOptions(RequestModel):
    expected_revision: ShortText = ""


@routes.add("GET", "tasks/{id}/pull-requests", "list_pull_requests", items_key="pull_requests")
def list_pull_requests(principal: TaskPrincipal, id: UUID, query: PageQuery) -> Page[PullRequest]:
    return query.serialize_page(permissions.get_task(principal, id).pull_requests.all(), serialize_pull_request)


@routes.add("POST", "tasks/{id}/pull-requests", "create_pull_request", status=202)
def create_pull_request(
    principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: PullRequestOptions
) -> responses.Run:
    """Queues a push, and a pull request in each repository that has work. With `number`, links that one instead."""
    if body.number:
        run = pull_requests.link_pull_request(principal, id, body.number, body.repository_id, key=headers.key)
    else:
        run = pull_requests.open_pull_requests(principal, id, body, key=headers.key)
    return responses.serialize_run(vars(run))


@routes.add("POST", "tasks/{id}/pull-requests/merge", "merge_pull_requests", status=202)
def merge_pull_requests(
    principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: PullRequestMergeOptions
) -> responses.Run:
    """Queues the merge of the task's open pull requests at their current heads, or returns 409 with the reason."""
    merge = partial(lifecycle.merge_pull_requests, expected_revision=body.expected_revision)
    _, run = run_action(principal, id, "merge-pull-requests", headers.key, merge)
    return responses.serialize_run(vars(run))


@routes.add("GET", "pull-requests/{id}", "get_pull_request")
def get_pull_request(principal: TaskPrincipal, id: UUID) -> PullRequest:
    return serialize_pull_request(vars(get_visible(principal, models.PullRequest, id)))


@routes.add("PATCH", "pull-requests/{id}", "update_pull_request")
def update_pull_request(principal: TaskPrincipal, id: UUID, body: PullRequestPatch) -> PullRequest:
    return serialize_pull_request(vars(pull_requests.update_pull_request(principal, id, body)))


@routes.add("DELETE", "pull-requests/{id}", "unlink_pull_request", status=204)
def unlink_pull_request(principal: TaskPrincipal, id: UUID) -> None:
    """Removes it from its task. Nothing changes on the code host."""
    pull_requests.unlink_pull_request(principal, id)


class WebhookView(BaseApiView):
    """The signature of the body authenticates the caller, so this is not one of the routes that take a token."""

    schema = None
    authentication_classes = permission_classes = ()

    def post(self, request: Request, id: UUID, **_: Any) -> Response:
        pull_requests.receive_webhook(id, request.headers, request.body)
        return Response(status=204)
