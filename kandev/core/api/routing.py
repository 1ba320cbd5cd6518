"""A route is one typed function. Its signature defines both the request validation and the OpenAPI operation.

| Parameter | Value |
|---|---|
| `principal` | The authenticated caller |
| `id` | The UUID in the path |
| `query`, `headers`, `body` | That part of the request, validated by the pydantic model in the annotation |
| `form` | A multipart body, validated likewise |
| `content` | The raw request body |
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase, QueryDict
from django.http.multipartparser import MultiPartParserError
from django.urls import URLPattern, path
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from kandev.core.api.spooled_response import build_spooled_page_response
from kandev.core.errors import NotFound, TooLarge, ValidationFailed
from kandev.core.pagination import SpooledPage
from kandev.core.types import RequestModel, limit_json_values


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    operation_id: str  # Public: generated clients name their methods after it.
    function: Callable[..., Any]
    status: int = 200
    items_key: str = ""  # For a function that returns a `Page`: the response key that holds the items.
    request_media_types: tuple[str, ...] = ()  # For a function that takes `content`.
    response_media_types: tuple[str, ...] = ()  # For a function that returns an `HttpResponse`.
    max_body_bytes: int = 0  # 0 means DATA_UPLOAD_MAX_MEMORY_SIZE.
    is_duplicate: Callable[[Any], bool] | None = None  # If true of the result, nothing was created: the status is 200.
    filterset_path: str = ""  # The dotted path of a FilterSet that validates the remaining query parameters.

    @property
    def annotations(self) -> Mapping[str, Any]:
        return self.function.__annotations__

    def handle_request(self, request: Request, path_arguments: dict[str, Any]) -> HttpResponseBase:
        result = self.function(request.auth, **path_arguments, **self._parse_arguments(request))
        if self.response_media_types:
            return result  # type: ignore[no-any-return]
        status = 200 if self.is_duplicate and self.is_duplicate(result) else self.status
        if isinstance(result, SpooledPage):
            return build_spooled_page_response(result, self.items_key, status)
        return Response({self.items_key: result.items, "total": result.total} if self.items_key else result, status)

    def _parse_arguments(self, request: Request) -> dict[str, Any]:
        """An undeclared query or body is validated against the empty `RequestModel`, which rejects every field."""
        annotations, arguments = self.annotations, {}
        if "query" in annotations:
            arguments["query"] = annotations["query"].model_validate(flatten_query(request.query_params))
        elif request.META.get("QUERY_STRING"):
            RequestModel.model_validate(flatten_query(request.query_params))
        if "headers" in annotations:
            names = (field.alias for field in annotations["headers"].model_fields.values())
            headers = {name: request.headers[name] for name in names if name in request.headers}
            arguments["headers"] = annotations["headers"].model_validate(headers)
        if "form" in annotations:
            return arguments | {"form": annotations["form"].model_validate(read_multipart_form(request._request))}
        content = _read_body(request._request, self.max_body_bytes or settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
        if "content" in annotations:
            arguments["content"] = content
        elif "body" in annotations:
            body_json = limit_json_values(content) or b"{}"
            arguments["body"] = annotations["body"].model_validate_json(body_json, strict=True)
        elif content:
            RequestModel.model_validate_json(limit_json_values(content))
        return arguments


def _read_body(request: HttpRequest, max_bytes: int) -> bytes:
    if int(request.META.get("CONTENT_LENGTH") or 0) > max_bytes:
        raise TooLarge(f"The request body exceeds {max_bytes // 2**20} MiB. Split it into smaller requests.")
    return request.read()


def read_multipart_form(request: HttpRequest) -> dict[str, Any]:
    """The fields and the files. Each name may occur once."""
    if request.content_type != "multipart/form-data":
        raise ValidationFailed("Send the body as multipart/form-data.")
    try:
        fields: list[tuple[str, Any]] = [*request.POST.lists(), *request.FILES.lists()]
    except MultiPartParserError as error:
        raise ValidationFailed(f"The multipart body is malformed: {error}") from None
    if name := next((name for name, values in fields if len(values) > 1), None):
        raise ValidationFailed(f"{name}: send one in each request.", name)
    return {name: values[0] for name, values in fields}


def flatten_query(parameters: QueryDict) -> dict[str, str]:
    """Convert `a=1&a=2` to `a=1,2`, so that a repeated parameter is never silently dropped."""
    return {name: ",".join(values) for name, values in parameters.lists()}


class Routes(list[Route]):
    def add[Function: Callable[..., Any]](
        self, method: str, path: str, operation_id: str, **options: Any
    ) -> Callable[[Function], Function]:
        def register_route(function: Function) -> Function:
            self.append(Route(method, path, operation_id, function, **options))
            return function

        return register_route

    def build_urlpatterns(self) -> list[URLPattern]:
        routes_by_path: dict[str, dict[str, Route]] = {}
        for route in self:
            routes_by_path.setdefault(route.path, {})[route.method] = route
        return [
            path(route_path.replace("{id}", "<uuid:id>"), _build_view(routes))
            for route_path, routes in routes_by_path.items()
        ]


class BaseApiView(APIView):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        request._request.get_host()  # Raises DisallowedHost, which prevents DNS rebinding.
        super().initial(request, *args, **kwargs)

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        response = super().finalize_response(request, response, *args, **kwargs)
        if isinstance(response, Response):
            response.render()
        if response.status_code != 204 and not response.streaming:
            response["Content-Length"] = len(response.content)
        return response

    @property
    def default_response_headers(self) -> dict[str, str]:
        return {**super().default_response_headers, "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class RouteView(BaseApiView):
    routes: Mapping[str, Route]  # By HTTP method.

    def handle_request(self, request: Request, **path_arguments: Any) -> HttpResponseBase:
        method = request._request.method or ""
        return self.routes["GET" if method == "HEAD" else method].handle_request(request, path_arguments)

    def options(self, request: Any, *args: Any, **kwargs: Any) -> Response:
        return Response(status=204)


class NotFoundView(BaseApiView):
    schema = None

    def http_method_not_allowed(self, request: Any, *args: Any, **kwargs: Any) -> Response:
        raise NotFound("No route matches this path. Ids are UUIDs, and no path ends in a slash. See /api/v1/docs.")

    options = http_method_not_allowed


def _build_view(routes: Mapping[str, Route]) -> Any:
    handlers = {method.lower(): RouteView.handle_request for method in routes}
    view_class: type[RouteView] = type("View", (RouteView,), {"routes": routes, **handlers})
    return view_class.as_view()
