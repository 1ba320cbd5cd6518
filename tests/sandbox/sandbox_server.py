"""A server whose default profile has the default sandbox, and the loopback services that its tests need."""

import shlex
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.server import Server

PYTHON = shlex.quote(str(Path(sys.executable).resolve()))


class SandboxServer(Server):
    def __init__(self, directory, **environment):
        self.home = Path(directory) / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        super().__init__(directory, HOME=str(self.home), **environment)

    def get_default_sandbox(self):
        return {}

    def create_profile(self, **fields):
        return self.call_api("POST", "/agent-profiles", {"name": "Other", "command": self.agent_command, **fields})[
            "id"
        ]

    def list_tool_outputs(self, task):
        sessions = self.list_history(task, "sessions")
        pages = (self.call_api("GET", f"/task-sessions/{session['id']}/messages") for session in sessions)
        return [
            message["data"]["output"] for page in pages for message in page["messages"] if message["role"] == "tool"
        ]

    def list_event_texts(self, task, kind):
        return [event["text"] for event in self.list_history(task, "events") if event["kind"] == kind]


@contextmanager
def serve_http(get_body):
    """Yield the port of a loopback server, and the request targets that it has received.

    It also acts as an HTTP proxy, which stands for the public network. `get_body(target)` returns None for a 404.
    """
    targets = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            targets.append(self.path)
            body = get_body(self.path)
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/octet-stream")
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body or b"")

        def do_CONNECT(self):
            targets.append(f"CONNECT {self.path}")
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.handle_one_request()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port, targets
        finally:
            server.shutdown()
