"""The HTTP session under every client. It alone holds the token, so no client library can log or forward it."""

import contextlib
import io
import json
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, override
from urllib.parse import urljoin, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from tasks.integrations.code_hosts.base import (
    AuthenticationError,
    CodeHostError,
    ForbiddenError,
    NotFoundError,
    RateLimitedError,
    RejectedError,
    UnavailableError,
)

USER_AGENT = "kandev-django"
SOCKET_TIMEOUT_SECONDS = 30.0
BODY_TIMEOUT_SECONDS = 60.0
MAX_BODY_BYTES = 16 * 2**20
MAX_CACHE_BYTES = 32 * 2**20
MAX_MESSAGE_LENGTH = 300
MAX_REDIRECT_COUNT = 5
DEFAULT_RETRY_DELAY = timedelta(minutes=1)
MAX_RETRY_DELAY = timedelta(hours=1)  # The longest window of any host. A wrong header must not block for longer.
_ERROR_TYPES: dict[int, type[CodeHostError]] = {
    401: AuthenticationError,
    403: ForbiddenError,
    404: NotFoundError,
    408: UnavailableError,
    410: NotFoundError,
}
_CONTROL_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")


class HostAdapter(HTTPAdapter):
    """Authenticates, bounds and caches requests to one origin, and raises `CodeHostError` for each failure."""

    def __init__(self, api_url: str, token: str) -> None:
        super().__init__()
        self._origin = _get_origin(api_url)
        self._token = token.strip()
        self._retry_times: dict[bool, datetime] = {}  # By `_is_graphql`: GitHub has a separate limit for GraphQL.
        self._cache: dict[str, tuple[dict[str, str], bytes]] = {}  # Least recently used first.
        self._cache_bytes = 0

    @override
    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        url = str(request.url)
        if _get_origin(url) != self._origin:
            raise UnavailableError(f"{self._origin} redirected or linked to another origin, {_get_origin(url)}")
        request = request.copy()
        cached = self._cache.get(url) if request.method == "GET" else None
        if cached:
            request.headers["If-None-Match"] = cached[0]["etag"]
        response = self._open(request, kwargs)
        body = self._read_body(response)
        if response.status_code == HTTPStatus.NOT_MODIFIED and cached:
            response.status_code, body = HTTPStatus.OK, cached[1]
            # The new headers take precedence: a list can gain a page while its first page stays the same.
            response.headers.update({name: value for name, value in cached[0].items() if name not in response.headers})
        if response.status_code in (301, 302, 303) and request.method != "GET":
            # requests would repeat it as a GET, which succeeds without writing.
            raise NotFoundError(f"{self._origin} redirected {_describe_request(request)}, so the repository has moved")
        if request.method == "GET" and response.status_code == HTTPStatus.OK and "etag" in response.headers:
            self._store_response(url, response.headers, body)
        response.raw = io.BytesIO(body)
        return response

    def download_tail(self, session: requests.Session, url: str, max_bytes: int) -> str:
        """Stream a log and keep its end. A redirect to object storage is followed without the token."""
        for _ in range(MAX_REDIRECT_COUNT):
            request = requests.Request("GET", url, headers={"User-Agent": USER_AGENT}).prepare()
            response = self._open(request, session.merge_environment_settings(url, {}, None, None, None))
            if not response.is_redirect:
                tail = b""
                for chunk in _read_chunks(response):
                    tail = (tail + chunk)[-max_bytes:]
                return self.redact_token(_CONTROL_SEQUENCE.sub("", tail.decode(errors="ignore")))
            response.close()
            url = urljoin(url, response.headers["location"])
        raise UnavailableError(f"{self._origin} redirected more than {MAX_REDIRECT_COUNT} times")

    def redact_token(self, text: str) -> str:
        return text.replace(self._token, "[token]")

    def create_rate_limit_error(self, url: str) -> RateLimitedError:
        """Requests like `url` then fail without being sent, because hosts ban clients that ignore a rate limit."""
        now, is_graphql = datetime.now(UTC), _is_graphql(url)
        if self._retry_times.get(is_graphql, now) <= now:
            self._retry_times[is_graphql] = now + DEFAULT_RETRY_DELAY
        return RateLimitedError(f"{self._origin} limits the token's requests", self._retry_times[is_graphql])

    def _open(self, request: requests.PreparedRequest, options: Mapping[str, Any]) -> requests.Response:
        """Send `request`, and return a successful response whose body is unread."""
        url, now = str(request.url), datetime.now(UTC)
        origin = _get_origin(url)
        if origin == self._origin:
            if not re.fullmatch(r"[!-~]+", self._token):
                raise AuthenticationError("The token is empty, or contains whitespace or non-ASCII characters")
            if self._retry_times.get(_is_graphql(url), now) > now:
                raise self.create_rate_limit_error(url)
            request = request.copy()
            request.headers["Authorization"] = f"Bearer {self._token}"
        try:
            response = super().send(request, **{**options, "stream": True, "timeout": SOCKET_TIMEOUT_SECONDS})
        except (OSError, urllib3.exceptions.HTTPError) as error:  # Its message may contain a signed URL.
            raise UnavailableError(f"The connection to {origin} failed with {type(error).__name__}") from None
        request.headers.pop("Authorization", None)  # `response.request` is visible to the client library.
        if origin == self._origin and (retry_at := _parse_retry_time(response)):
            self._retry_times[_is_graphql(url)] = retry_at
        if response.status_code >= HTTPStatus.BAD_REQUEST:
            raise self._create_error(request, response)
        return response

    def _create_error(self, request: requests.PreparedRequest, response: requests.Response) -> CodeHostError:
        url, status_code = str(request.url), response.status_code
        if _get_origin(url) != self._origin:
            response.close()
            storage_error_type = NotFoundError if status_code == HTTPStatus.NOT_FOUND else UnavailableError
            return storage_error_type(f"{_get_origin(url)} returned status {status_code}", status_code)
        message = self.redact_token(_parse_message(self._read_body(response)))[:MAX_MESSAGE_LENGTH]
        if status_code == HTTPStatus.TOO_MANY_REQUESTS or (
            status_code == HTTPStatus.FORBIDDEN and (_parse_retry_time(response) or "rate limit" in message.lower())
        ):
            return self.create_rate_limit_error(url)
        error_type = _ERROR_TYPES.get(status_code, RejectedError if status_code < 500 else UnavailableError)
        cause = f"{self._origin} returned status {status_code} for {_describe_request(request)}"
        return error_type(f"{cause}: {message}" if message else cause, status_code)

    def _read_body(self, response: requests.Response) -> bytes:
        body = bytearray()
        for chunk in _read_chunks(response):
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                response.close()
                raise UnavailableError(f"{self._origin} returned a body of more than {MAX_BODY_BYTES} bytes")
        return bytes(body)

    def _store_response(self, url: str, headers: Mapping[str, str], body: bytes) -> None:
        self._cache_bytes += len(body) - len(self._cache.pop(url, ({}, b""))[1])
        self._cache[url] = {name.lower(): value for name, value in headers.items()}, body
        while self._cache_bytes > MAX_CACHE_BYTES:
            self._cache_bytes -= len(self._cache.pop(next(iter(self._cache)))[1])


