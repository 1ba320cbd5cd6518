"""An agent's JSON-RPC errors, and the kinds into which they are classified."""

from enum import Enum, auto

from tasks.runner.acp.messages import format_value

METHOD_NOT_FOUND_CODE = -32601
INVALID_PARAMS_CODE = -32602
INTERNAL_ERROR_CODE = -32603
# Defined by ACP.
AUTHENTICATION_REQUIRED_CODE = -32000
RESOURCE_NOT_FOUND_CODE = -32002
QUOTA_EXCEEDED_CODE = -32003
OVERLOADED_CODE = -32004


class AgentError(Exception):
    """The agent replied to a request with a JSON-RPC error."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(f"{message} {format_value(data)}" if data and message == "Internal error" else message)
        self.code, self.data = code, data


class ErrorKind(Enum):
    AUTHENTICATION = auto()
    CONFIGURATION = auto()  # Billing, the account, the model's name, the agent's settings or the disk.
    RATE_LIMIT = auto()
    UNAVAILABLE = auto()  # The model's API is overloaded or unreachable.
    SERVER_ERROR = auto()  # The model's API failed, which does not indicate a fault in the conversation.
    OTHER = auto()


def classify_http_status(status: object) -> ErrorKind | None:
    """The kind of a model API's HTTP error; None if `status` does not determine it."""
    match status:
        case 401:
            return ErrorKind.AUTHENTICATION
        case 402 | 403 | 404:
            return ErrorKind.CONFIGURATION
        case 429:
            return ErrorKind.RATE_LIMIT
        case 502 | 503 | 504 | 529:
            return ErrorKind.UNAVAILABLE
        case 500:
            return ErrorKind.SERVER_ERROR
        case _:
            return None
