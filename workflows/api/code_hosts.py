"""Routes for code hosts. All are for staff only."""

from uuid import UUID

from kandev.core.api.routing import Routes
from kandev.core.pagination import OptionalPageQuery, Page
from workflows import permissions, services
from workflows.models import CodeHost
from workflows.permissions import Principal
from workflows.schemas import requests, responses
from workflows.schemas.requests import get_provided_fields

routes = Routes()


@routes.add("GET", "code-hosts", "list_code_hosts", items_key="code_hosts")
def list_code_hosts(principal: Principal, query: OptionalPageQuery) -> Page[responses.CodeHost]:
    """Staff only."""
    return query.serialize_page(permissions.filter_visible(principal, CodeHost), responses.serialize_code_host)


@routes.add("POST", "code-hosts", "create_code_host", status=201)
def create_code_host(principal: Principal, body: requests.NewCodeHost) -> responses.CodeHost:
    """Staff only. Without `token`, the server uses the sign-in that `gh` or `glab` has for the host."""
    return responses.serialize_code_host(vars(services.create_record(principal, CodeHost, get_provided_fields(body))))


@routes.add("GET", "code-hosts/{id}", "get_code_host")
def get_code_host(principal: Principal, id: UUID) -> responses.CodeHost:
    """Staff only."""
    return responses.serialize_code_host(vars(permissions.get_visible(principal, CodeHost, id)))


@routes.add("PATCH", "code-hosts/{id}", "update_code_host")
def update_code_host(principal: Principal, id: UUID, body: requests.CodeHostPatch) -> responses.CodeHost:
    """Staff only. An empty `token` or `webhook_secret` removes it. A `url` on another server needs `token` too."""
    return responses.serialize_code_host(vars(services.update_code_host(principal, id, get_provided_fields(body))))


@routes.add("DELETE", "code-hosts/{id}", "delete_code_host", status=204)
def delete_code_host(principal: Principal, id: UUID) -> None:
    """Staff only. No repository may use the code host."""
    services.delete_record(principal, CodeHost, id)