def create_session(adapter: HostAdapter) -> requests.Session:
    session = requests.Session()
    session.headers["User-Agent"] = USER_AGENT
    session.max_redirects = MAX_REDIRECT_COUNT
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session


def _get_origin(url: str) -> str:
    parts = urlsplit(url)
    default_port = {"http": 80, "https": 443}.get(parts.scheme)
    return f"{parts.scheme}://{parts.hostname}" + ("" if parts.port in (None, default_port) else f":{parts.port}")


def _is_graphql(url: str) -> bool:
    return urlsplit(url).path in ("/graphql", "/api/graphql")


def _describe_request(request: requests.PreparedRequest) -> str:
    return f"{request.method} {urlsplit(str(request.url)).path}"


def _read_chunks(response: requests.Response) -> Iterator[bytes]:
    """`read1` returns what has arrived, so a server that sends slowly cannot postpone the deadline."""
    deadline, origin = time.monotonic() + BODY_TIMEOUT_SECONDS, _get_origin(response.url)
    try:
        while chunk := response.raw.read1(2**16, decode_content=True):
            if time.monotonic() > deadline:
                response.close()
                raise UnavailableError(f"{origin} did not complete a response in {BODY_TIMEOUT_SECONDS:g} seconds")
            yield chunk
    except (OSError, urllib3.exceptions.HTTPError) as error:
        raise UnavailableError(f"The response from {origin} failed with {type(error).__name__}") from None
    response.raw.release_conn()


def _parse_message(body: bytes) -> str:
    """The message of a JSON error. A proxy's HTML page has none."""
    try:
        document = json.loads(body)
        parts = [document.get(key) for key in ("message", "error", "error_description")]
        parts += [
            item.get("message", item) if isinstance(item, dict) else item for item in document.get("errors") or ()
        ]
    except ValueError, AttributeError, TypeError:
        return ""
    return " ".join(_CONTROL_SEQUENCE.sub("", ": ".join(str(part) for part in parts if part)).split())


def _parse_retry_time(response: requests.Response) -> datetime | None:
    """When the next request is allowed, if the headers say that it is not allowed now."""
    headers, now = response.headers, datetime.now(UTC)
    with contextlib.suppress(ValueError, OverflowError, OSError, KeyError):
        if response.status_code in (403, 429) and (value := headers.get("retry-after")):
            retry_at = now + timedelta(seconds=int(value)) if value.isdigit() else parsedate_to_datetime(value)
            return min(retry_at.astimezone(UTC), now + MAX_RETRY_DELAY)
        for prefix in ("x-ratelimit", "ratelimit"):  # GitHub's and GitLab's.
            if headers.get(f"{prefix}-remaining") == "0":
                return min(datetime.fromtimestamp(int(headers[f"{prefix}-reset"]), UTC), now + MAX_RETRY_DELAY)
    return None
