"""Minimal JSON schemas for tool arguments. Every schema keyword costs an agent tokens on every turn."""

import json
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel

type Schema = dict[str, Any]
# Other limits, formats and unknown arguments are still validated, and the validation errors state them.
_RETAINED_KEYWORDS = ("type", "description", "enum", "required", "minItems", "maxItems")


def build_compact_schema(model: type[BaseModel], *, keyword_fields: Collection[str] = ()) -> Schema:
    """Return a schema with every `$ref` inlined, because some clients do not resolve references.

    Only `keyword_fields` publish their defaults, and null means "omitted" for them. The other fields come from REST
    request models, where null clears a value and an omitted field keeps its stored value regardless of the default.
    """
    full_schema = model.model_json_schema()
    definitions = full_schema.get("$defs", {})

    def compact_schema(schema: Schema, *, is_keyword: bool = False) -> Schema:
        if reference := schema.get("$ref"):
            schema = {**definitions[reference.rpartition("/")[2]], "description": "", **schema}
        result = {key: schema[key] for key in _RETAINED_KEYWORDS if schema.get(key, "") != ""}
        if is_keyword and schema.get("default"):
            result["default"] = schema["default"]
        if "items" in schema:
            result["items"] = compact_schema(schema["items"])
        if "properties" in schema:
            result["properties"] = {
                name: compact_schema(field_schema, is_keyword=name in keyword_fields)
                for name, field_schema in schema["properties"].items()
            }
        variants = [
            compact_schema(variant)
            for variant in schema.get("anyOf", ())
            if not is_keyword or variant.get("type") != "null"
        ]
        if variants:
            result |= variants[0] if len(variants) == 1 else {"anyOf": variants}
        return result

    return compact_schema({**full_schema, "description": ""})


def format_schema(schema: Schema) -> str:
    """A compact schema on one line, such as `[{"label": string (required), "description": string}]`."""
    if variants := schema.get("anyOf"):
        return " or ".join(map(format_schema, variants))
    if values := schema.get("enum"):
        return " or ".join(map(json.dumps, values))
    if "items" in schema:
        return f"[{format_schema(schema['items'])}]"
    if properties := schema.get("properties"):
        required_names = schema.get("required", ())
        fields = (
            f'"{name}": {format_schema(field_schema)}' + " (required)" * (name in required_names)
            for name, field_schema in properties.items()
        )
        return "{" + ", ".join(fields) + "}"
    return str(schema.get("type", "any"))
