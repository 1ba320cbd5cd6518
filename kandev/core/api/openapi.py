"""Generates the OpenAPI schema from the routes' signatures."""

from functools import cache
from typing import Any, get_args

import django_filters
from django.utils.module_loading import import_string
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ResolvedComponent
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from kandev.core.api.exception_handler import Error
from kandev.core.api.routing import Route

type Schema = dict[str, Any]
JSON_MEDIA_TYPE = "application/json"
# Maps a class name to its published component name, where the two differ.
COMPONENT_NAMES = {"WaitReason": "Waiting", "UsageTotals": "Spent"}
SUCCESS_DESCRIPTION = "Success."
ERROR_DESCRIPTIONS = {
    400: "The request is invalid. `fields` maps each invalid field to its error.",
    401: "The token is missing or revoked.",
    403: "The caller lacks permission.",
    404: "The resource does not exist, or is outside the caller's workspaces.",
    409: "The resource's current state does not allow the operation.",
    413: "The request body is too large.",
}
INAPPLICABLE_STATUSES = {"GET": (403, 413), "DELETE": (413,)}


class _SchemaGenerator(GenerateJsonSchema):
    """Applies `COMPONENT_NAMES`, and omits defaults and field titles."""

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(COMPONENT_NAMES.get(name, name))

    def default_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])  # A PATCH does not reset an omitted field to its default.

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class RouteSchema(AutoSchema):
    @property
    def route(self) -> Route:
        route: Route = self.view.routes[self.method]  # type: ignore[attr-defined]
        return route

    def get_operation_id(self) -> str:
        return self.route.operation_id

    def get_summary(self) -> str:
        return self.route.operation_id.removesuffix("_by_put").replace("_", " ").capitalize()

    def get_description(self) -> str:  # type: ignore[override]
        return "\n".join(line.strip() for line in (self.route.function.__doc__ or "").splitlines())

    def get_override_parameters(self) -> list[Any]:
        parameters = []
        for argument_name, location in (("query", OpenApiParameter.QUERY), ("headers", OpenApiParameter.HEADER)):
            if model := self.route.annotations.get(argument_name):
                for name, schema in model.model_json_schema(schema_generator=_SchemaGenerator)["properties"].items():
                    parameters.append(_build_parameter(name, schema.get("anyOf", [schema])[0], location))
        if self.route.filterset_path:
            for name, field_filter in import_string(self.route.filterset_path).base_filters.items():
                description = field_filter.extra.get("help_text", "")
                parameters.append(_build_parameter(name, _build_filter_schema(field_filter), description=description))
        return parameters

    def _get_request_body(self, direction: str = "request") -> Schema | None:
        if media_types := self.route.request_media_types:
            content = {media_type: {"schema": _build_raw_schema(media_type)} for media_type in media_types}
            return {"required": True, "content": content}
        if model := self.route.annotations.get("form"):
            schema = self._register_component(model, "validation")
            return {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
        if model := self.route.annotations.get("body"):
            is_required = any(field.is_required() for field in model.model_fields.values())
            schema = self._register_component(model, "validation")
            return {"required": is_required, "content": {JSON_MEDIA_TYPE: {"schema": schema}}}
        return None

    def get_response_serializers(self) -> Any:
        route, error_schema = self.route, self._register_component(Error)
        responses: dict[Any, Any] = {
            status: OpenApiResponse(error_schema, description)
            for status, description in ERROR_DESCRIPTIONS.items()
            if status not in INAPPLICABLE_STATUSES.get(self.method, ())
        }
        for media_type in route.response_media_types:
            responses[200, media_type] = OpenApiResponse(_build_raw_schema(media_type), SUCCESS_DESCRIPTION)
        if not route.response_media_types:
            result_schema = self._build_result_schema()
            responses[route.status] = OpenApiResponse(result_schema, SUCCESS_DESCRIPTION)
            if route.is_duplicate:
                responses[200] = OpenApiResponse(result_schema, "A duplicate request. Nothing was created.")
        return responses

    def _build_result_schema(self) -> Schema | None:
        if (result_type := self.route.annotations["return"]) is None:
            return None
        if not self.route.items_key:
            return self._register_component(result_type)
        items_schema = {"type": "array", "items": self._register_component(get_args(result_type)[0])}
        properties = {self.route.items_key: items_schema, "total": {"type": "integer"}}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def _register_component(self, python_type: Any, mode: JsonSchemaMode = "serialization") -> Schema:
        """Register `python_type` and the types nested in it as components, and return a `$ref` to it."""
        schema = _build_list_schema(python_type, mode)
        for name, definition in schema["$defs"].items():
            if "title" in definition:
                definition["title"] = name
            if mode == "serialization" and "properties" in definition:
                definition["additionalProperties"] = False
            self.registry.register_on_missing(ResolvedComponent(name, ResolvedComponent.SCHEMA, definition, name))
        reference: Schema = dict(schema["items"])
        return reference


@cache
def _build_list_schema(item_type: Any, mode: JsonSchemaMode) -> Schema:
    """Wrapping `item_type` in a list makes pydantic put it in `$defs`, along with its nested types."""
    template = "#/components/schemas/{model}"
    return TypeAdapter(list[item_type]).json_schema(mode=mode, ref_template=template, schema_generator=_SchemaGenerator)


def _build_raw_schema(media_type: str) -> Schema:
    """The schema of a body that has no pydantic model: a file, a text stream, or a JSON or YAML document."""
    if media_type == "application/octet-stream":
        return {"type": "string", "format": "binary"}
    return {"type": "string" if media_type.startswith("text/") else "object"}


def _build_parameter(
    name: str, schema: Schema, location: Any = OpenApiParameter.QUERY, description: str = ""
) -> OpenApiParameter:
    explode = False if schema["type"] == "array" else None
    return OpenApiParameter(name, schema, location, description=description, explode=explode)


def _build_filter_schema(field_filter: django_filters.Filter) -> Schema:
    match field_filter:
        case django_filters.BaseCSVFilter():
            values = [value for value, _ in field_filter.extra["choices"]]
            return {"type": "array", "items": {"type": "string", "enum": values}}
        case django_filters.TypedChoiceFilter():
            return {"type": "boolean"}
        case django_filters.UUIDFilter():
            return {"type": "string", "format": "uuid"}
        case django_filters.IsoDateTimeFilter():
            return {"type": "string", "format": "date-time"}
    return {"type": "string", "maxLength": field_filter.extra["max_length"]}
