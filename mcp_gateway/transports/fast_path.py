"""Parses and answers well-formed tools/list and tools/call requests without the SDK's HTTP transport.

For a handshake protocol version, the SDK creates a task, streams and a dispatcher per request, which takes more CPU
time than most tools do. Every other request, including every malformed one, still goes to the SDK.
"""

from functools import cache
from typing import Annotated, Any, Literal

import orjson
from mcp.types import DEFAULT_NEGOTIATED_VERSION
from mcp.types.methods import serialize_server_result, validate_client_request
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.datastructures import Headers
from starlette.responses import Response

from mcp_gateway import dispatcher
from mcp_gateway.registry import Mode

MAX_BODY_BYTES = 64_000  # Small, because the body is read before the request is authenticated.


class FastRequest(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    jsonrpc: Literal["2.0"]
    id: str | Annotated[int, Field(ge=0, lt=2**63)]
    method: Literal["tools/list", "tools/call"]
    params: dict[str, Any] = Field(default_factory=dict)


def get_protocol_version(headers: Headers) -> str | None:
    """Return the protocol version of a POST request, or None if its headers rule out the fast path."""
    version, length = headers.get("mcp-protocol-version", DEFAULT_NEGOTIATED_VERSION), headers.get("content-length", "")
    is_small = length.isascii() and length.isdigit() and len(length) < 10 and int(length) <= MAX_BODY_BYTES
    is_json = headers.get("content-type") == "application/json" and "application/json" in headers.get("accept", "")
    return version if is_small and is_json and version in HANDSHAKE_PROTOCOL_VERSIONS else None


def parse_request(body: bytes, version: str) -> FastRequest | None:
    try:
        request = FastRequest.model_validate_json(body)
        validate_client_request(request.method, version, request.params)
    except ValidationError:
        return None
    return request


@cache
def encode_tool_list(mode: Mode, autopilot: bool, has_code_host: bool, version: str) -> orjson.Fragment:
    tool_list = dispatcher.list_tools(mode, autopilot, has_code_host)
    return orjson.Fragment(orjson.dumps(serialize_server_result("tools/list", version, tool_list)))


def build_response(request: FastRequest, result: object) -> Response:
    return Response(orjson.dumps({"jsonrpc": "2.0", "id": request.id, "result": result}), media_type="application/json")
