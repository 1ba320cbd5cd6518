"""Views for the OpenAPI document and for Swagger UI, whose assets are served locally."""

from functools import cache
from typing import Any

from django.utils.decorators import method_decorator
from django.views.decorators.csp import csp_override
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.views import SpectacularSwaggerView
from rest_framework.request import Request
from rest_framework.response import Response

from kandev.core.api.routing import BaseApiView
from tasks.api.authentication import BearerAuthentication


class BearerScheme(OpenApiAuthenticationExtension):
    """Defining this subclass registers it with drf-spectacular."""

    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: object) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


@cache
def get_openapi_document() -> Any:
    return SchemaGenerator().get_schema(public=True)


class PublicView(BaseApiView):
    """Unauthenticated: a browser sends no token, and the schema reveals nothing that the source code does not."""

    authentication_classes = ()
    permission_classes = ()


class SchemaView(PublicView):
    def get(self, request: Request) -> Response:
        return Response(get_openapi_document())


@method_decorator(csp_override({}), name="get")  # Swagger UI uses inline scripts and styles.
class DocsView(PublicView, SpectacularSwaggerView):
    def get(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        response: Response = super().get(request)  # type: ignore[no-untyped-call]
        return response


VIEWS = {"schema": SchemaView.as_view(), "docs": DocsView.as_view()}
