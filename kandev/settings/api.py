"""Settings of the REST API and its schema."""

from typing import Any

REST_FRAMEWORK: dict[str, Any] = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["tasks.api.authentication.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["kandev.core.api.renderers.JsonRenderer"],
    "DEFAULT_PARSER_CLASSES": [],  # Pydantic parses a body as it validates it.
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "kandev.core.api.renderers.JsonOnlyNegotiation",
    "DEFAULT_METADATA_CLASS": None,
    "DEFAULT_SCHEMA_CLASS": "kandev.core.api.openapi.RouteSchema",
    "EXCEPTION_HANDLER": "kandev.core.api.exception_handler.handle_exception",
}
SPECTACULAR_SETTINGS: dict[str, Any] = {
    "TITLE": "kandev-django",
    "DESCRIPTION": "Send `Authorization: Bearer TOKEN` with every request. `manage.py token` prints a token.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    # Importing that module registers the bearer scheme, which `check --deploy` and `spectacular` need.
    "DEFAULT_GENERATOR_CLASS": "tasks.api.openapi_views.SchemaGenerator",
    "POSTPROCESSING_HOOKS": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    # By default, Swagger UI sends the schema's URL to an external validator.
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
}
