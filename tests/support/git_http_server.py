"""`git http-backend` on loopback, behind basic authentication."""

import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, authorization = self.server, self.headers.get("Authorization", "")
        password = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")[2]
        server.received_passwords.add(password)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if server.redirect_url:
            self._send_reply(302, [("Location", server.redirect_url + self.path)])
        elif server.is_down:
            self._send_reply(503)
        elif password != server.password:
            self._send_reply(401, [("WWW-Authenticate", 'Basic realm="git"')])
        else:
            self._run_backend(body)

    def do_POST(self):
        self.do_GET()

    def _run_backend(self, body):
        path, _, query = self.path.partition("?")
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "user",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], env=environment, input=body, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self._send_reply(int(headers.pop("Status", "200").split()[0]), headers.items(), content)

    def _send_reply(self, status, headers=(), content=b""):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", str(len(content)))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class GitHttpServer(ThreadingHTTPServer):
    """Serves the repositories under `root`. A test may change `password`, `is_down` and `redirect_url`."""

    def __init__(self, root, password):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.password, self.is_down, self.redirect_url = Path(root), password, False, ""
        self.url, self.received_passwords = f"http://127.0.0.1:{self.server_port}", set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
