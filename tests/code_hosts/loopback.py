"""An HTTP server on loopback that calls one function for each request."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str  # Percent-encoded.
    query: dict
    headers: dict  # With lowercase names.
    body: bytes


@dataclass
class Response:
    status: int = 200
    body: object = b""  # Bytes, a generator of bytes, or a JSON document.
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        url, headers = urlsplit(self.path), {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), headers, body)
        self.server.requests.append(request)
        try:
            response = self.server.create_response(request)
        except Exception as error:
            self.server.errors.append(error)
            response = Response(500, {"message": repr(error)})
        body, headers = response.body, dict(response.headers)
        if isinstance(body, dict | list):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        headers = ({"Content-Length": len(body)} if isinstance(body, bytes) else {"Connection": "close"}) | headers
        with contextlib.suppress(ConnectionError):  # The client disconnects at its limits.
            self.send_response(response.status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_PATCH = respond

    def log_message(self, *_):
        """`requests` records them."""


class LoopbackServer(ThreadingHTTPServer):
    """Exiting the context raises the first exception of `create_response`."""

    def __init__(self, create_response):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.create_response, self.requests, self.errors = create_response, [], []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        if self.errors:
            raise self.errors[0]
