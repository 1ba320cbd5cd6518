from django.http import HttpRequest, HttpResponse
from django.urls import path, re_path
from django.views.decorators.csrf import csrf_exempt

from kandev.core.api.routing import NotFoundView, Routes
from tasks.api import (
    attachments,
    attempts,
    comments,
    documents,
    events,
    files,
    history,
    previews,
    pull_requests,
    questions,
    task_lists,
    tasks,
)
from workflows.api import code_hosts, members, workflows, workspaces
lazy from tasks.api import openapi_views

ROUTES = Routes(
    route
    for module in (
        tasks,
        task_lists,
        questions,
        history,
        documents,
        files,
        comments,
        attachments,
        previews,
        pull_requests,
        attempts,
        events,
        workflows,
        workspaces,
        code_hosts,
        members,
    )
    for route in module.routes
)


@csrf_exempt
def _dispatch_openapi_view(request: HttpRequest, view_name: str) -> HttpResponse:
    """Defers the import of drf-spectacular, which is slow, to the first request for the schema."""
    response: HttpResponse = openapi_views.VIEWS[view_name](request)
    return response


urlpatterns = [
    *ROUTES.build_urlpatterns(),
    path("code-hosts/<uuid:id>/webhook", pull_requests.WebhookView.as_view()),
    path("openapi.json", _dispatch_openapi_view, {"view_name": "schema"}, name="schema"),
    path("docs", _dispatch_openapi_view, {"view_name": "docs"}, name="api-docs"),
    re_path("", NotFoundView.as_view()),
]
