"""Validates requests, responses and webhooks against GitHub's published OpenAPI descriptions."""

import functools
import json

import jsonschema
from jsonschema import Draft202012Validator

from tests.code_hosts.install import install_octokit

_DEFAULT_VALUES = {"string": "x", "integer": 1, "number": 1, "boolean": False, "array": [], "null": None}


def _allow_null(keyword):
    """OpenAPI 3.0 has `nullable` instead of the type null."""

    def validate_keyword(validator, value, instance, schema):
        if instance is not None or not schema.get("nullable"):
            yield from Draft202012Validator.VALIDATORS[keyword](validator, value, instance, schema)

    return validate_keyword


_Validator = jsonschema.validators.extend(
    Draft202012Validator, {key: _allow_null(key) for key in ("type", "enum", "anyOf")}
)


def _get_types(schema):
    return [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type", ["object"])


def _intersect_schemas(parts):
    """The later parts of an `allOf` add properties, or narrow the types of those in the first."""
    properties = {}
    for part in parts:
        for key, item in part.get("properties", {}).items():
            first_item = properties.setdefault(key, item)
            if "type" in first_item and "type" in item:
                properties[key] = first_item | {
                    "type": [name for name in _get_types(first_item) if name in _get_types(item)]
                }
    return {"properties": properties, "required": [key for part in parts for key in part.get("required", ())]}


class Description:
    def __init__(self, package, name):
        self.document = json.loads((install_octokit() / package / "generated" / f"{name}.json").read_bytes())
        self._validator = _Validator({"components": self.document["components"]})

    def resolve_reference(self, item):
        while "$ref" in item:
            item = functools.reduce(dict.__getitem__, item["$ref"].split("/")[1:], self.document)
        return item

    def validate_value(self, schema, value):
        self._validator.evolve(schema=schema).validate(value)

    def complete_value(self, schema, value=...):
        """Add the required properties that `value` lacks. A property that `schema` does not describe is an error."""
        schema = self.resolve_reference(schema)
        if (alternatives := schema.get("oneOf") or schema.get("anyOf")) and "properties" not in schema:
            return self.complete_value(alternatives[0], value)
        if parts := schema.get("allOf"):
            schema = _intersect_schemas(list(map(self.resolve_reference, parts)))
        types = _get_types(schema)
        if value is ...:
            if "enum" in schema:
                return schema["enum"][0]
            if schema.get("nullable") or "null" in types:
                return None
            if schema.get("format") == "date-time":
                return "2026-01-01T00:00:00Z"
            value = _DEFAULT_VALUES.get(types[0], {})
        if not isinstance(value, dict):
            return value
        properties = schema.get("properties", {})
        assert value.keys() <= properties.keys(), f"Undescribed properties: {value.keys() - properties.keys()}"
        keys = {*value, *schema.get("required", ())}
        return {key: self.complete_value(properties.get(key, {}), value.get(key, ...)) for key in keys}

    def validate_request(self, route, path_parameters, request):
        operation = self._get_operation(route)
        parameters = {item["name"]: item for item in map(self.resolve_reference, operation["parameters"])}
        assert request.query.keys() <= parameters.keys(), request.query
        for name, value in (path_parameters | request.query).items():
            schema = parameters[name]["schema"]
            self.validate_value(schema, int(value) if schema["type"] == "integer" else value)
        if "requestBody" in operation:
            schema, body = operation["requestBody"]["content"]["application/json"]["schema"], json.loads(request.body)
            self.validate_value(schema | {"additionalProperties": False}, body)
        else:
            assert not request.body

    def complete_response(self, route, status, body):
        """Return the valid body of a described status."""
        response = self.resolve_reference(self._get_operation(route)["responses"][str(status)])
        if "content" not in response:
            assert body is None
            return b""
        return self._complete_and_validate(response["content"], body)

    def complete_webhook(self, name, payload):
        return self._complete_and_validate(self.document["webhooks"][name]["post"]["requestBody"]["content"], payload)

    def complete_error(self, body):
        """For a status that every operation can return, and that the operations do not list."""
        return self._complete_and_validate(
            {"application/json": {"schema": {"$ref": "#/components/schemas/basic-error"}}}, body
        )

    def _complete_and_validate(self, content, value):
        schema = content["application/json"]["schema"]
        value = self.complete_value(schema, value)
        self.validate_value(schema, value)
        return value

    def _get_operation(self, route):
        method, path = route.split()
        return self.document["paths"][path][method.lower()]


load_description = functools.cache(Description)
